"""The report protocol by itself, with the test as its driver, its disk and its clock."""

import math
from collections import deque
from pathlib import Path

import pytest

from hetero import Context
from hetero.worker.messages import (
    ClosingMetrics,
    Delivery,
    Ending,
    Leave,
    LeaveAnswer,
    NoRestarts,
    Recorded,
    Remark,
    ReportRules,
    Result,
    Save,
    SaveAnswer,
    StepReport,
    Stop,
)
from hetero.worker.protocol import (
    BEGAN_AGAIN,
    BEST_UNSAVED,
    MAX_AHEAD,
    NOT_LOADED,
    PAST_TOTAL,
    PATIENCE_SECONDS,
    STEP_ONLY,
    TAKEN_FOR_LAST,
    TESTS_BEST,
    TESTS_LAST,
    DropSuperseded,
    ReceiveOrder,
    RemoveCheckpoints,
    ReportProtocol,
    ShareBestStep,
    WriteCheckpoint,
)

WAIT = "waits"


def keep(latest, offered=None, best=None):
    return DropSuperseded(latest, offered, best)


class Rank:
    """Where the protocol waits, it gets the next of `replies`, or else its last step is recorded."""

    def __init__(
        self, step=0, read=("checkpoint",), checkpoint_every=math.inf, has_state=True, **rules
    ):
        rules.setdefault("metrics", ("loss",))
        self.now = 0.0
        self.orders = deque()
        self.replies = deque()
        self.reports = []
        self.protocol = ReportProtocol(
            ReportRules(listening=True, checkpoint_every=checkpoint_every, **rules),
            Context(step=step, checkpoint=Path("saved") if step else None),
            clock=lambda: self.now,
            has_read=lambda name: name in read,
            has_state=has_state,
        )

    def report(self, loss=None, can_save=True, total=None, **metrics):
        if loss is not None:
            metrics["loss"] = loss
        return self.perform(self.protocol.report(metrics, can_save, total, self.now))

    def perform(self, actions):
        """Gives what was done, with a report's step for the report."""
        done = []
        answer = None
        while True:
            try:
                action = actions.send(answer)
            except StopIteration:
                return done
            if isinstance(action, Result):
                return [*done, action]
            answer = None
            if isinstance(action, StepReport):
                self.reports.append(action)
                done.append(action.step)
            elif not isinstance(action, ReceiveOrder):
                done.append(action)
            elif self.orders:
                answer = self.orders.popleft()
            elif action.wait:
                done.append(WAIT)
                answer = self.replies.popleft() if self.replies else Recorded(self.reports[-1].step)


def test_a_task_waits_only_when_it_is_far_ahead_of_the_journal():
    rank = Rank()
    assert all(rank.report(1.0) == [step] for step in range(1, MAX_AHEAD + 1))
    assert rank.report(1.0) == [MAX_AHEAD + 1, WAIT]
    assert not rank.protocol.must_unwind


def test_a_task_waits_at_its_first_score_from_each_rung_on():
    rank = Rank(rungs=(1, 2, 4))
    done = [rank.report(loss) for loss in (None, None, 1.0, 1.0, 1.0)]
    assert done == [[1], [2], [3, WAIT], [4, WAIT], [5]]


def test_a_rung_at_which_it_has_saved_is_passed_too():
    rank = Rank(rungs=(1,), keep_best=True)
    assert WriteCheckpoint(1) in rank.report(1.0)
    assert rank.report(2.0) == [2]


@pytest.mark.parametrize(
    ("loss", "can_save", "done"),
    [(1.0, False, [1, WAIT]), (None, True, [1, WAIT]), (None, False, [1])],
)
def test_with_no_rungs_it_waits_wherever_it_could_be_judged_or_paused(loss, can_save, done):
    assert Rank(rungs=None).report(loss, can_save) == done


def test_a_task_waits_when_any_objective_diverges_and_that_step_is_not_the_best():
    rank = Rank(metrics=("loss", "size"), keep_best=True)
    assert rank.report(1.0, size=math.nan) == [1, WAIT]


def test_a_checkpoint_is_written_when_it_is_due_and_the_journal_has_its_step():
    rank = Rank(checkpoint_every=10)
    assert rank.report() == [1]
    rank.now = 10
    assert rank.report(can_save=False) == [2]
    assert rank.report() == [3, WAIT, WriteCheckpoint(3), keep(3)]
    assert rank.report() == [4]


