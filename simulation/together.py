"""Runs several simulated sweeps on one clock, each in a world of its own.

A loop waits inside its backend, so each has a thread. Only one runs at a time, and always in the
same order, so a run is the same every time.
"""

import heapq
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from simulation.world import Violation, World


class _Aborted(BaseException):
    """Another sweep has failed."""


@dataclass(eq=False)
class _Runner:
    """One sweep's thread, and what it waits for."""

    world: World
    end: float
    until: Callable[[], object] = bool
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    is_done: bool = False


def run_together(sweeps: Sequence[tuple[World, float, Callable[[], object]]]) -> None:
    """Each sweep is a world, the seconds until it begins, and the function that runs it."""
    runners = [_Runner(world, world.time + seconds) for world, seconds, _ in sweeps]
    back = threading.Semaphore(0)
    errors: list[BaseException] = []

    def wait(runner: _Runner, seconds: float, until: Callable[[], object] = bool) -> None:
        runner.end = runner.world.time + seconds
        runner.until = until
        back.release()
        runner.turn.acquire()
        if errors:
            raise _Aborted

    def run(runner: _Runner, function: Callable[[], object]) -> None:
        runner.turn.acquire()
        try:
            if not errors:
                function()
        except BaseException as error:
            errors.append(error)
        runner.is_done = True
        back.release()

    for runner, (world, _, function) in zip(runners, sweeps, strict=True):
        world.advance = partial(wait, runner)  # type: ignore[method-assign]
        threading.Thread(target=run, args=(runner, function), daemon=True).start()
    while live := [runner for runner in runners if not runner.is_done]:
        try:
            runner = live[0] if errors else _next_to_run(live)
        except Exception as error:
            errors.append(error)
        else:
            runner.turn.release()
            back.acquire()
    if errors:
        raise errors[0]


def _next_to_run(runners: Sequence[_Runner]) -> _Runner:
    """Lets time pass until one has what it waits for. All that is due by then happens first."""
    worlds = [runner.world for runner in runners]
    while True:
        now = worlds[0].time
        first = min(worlds, key=lambda world: world.due[0][0] if world.due else math.inf)
        due = first.due[0][0] if first.due else math.inf
        if due <= now:
            heapq.heappop(first.due)[2]()
            continue
        for runner in runners:
            if runner.end <= now or runner.until():
                return runner
        later = min(due, *(runner.end for runner in runners))
        if math.isinf(later):
            raise Violation("all sweeps wait for ever")
        for world in worlds:
            world.time = later
