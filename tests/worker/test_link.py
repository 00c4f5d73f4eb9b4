"""A rank's side of the channel, with the test in the agent's place."""

import errno
import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest

from hetero import Context, Stopped, get_context
from hetero.record.checkpoints import Checkpoints
from hetero.worker.context import set_context
from hetero.worker.link import Link
from hetero.worker.messages import (
    Ending,
    Leave,
    LeaveAnswer,
    RankSpec,
    Recorded,
    Remark,
    ReportRules,
    Result,
    Save,
    SaveAnswer,
    Stop,
    frame,
    receive,
)
from hetero.worker.protocol import BEGAN_AGAIN, PAST_TOTAL, STEP_ONLY

LISTENING = ReportRules(listening=True, checkpoint_every=math.inf)


def link_after(folder, *messages, **keys):
    agent, rank = socket.socketpair()
    agent.sendall(b"".join(map(frame, [Recorded(99), *messages])))
    spec = RankSpec("run/0", None, Context(folder=folder), {}, b"", 0, LISTENING, **keys)
    return Link(rank, spec), agent


def save(folder):
    (folder / "state").touch()


def test_a_halted_task_goes_on_to_the_next_report_that_can_save(tmp_path):
    link, agent = link_after(tmp_path)
    link.report({}, save, None, False)
    agent.sendall(frame(Stop(save=True)))
    link.report({}, None, None, False)
    with pytest.raises(Stopped):
        link.report({}, save, None, False)
    assert Checkpoints(tmp_path, 0).steps() == [3]


def test_a_move_waits_for_a_report_that_can_save_and_never_takes_the_last(tmp_path):
    link, agent = link_after(tmp_path, Leave())
    link.report({}, None, 9, False)
    link.report({}, save, 2, False)
    with pytest.raises(Stopped):
        link.report({}, save, 9, False)
    assert [receive(agent) for _ in range(4)][-1] == LeaveAnswer()
    assert Checkpoints(tmp_path, 0).steps() == [3]


@pytest.mark.parametrize(
    ("every", "steps"), [(0, 1), (math.inf, 201)], ids=["to save", "far ahead"]
)
def test_a_task_waits_for_the_journal_before_it_saves_and_when_it_is_far_ahead(
    tmp_path, every, steps
):
    agent, rank = socket.socketpair()
    rules = ReportRules(listening=True, checkpoint_every=every)
    link = Link(rank, RankSpec("run/0", None, Context(folder=tmp_path), {}, b"", 0, rules))
    with ThreadPoolExecutor(1) as task, agent:
        reporting = task.submit(lambda: [link.report({}, save, None, False) for _ in range(steps)])
        assert [receive(agent).step for _ in range(steps)][-1] == steps
        assert not wait([reporting], 0.3).done and not Checkpoints(tmp_path, 0).steps()
        agent.sendall(frame(Recorded(1)))
        reporting.result()
    assert Checkpoints(tmp_path, 0).steps() == ([] if every else [1])


def test_a_report_is_timed_by_the_drivers_clock(tmp_path):
    link, agent = link_after(tmp_path, clock_offset=-3600)
    before = time.monotonic()
    link.report({}, None, None, False)
    assert before <= receive(agent).time + 3600 <= time.monotonic()


def restarted(folder, monkeypatch, *read):
    """The messages of a task's first report, after a restart at step 7."""
    checkpoints = Checkpoints(folder, 0)
    checkpoints.write(7, save)
    context = Context(folder=folder, checkpoint=checkpoints.path(7), step=7)
    monkeypatch.setattr("hetero.worker.context._current", None)
    set_context(replace(context))
    agent, rank = socket.socketpair()
    link = Link(rank, RankSpec("run/0", None, context, {}, b"", 0, LISTENING))
    for name in read:
        repr(get_context()) if name == "__repr__" else getattr(get_context(), name)
    link.report({}, save, None, False)
    first = receive(agent)
    said = first.text if isinstance(first, Remark) else None
    return said, (receive(agent) if said else first).step, checkpoints.steps()


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (["checkpoint", "step"], (None, 8, [7])),
        (["checkpoint"], (None, 8, [7])),
        (["step"], (STEP_ONLY, 8, [7])),
        (["seed", "folder", "__repr__"], (BEGAN_AGAIN, 1, [])),
    ],
)
def test_a_restarted_task_counts_from_1_only_if_it_has_read_neither_field(
    tmp_path, monkeypatch, read, expected
):
    assert restarted(tmp_path, monkeypatch, *read) == expected


def test_a_restarted_task_that_goes_past_its_total_is_not_restored(tmp_path):
    agent, rank = socket.socketpair()
    context = Context(folder=tmp_path, step=6)
    link = Link(rank, RankSpec("run/0", None, context, {}, b"", 0, LISTENING))
    with pytest.raises(Stopped):
        link.report({}, None, 6, False)
    link.finish(Result(Ending.RETURNED))  # as if the task had caught that
    assert receive(agent) == Result(Ending.NOT_RESTORED, detail=PAST_TOTAL)


def test_the_sweep_is_answered_when_the_save_that_it_asked_for_fails(tmp_path):
    link, agent = link_after(tmp_path, Save())
    with pytest.raises(ZeroDivisionError):
        link.report({}, lambda folder: 1 / 0, None, False)
    assert [receive(agent) for _ in range(2)][-1] == SaveAnswer(None)
    assert isinstance(link.save_error, ZeroDivisionError)


def test_a_save_that_met_a_full_disk_for_a_moment_is_made_again(tmp_path):
    errors = [OSError(errno.ENOSPC, "full")]

    def once_too_many(folder):
        if errors:
            raise errors.pop()

    link, _ = link_after(tmp_path, Save())
    link.report({}, once_too_many, None, False)
    assert Checkpoints(tmp_path, 0).steps() == [1]


def test_under_the_launcher_a_report_sends_nothing_and_never_saves(tmp_path):
    agent, rank = socket.socketpair()
    link = Link(
        rank,
        RankSpec(
            "run/0", None, Context(folder=tmp_path), {}, b"", 0, replace(LISTENING, listening=False)
        ),
    )
    link.report({"loss": 1}, lambda folder: 1 / 0, 1, False)
    rank.close()
    assert agent.recv(1) == b""