@pytest.mark.parametrize(("maximize", "best"), [(False, 2), (True, 3)])
def test_the_best_and_the_last_step_are_kept(maximize, best):
    rank = Rank(keep_best=True, maximize=maximize)
    assert rank.report(2.0) == [1, WAIT, WriteCheckpoint(1), ShareBestStep(1), keep(1, best=1)]
    rank.report(1.0)
    rank.report(3.0)
    assert rank.report(2.0) == [4]
    assert rank.report(2.0, total=5) == [5, WAIT, WriteCheckpoint(5), keep(5, best=best)]


def test_a_step_is_saved_if_it_beats_the_best_that_has_a_checkpoint():
    rank = Rank(step=4, keep_best=True, best=(2, 5.0), best_value=5.0)
    assert rank.report(5.0) == [5]
    assert rank.report(1.0, can_save=False) == [6]
    assert rank.report(3.0)[-1] == keep(7, best=7)
    assert (rank.protocol.best.value, rank.protocol.best.saved_value) == (1.0, 3.0)


def test_a_checkpoint_that_was_asked_for_is_written_once_answered_and_kept():
    rank = Rank(checkpoint_every=0)
    rank.orders += [Recorded(1), Save()]
    kept = keep(1, offered=1)
    assert rank.report() == [1, WriteCheckpoint(1), kept, SaveAnswer(1), kept]
    assert rank.report()[-1] == keep(2, offered=1)


def test_an_earlier_attempt_s_offered_checkpoint_is_kept():
    assert Rank(step=5, keep=3, checkpoint_every=0).report()[-1] == keep(6, offered=3)


def test_a_report_with_no_save_says_so_when_it_is_asked_to_save():
    rank = Rank()
    rank.orders.append(Save())
    assert rank.report(can_save=False) == [1, SaveAnswer(None)]


@pytest.mark.parametrize(("order", "answers"), [(Save(), [SaveAnswer(None)]), (Recorded(1), [])])
def test_a_save_that_raises_is_answered_once_if_it_was_asked_for(order, answers):
    protocol = Rank(checkpoint_every=0).protocol
    actions = protocol.report({}, True, None, 0.0)
    assert [type(next(actions)), type(next(actions))] == [StepReport, ReceiveOrder]
    action = actions.send(order)
    if isinstance(action, ReceiveOrder):
        action = next(actions)
    assert action == WriteCheckpoint(1)
    actions.close()
    assert [*protocol.answer_save(), *protocol.answer_save()] == answers


def test_a_stop_ends_the_wait_and_nothing_is_saved():
    rank = Rank(checkpoint_every=0)
    rank.replies.append(Stop())
    assert rank.report() == [1, WAIT] and rank.protocol.must_unwind


def test_a_halt_saves_once_the_journal_has_the_step():
    rank = Rank()
    rank.orders.append(Stop(save=True))
    assert rank.report() == [1, WAIT, WriteCheckpoint(1), keep(1)]
    assert rank.protocol.must_unwind


@pytest.mark.parametrize("step", [0, 3], ids=["has passed save", "has a checkpoint"])
def test_a_halted_task_goes_on_to_a_report_that_can_save_but_not_for_ever(step):
    rank = Rank(step)
    rank.report(can_save=step == 0)
    rank.orders.append(Stop(save=True))
    unwinds = []
    for now in (100, 99 + PATIENCE_SECONDS, 100 + PATIENCE_SECONDS):
        rank.now = now
        rank.report(can_save=False)
        unwinds.append(rank.protocol.must_unwind)
    assert unwinds == [False, False, True]


def test_a_halted_task_that_has_never_saved_unwinds_at_once():
    rank = Rank()
    rank.orders.append(Stop(save=True))
    assert rank.report(can_save=False) == [1] and rank.protocol.must_unwind


def test_a_move_takes_the_first_report_that_can_save_and_is_not_the_last():
    rank = Rank()
    rank.orders.append(Leave())
    assert [rank.report(can_save=False), rank.report(total=2)] == [[1], [2]]
    assert not rank.protocol.must_unwind
    assert rank.report() == [3, WAIT, WriteCheckpoint(3), keep(3), LeaveAnswer()]
    assert rank.protocol.must_unwind


def test_a_stop_that_overtakes_a_move_leaves_no_checkpoint():
    rank = Rank(leave_at=1)
    rank.replies.append(Stop())
    assert rank.report() == [1, WAIT] and rank.protocol.must_unwind


def test_a_step_beyond_max_t_is_not_reported():
    rank = Rank(max_t=1)
    assert rank.report() == [1] and not rank.protocol.must_unwind
    assert rank.report() == [] and rank.protocol.must_unwind


