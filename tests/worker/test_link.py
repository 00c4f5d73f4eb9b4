"""A rank's side of the channel, with the test in the agent's place."""

import socket
import time

import pytest

from hetero import Context, Stopped
from hetero.record.checkpoints import Checkpoints
from hetero.worker.link import Link
from hetero.worker.messages import Leave, Leaving, RankSpec, Recorded, Rules, Stop, frame, receive


def link_after(folder, *messages, **keys):
    agent, rank = socket.socketpair()
    agent.sendall(b"".join(map(frame, [Recorded(99), *messages])))
    spec = RankSpec(
        "run/0", None, Context(folder=folder), {}, b"", 0, Rules(listening=True), **keys
    )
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
    assert [receive(agent) for _ in range(4)][-1] == Leaving()
    assert Checkpoints(tmp_path, 0).steps() == [3]


def test_a_report_is_timed_by_the_drivers_clock(tmp_path):
    link, agent = link_after(tmp_path, clock_offset=-3600)
    before = time.time()
    link.report({}, None, None, False)
    assert before <= receive(agent).time + 3600 <= time.time()
