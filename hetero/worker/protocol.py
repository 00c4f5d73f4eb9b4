"""The report protocol: what rank 0 sends, waits for, saves and deletes in `hetero.report`.

It does no I/O, and has no clock or thread of its own. Its generators yield actions, which the
caller performs: `link.py` in a real rank, and `simulation/rank.py` in simulated time. An action is
one of the classes below, or a message, which is to be sent.

A task waits for the driver only where the scheduler decides, before it saves, and when it is
`MAX_AHEAD` steps ahead of the journal.
"""

import math
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import asdict, dataclass
from typing import Any

from hetero.record.result_file import ResultFile
from hetero.worker.context import Context
from hetero.worker.messages import (
    ClosingMetrics,
    Delivery,
    Ending,
    Leave,
    LeaveAnswer,
    Message,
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

MAX_AHEAD = 200
# How long a halted task may go on, to reach a report that can save. It is less than the 20 s after
# which that task is killed, so that it can still unwind.
PATIENCE_SECONDS = 15

BEGAN_AGAIN = (
    "A restarted task read neither context.checkpoint nor context.step, so it began again, and its "
    "steps count from 1. No more trials are moved. To go on from the checkpoint, add:\n"
    "    context = hetero.get_context()\n"
    "    if context.checkpoint:\n"
    "        load(context.checkpoint)  # all that save= has written there\n"
    "    for epoch in range(context.step, epochs):"
)
STEP_ONLY = (
    "A restarted task read context.step, and its save= has written nothing. Unless it keeps its "
    "own state, it goes on from that step with an untrained model."
)
NOT_LOADED = (
    "A restarted task read context.step, but didn't load what save= had written to "
    "context.checkpoint."
)
PAST_TOTAL = (
    "A restarted task made more steps than the total that it reports, since its loop doesn't start "
    "at context.step."
)
BEST_UNSAVED = (
    "A task asked for best_checkpoint, but its best step has no checkpoint, so it would test other "
    "weights than those that score it. Pass save= with every report of the metric."
)
TESTS_BEST = (
    "score is last, but a task took its best weights before its closing metrics, so each row "
    "would describe two models. Leave score unset. If the task doesn't test those weights, load "
    "them after hetero.report(..., final=True)."
)
TAKEN_FOR_LAST = (
    "Closing metrics are taken to be of the last step, which scores the trial: if the task tests "
    "its best weights, set hydra.sweeper.score=best. Otherwise score=last silences this."
)
OWN_BEST_LOST = (
    "A restarted task loaded weights from a file of its own that lacked its best step. Write that "
    "file before hetero.report, or load context.best_checkpoint."
)
TESTS_LAST = (
    "score is best, but a task didn't ask for best_checkpoint before its closing metrics. Unless "
    "it keeps its best weights itself, those describe its last step: load context.best_checkpoint."
)
LAST_UNSAVED = (
    "A task ended on a step that scores its trial and has no checkpoint, since hetero couldn't "
    "know that it was the last. Pass total= to hetero.report, and where the loop is about to stop "
    "early, give it that step's number. If the task ends on its best weights, set "
    "hydra.sweeper.score=best instead."
)
NOT_TESTED = (
    "the task never asked for context.checkpoint, so it has tested other weights than the "
    "winner's. Before the test, add: if context.checkpoint: load(context.checkpoint)"
)


@dataclass(frozen=True)
class ReceiveOrder:
    """Send the driver's next order into the generator; None if there is none and `wait` is off."""

    wait: bool


@dataclass(frozen=True)
class WriteCheckpoint:
    """Call the report's `save`. If that raises, drop the generator and perform `answer_save`."""

    step: int


@dataclass(frozen=True)
class ShareBestStep:
    """Let the other ranks know which checkpoint is now the best."""

    step: int | None


@dataclass(frozen=True)
class DropSuperseded:
    """Delete the trial's checkpoints, but for those of these steps."""

    latest: int | None
    offered: int | None
    best: int | None
    offered_best: int | None = None


@dataclass(frozen=True)
class RemoveCheckpoints:
    """Delete all of the trial's checkpoints."""


# A `Result` ends the attempt with it: drop the generator, and unwind the task.
Action = (
    Message
    | ReceiveOrder
    | WriteCheckpoint
    | ShareBestStep
    | DropSuperseded
    | RemoveCheckpoints
    | Result
)
Actions = Generator[Action, object, None]

_WAIT = ReceiveOrder(wait=True)
_POLL = ReceiveOrder(wait=False)


@dataclass
class BestStep:
    """A trial's best so far, by the sweep's first metric."""

    maximize: bool
    # The best of the steps that have a checkpoint, and its value.
    step: int | None = None
    saved_value: float | None = None
    # The best value of any step.
    value: float | None = None
    # The step that has it, if this attempt made that.
    made_at: int | None = None

    def observe(self, step: int, value: float) -> None:
        if self._beats(value, self.value):
            self.value = value
            self.made_at = step

    def deserves_checkpoint(self, value: float) -> bool:
        """Whether no step that has a checkpoint is as good."""
        return self._beats(value, self.saved_value)

    def _beats(self, value: float, other: float | None) -> bool:
        if not math.isfinite(value):
            return False
        if other is None:
            return True
        return value > other if self.maximize else value < other


class ReportProtocol:
    """One attempt's side of its talk with the driver.

    `clock` gives monotonic seconds. `has_read` tells whether the task has looked at that field of
    its context. `has_state` is False if the context's checkpoint is empty.
    """

    def __init__(
        self,
        rules: ReportRules,
        context: Context,
        clock: Callable[[], float],
        has_read: Callable[[str], bool],
        has_state: bool = True,
    ) -> None:
        self._rules = rules
        self._clock = clock
        self._has_read = has_read
        self._has_state = has_state
        self._first_step = context.step
        self._eval_only = context.eval_only
        self._restart_is_unchecked = context.step > 0

        # Reports. The step of the latest, and the latest that the journal has.
        self._step = context.step
        self._recorded = context.step
        self._rungs = sorted(rung for rung in rules.rungs or () if rung > context.step)
        self._recent: deque[StepReport] = deque(maxlen=MAX_AHEAD + 1)
        self._closing: dict[str, Any] = {}
        # The caller adds the seconds that it waits for orders. The next report takes them along.
        self.waited = 0.0

        # Checkpoints. The latest one, and those that the search may yet give to another trial.
        self._latest = context.step if context.checkpoint else None
        self._offered = rules.keep
        self._offered_best = rules.best_at_keep
        self._saved_at = clock()
        self._owes_save_answer = False
        self.has_passed_save = False
        self.best = BestStep(rules.maximize, value=rules.best_value)
        if rules.best:
            self.best.step, self.best.saved_value = rules.best

        # Which weights the task ends on. It may say so, or else it shows by what it asks for.
        self._delivers_best = False
        self._says_what_it_delivers = context.eval_only  # it has only one step to end on
        self._has_closed = False
        # The caller sets it when the task asks for its best checkpoint. The next step unsets it.
        self.took_best = False
        # The same for the score of the weights that the task loads from a file of its own.
        self.loaded_score: float | None = None
        # That of the latest report.
        self.score: float | None = None

        # The end. The caller may set `stop` too, as for a signal.
        self.stop: Stop | None = None
        self.asked_to_move = False
        self._may_restart = True
        self._stop_is_put_off = False
        self._patient_until: float | None = None

    @property
    def step(self) -> int:
        return self._step

    @property
    def has_saved_this_step(self) -> bool:
        return self._latest == self._step

    @property
    def must_unwind(self) -> bool:
        """After a report: whether it is to raise `Stopped` in the task."""
        return self.stop is not None and not self._stop_is_put_off

    def next_step_is_last(self, total: int | None) -> bool:
        return self._step + 1 in (total, self._rules.max_t)

    def report(
        self,
        metrics: dict[str, Any],
        can_save: bool,
        total: int | None,
        time: float,
        cut: float = 0.0,
        is_best: bool | None = None,
    ) -> Actions:
        """One call of `hetero.report`. The arguments are those of its `StepReport`."""
        rules = self._rules
        self._stop_is_put_off = False
        if self._restart_is_unchecked:
            yield from self._check_restart()
        if rules.max_t is not None and self._step >= rules.max_t:
            self.stop = Stop()
            return

        is_last = self.next_step_is_last(total)
        self._step += 1
        if self._first_step and total and self._step == total + 1:
            yield Result(Ending.NOT_RESTORED, detail=PAST_TOTAL)
        self.has_passed_save |= can_save
        report = StepReport(self._step, metrics, time, can_save, total, self.waited, cut, is_best)
        self.waited = 0.0
        self._recent.append(report)
        yield report

        score = self.score = self._score(metrics)
        new_best = self._take_score(score, is_best if rules.follows_task else None)
        wants_checkpoint = can_save and (new_best is not None or self._checkpoint_is_due(is_last))
        # A checkpoint is never ahead of the journal, or a crash could lose the steps between.
        must_wait = wants_checkpoint or self._scheduler_decides(score, can_save)
        if score is not None:
            self._pass_rungs()
            self.took_best = self._has_closed = False
            self.loaded_score = None
        yield from self._take_orders(can_save, self._step if must_wait else self._step - MAX_AHEAD)

        if not can_save:
            self._put_off_stop_until_a_save()
        elif self.stop:
            yield from self._save_before_stop(new_best)
        elif self._is_to_leave(is_last):
            yield from self._leave(new_best)
        elif wants_checkpoint:
            yield from self._save(new_best)

    def listen(self) -> Actions:
        """In place of `report`, on a rank whose reports don't count: it only looks for a stop."""
        return self._take_orders(can_save=False, until=0)

    def answer_save(self) -> Actions:
        """Answers a `Save`, if one is open. The sweep waits for that, also if `save` has raised."""
        if self._owes_save_answer:
            self._owes_save_answer = False
            yield SaveAnswer(self._step if self.has_saved_this_step else None)

    def close(self, metrics: dict[str, Any]) -> Actions:
        """One call of `hetero.report` with `final=True`."""
        if metrics:
            yield from self._infer_delivery(has_metrics=True)
            self._closing.update(metrics)
            yield ClosingMetrics(metrics)

    def deliver_best(self, best: bool) -> Actions:
        """The task says which weights it ends on."""
        self._says_what_it_delivers = True
        yield from self._deliver(best)

    def task_returned(self) -> Actions:
        """Checks what no report has, as when a restart has left the task no step to make."""
        if self._eval_only and not (self.took_best or self._has_read("checkpoint")):
            yield Result(Ending.RAISED, detail=NOT_TESTED)
        if self._restart_is_unchecked and not self.took_best and self._skips_its_state():
            yield Result(Ending.NOT_RESTORED, detail=NOT_LOADED)
        yield from self._infer_delivery(has_metrics=False)
        rules = self._rules
        is_at_best = rules.score == "best" or (rules.follows_task and self._delivers_best)
        is_kept = is_at_best or self.has_saved_this_step or self.loaded_score is not None
        if rules.keep_best and self.has_passed_save and not is_kept:
            yield Remark(LAST_UNSAVED)

    def _skips_its_state(self) -> bool:
        return self._has_state and self._has_read("step") and not self._has_read("checkpoint")

    def _infer_delivery(self, has_metrics: bool) -> Actions:
        """At the task's first closing metrics, or its return, if it hasn't said what it delivers.

        It ends on its best weights if it has asked for them, or loaded them, since its last score.
        """
        best = self.best
        if self._says_what_it_delivers or self._has_closed or best.value is None:
            return
        self._has_closed = True
        rules = self._rules
        took_best = self.took_best and rules.keep_best
        is_unsaved = best.value != best.saved_value
        if took_best and is_unsaved and (rules.follows_task or rules.score == "best"):
            yield Result(Ending.REFUSED, detail=BEST_UNSAVED)
        if self.loaded_score == best.value:
            took_best = True
        elif self._first_step and self.loaded_score not in (None, self.score):
            yield Result(Ending.NOT_RESTORED, detail=OWN_BEST_LOST)
        if has_metrics and self._step != (best.made_at or best.step):
            if rules.score == "last" and took_best:
                yield Result(Ending.REFUSED, detail=TESTS_BEST)
            elif rules.score == "best" and not took_best:
                yield Remark(TESTS_LAST)
            elif rules.follows_task and not took_best and self.loaded_score is None:
                yield Remark(TAKEN_FOR_LAST)
        yield from self._deliver(took_best)

    def _deliver(self, best: bool) -> Actions:
        if best != self._delivers_best:
            self._delivers_best = best
            yield Delivery(best)

    def forbid_restarts(self, reason: str) -> Actions:
        if self._may_restart:
            self._may_restart = False
            yield NoRestarts(reason)

    def result_file(self, result: Result) -> ResultFile:
        """What a task that has returned leaves on disk, with the reports that may yet be lost."""
        unsure = [_fields_of(report) for report in self._recent if report.step > self._recorded]
        return ResultFile(result.values, result.detail, unsure, self._closing, self._delivers_best)

    def _check_restart(self) -> Actions:
        """At the first report, by when a task has loaded its checkpoint if it ever does."""
        self._restart_is_unchecked = False
        if self._has_read("checkpoint"):
            return
        if self._skips_its_state():
            yield Result(Ending.NOT_RESTORED, detail=NOT_LOADED)
        if self._has_read("step"):
            yield Remark(STEP_ONLY)
            return
        yield Remark(BEGAN_AGAIN)
        self._step = self._recorded = self._first_step = 0
        self._rungs = sorted(self._rules.rungs or ())
        self._latest = None
        self._offered = self._offered_best = None
        self.best = BestStep(self._rules.maximize)
        yield ShareBestStep(None)
        yield RemoveCheckpoints()

    def _score(self, metrics: dict[str, Any]) -> float | None:
        """The first objective, or any that has diverged. None unless the report has them all."""
        found: list[Any] = [metrics.get(name) for name in self._rules.metrics]
        if not found or not all(isinstance(value, int | float) for value in found):
            return None
        return float(next((value for value in found if not math.isfinite(value)), found[0]))

    def _take_score(self, score: float | None, mark: bool | None) -> float | None:
        """Gives the score back if a checkpoint of this step would be kept as the best.

        The task's own `mark` goes before the score.
        """
        if mark:
            self.best.value = score or 0.0
            return self.best.value if self._rules.keep_best else None
        if score is None or mark is False:
            return None
        self.best.observe(self._step, score)
        return score if self._rules.keep_best and self.best.deserves_checkpoint(score) else None

    def _is_to_leave(self, is_last: bool) -> bool:
        is_due = (self.asked_to_move and not is_last) or self._step == self._rules.leave_at
        return is_due and self._may_restart

    def _checkpoint_is_due(self, is_last: bool) -> bool:
        if is_last and self._rules.keep_best:
            return True
        return self._clock() - self._saved_at >= self._rules.checkpoint_every

    def _scheduler_decides(self, score: float | None, can_save: bool) -> bool:
        """Whether the driver may stop or pause the trial for this report."""
        if self._rules.rungs is None:
            return score is not None or can_save  # a pause needs this report's `save`
        if score is None:
            return False
        return self._is_at_a_rung() or not math.isfinite(score)

    def _is_at_a_rung(self) -> bool:
        return bool(self._rungs) and self._step >= self._rungs[0]

    def _pass_rungs(self) -> None:
        while self._is_at_a_rung():
            del self._rungs[0]

    def _take_orders(self, can_save: bool, until: int) -> Actions:
        """Obeys those that have come, and waits until the step `until` is in the journal.

        A stop ends the wait, unless there is to be a checkpoint first.
        """
        while self.stop is None or self.stop.save:
            order = yield _WAIT if self._recorded < until else _POLL
            if order is None:
                return
            if isinstance(order, Recorded):
                self._recorded = order.step
            elif isinstance(order, Stop):
                self.stop = order
            elif isinstance(order, Leave):
                self.asked_to_move = True
            elif isinstance(order, Save):
                yield from self._save_on_request(can_save)

    def _save_on_request(self, can_save: bool) -> Actions:
        if not can_save:
            yield SaveAnswer(None)
            return
        self._offered = self._step
        self._offered_best = self.best.step
        self._owes_save_answer = True
        yield from self._save(new_best=None)
        yield from self.answer_save()

    def _put_off_stop_until_a_save(self) -> None:
        """A halted task that passes `save` only now and then may go on to its next one."""
        if self.stop and self.stop.save and (self.has_passed_save or self._latest):
            if self._patient_until is None:
                self._patient_until = self._clock() + PATIENCE_SECONDS
            self._stop_is_put_off = self._clock() < self._patient_until

    def _leave(self, new_best: float | None) -> Actions:
        self.stop = Stop(save=True)
        if (yield from self._save_before_stop(new_best)):
            yield LeaveAnswer()

    def _save_before_stop(self, new_best: float | None) -> Generator[Action, object, bool]:
        """False if the stop wants no checkpoint. Such a one may also come during the wait."""
        yield from self._take_orders(can_save=True, until=self._step)
        if not (self.stop and self.stop.save):
            return False
        yield from self._save(new_best)
        return True

    def _save(self, new_best: float | None) -> Actions:
        if not self.has_saved_this_step:
            yield WriteCheckpoint(self._step)
            self._latest = self._step
            self._saved_at = self._clock()
        if new_best is not None:
            self.best.step = self._step
            self.best.saved_value = new_best
            yield ShareBestStep(self._step)
        yield DropSuperseded(self._latest, self._offered, self.best.step, self._offered_best)


def _fields_of(report: StepReport) -> dict[str, Any]:
    """As a result file has them: without the rare ones that have their defaults."""
    usual = {"cut": 0.0, "is_best": None}
    return {name: value for name, value in asdict(report).items() if usual.get(name, ...) != value}
