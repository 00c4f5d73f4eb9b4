"""Steps on an emulated machine with a `speed`, by a clock that only sleeping moves."""

import math
import signal
import socket

import pytest

from hetero import Context, Stopped
from hetero.record.checkpoints import Checkpoints
from hetero.worker.link import Link
from hetero.worker.messages import (
    Ending,
    Leave,
    LeaveAnswer,
    RankSpec,
    Recorded,
    ReportRules,
    Result,
    Save,
    Stop,
    frame,
    receive,
)


class Clock:
    def __init__(self):
        self.now = 0.0
        self.during_sleep = []

    def monotonic(self):
        return self.now

    time = monotonic

    def sleep(self, seconds):
        self.now += seconds
        if self.during_sleep:
            self.during_sleep.pop()()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("hetero.worker.link.time", clock)
    return clock


def slow_link(folder, speed=0.25, rank=0, listening=True):
    agent, channel = socket.socketpair()
    agent.sendall(frame(Recorded(99)))
    context = Context(folder=folder, rank=rank)
    rules = ReportRules(listening=listening, checkpoint_every=math.inf)
    link = Link(channel, RankSpec("run/0", None, context, {}, b"", 0, rules, speed=speed))
    link.task_begins()
    return link, agent


def step(link, clock, seconds, save=None):
    clock.now += seconds
    link.report({}, save, None, False)


@pytest.mark.parametrize(("speed", "times"), [(0.25, [4, 12]), (1, [1, 3])])
def test_a_report_has_the_time_of_the_slowed_down_step(tmp_path, clock, speed, times):
    link, agent = slow_link(tmp_path, speed)
    step(link, clock, 1)
    step(link, clock, 2)
    reports = [receive(agent), receive(agent)]
    assert [report.time for report in reports] == pytest.approx(times)
    assert [report.waited for report in reports] == [0, 0]


def test_the_start_of_the_process_is_not_slowed_down(tmp_path, clock):
    link, _ = slow_link(tmp_path)
    clock.now += 100
    link.task_begins()
    step(link, clock, 1)
    assert clock.now == pytest.approx(104)


def test_a_save_that_is_asked_for_in_the_sleep_follows_the_report_at_full_speed(tmp_path, clock):
    link, agent = slow_link(tmp_path)
    clock.during_sleep.append(lambda: agent.sendall(frame(Save())))
    step(link, clock, 1, save=lambda folder: clock.sleep(100))
    step(link, clock, 1)
    assert receive(agent).time == pytest.approx(4)
    assert receive(agent).step == 1 and Checkpoints(tmp_path, 0).steps() == [1]
    assert clock.now == pytest.approx(108)


def test_a_wait_for_the_driver_is_not_slowed_down(tmp_path, clock, monkeypatch):
    link, agent = slow_link(tmp_path)
    monkeypatch.setattr(link, "_next_order", lambda wait: clock.sleep(100))
    step(link, clock, 1)
    step(link, clock, 1)
    assert [receive(agent).time, receive(agent).time] == pytest.approx([4, 108])


@pytest.mark.parametrize("listening", [True, False])
def test_a_task_that_never_reports_is_slowed_down_when_it_returns(tmp_path, clock, listening):
    link, _ = slow_link(tmp_path, listening=listening)
    clock.now += 2
    link.task_returned(None, Result(Ending.RETURNED))
    assert clock.now == pytest.approx(8)


def test_only_rank_0_sleeps(tmp_path, clock):
    link, _ = slow_link(tmp_path, rank=1)
    step(link, clock, 1)
    assert clock.now == 1


@pytest.mark.parametrize("how", ["stop", "halt", "agent gone"])
def test_a_stop_ends_the_sleep(tmp_path, clock, how):
    link, agent = slow_link(tmp_path)
    order = frame(Stop(save=how == "halt"))
    clock.during_sleep.append(agent.close if how == "agent gone" else lambda: agent.sendall(order))
    with pytest.raises(Stopped):
        step(link, clock, 10, save=lambda folder: None)
    assert clock.now < 10.1
    assert Checkpoints(tmp_path, 0).steps() == ([1] if how == "halt" else [])


def test_a_move_ends_the_sleep_and_the_report_says_how_much_was_cut(tmp_path, clock):
    link, agent = slow_link(tmp_path)
    clock.during_sleep.append(lambda: agent.sendall(frame(Leave())))
    with pytest.raises(Stopped):
        step(link, clock, 10, save=lambda folder: None)
    report = receive(agent)
    assert clock.now < 10.1 and report.time + report.cut == pytest.approx(40)
    assert receive(agent) == LeaveAnswer()


@pytest.mark.parametrize(("save", "total"), [(None, None), (lambda folder: None, 1)])
def test_a_step_that_can_t_move_is_slowed_down_in_full(tmp_path, clock, save, total):
    link, agent = slow_link(tmp_path)
    agent.sendall(frame(Leave()))
    clock.now += 1
    link.report({}, save, total, False)
    assert clock.now == pytest.approx(4) and receive(agent).cut == 0


def test_sigterm_ends_the_sleep_and_the_step_is_saved(tmp_path, clock):
    link, _ = slow_link(tmp_path)
    step(link, clock, 0, save=lambda folder: None)
    before = signal.getsignal(signal.SIGTERM)
    link.handle_sigterm()
    clock.during_sleep.append(lambda: signal.raise_signal(signal.SIGTERM))
    try:
        with pytest.raises(Stopped):
            step(link, clock, 10, save=lambda folder: None)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert clock.now < 10.1 and Checkpoints(tmp_path, 0).steps() == [2]