def test_a_restarted_task_that_ignores_its_checkpoint_begins_again_in_every_way():
    rules = {"rungs": (2,), "keep_best": True, "best": (3, 0.1), "best_value": 0.1, "keep": 4}
    rank = Rank(step=5, read=(), **rules)
    assert rank.report() == [Remark(BEGAN_AGAIN), ShareBestStep(None), RemoveCheckpoints(), 1]
    assert rank.report(9.0, can_save=False) == [2, WAIT]
    assert rank.report(9.0) == [3, WAIT, WriteCheckpoint(3), ShareBestStep(3), keep(3, best=3)]


def test_a_restarted_task_that_skips_what_it_saved_or_passes_its_total_is_not_restored():
    skipping = Result(Ending.NOT_RESTORED, detail=NOT_LOADED)
    assert Rank(step=5, read=("step",)).report() == [skipping]
    rank = Rank(step=5, read=("step",))
    assert rank.perform(rank.protocol.task_returned()) == [skipping]
    rank = Rank(step=5)
    assert rank.report(total=6) == [6]
    assert rank.report(total=6) == [Result(Ending.NOT_RESTORED, detail=PAST_TOTAL)]


def test_a_restarted_task_that_saves_nothing_goes_on_from_its_step():
    assert Rank(step=5, read=("step",), has_state=False).report() == [Remark(STEP_ONLY), 6]


def test_a_task_that_forbids_restarts_is_not_moved():
    rank = Rank()
    assert rank.perform(rank.protocol.forbid_restarts("why")) == [NoRestarts("why")]
    rank.orders.append(Leave())
    assert rank.report() == [1] and not rank.protocol.must_unwind


@pytest.mark.parametrize(("follows_task", "best"), [(True, 2), (False, 1)])
def test_a_tasks_marks_choose_the_best_checkpoint_unless_score_is_set(follows_task, best):
    rank = Rank(keep_best=True, follows_task=follows_task)
    for loss, mark in [(1.0, True), (2.0, True), (3.0, False)]:
        rank.perform(rank.protocol.report({"loss": loss}, True, None, 0, is_best=mark))
    assert rank.protocol.best.step == best


@pytest.mark.parametrize(
    ("score", "took_best", "saves", "said"),
    [
        (None, True, True, [Delivery(True)]),
        (None, False, True, [Remark(TAKEN_FOR_LAST)]),
        ("best", True, True, [Delivery(True)]),
        ("best", False, True, [Remark(TESTS_LAST)]),
        ("last", True, True, [Result(Ending.REFUSED, detail=TESTS_BEST)]),
        (None, True, False, [Result(Ending.REFUSED, detail=BEST_UNSAVED)]),
    ],
)
def test_a_task_that_asks_for_its_best_checkpoint_delivers_it(score, took_best, saves, said):
    rank = Rank(keep_best=True, score=score, follows_task=score is None)
    rank.protocol.took_best = True  # a look during training doesn't count
    rank.report(1.0, can_save=saves)
    rank.report(2.0)
    rank.protocol.took_best |= took_best
    done = rank.perform(rank.protocol.close({"test": 1}))
    assert [action for action in done if action != ClosingMetrics({"test": 1})] == said


def test_a_rank_that_does_not_report_only_looks_for_a_stop():
    rank = Rank()
    assert rank.perform(rank.protocol.listen()) == [] and not rank.protocol.must_unwind
    rank.orders.append(Stop(save=True))
    assert rank.perform(rank.protocol.listen()) == [] and rank.protocol.must_unwind


def test_a_wait_is_told_in_the_next_report_only():
    rank = Rank()
    rank.protocol.waited += 3
    rank.report()
    rank.report()
    assert [report.waited for report in rank.reports] == [3, 0]


def test_the_result_file_has_the_closing_metrics_and_the_reports_that_may_be_lost():
    rank = Rank()
    rank.report(1.0)
    rank.orders.append(Recorded(1))
    rank.report(2.0)
    assert [*rank.protocol.close({}), *rank.protocol.close({"test": 3})] == [
        ClosingMetrics({"test": 3})
    ]
    left = rank.protocol.result_file(Result(Ending.RETURNED, (2.0,)))
    assert (left.values, left.closing) == ((2.0,), {"test": 3})
    assert [StepReport(**fields) for fields in left.reports] == rank.reports[1:]
    assert "cut" not in left.reports[0]
