"""Runs a workload in simulated time, under hetero's policy or under a plain queue."""

import bisect
import heapq
import math
import random
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.replay.workload import REDUCTION_FACTOR, Workload
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Hold, Policy, Start, Waiting
from hetero.settings.schema import Group, Request

RESTART_SECONDS = 30.0


@dataclass
class Outcome:
    makespan: float
    bound: float
    # The lowest last loss of a trial that ran to its end.
    best: float
    steps: dict[int, int]
    events: list[dict[str, Any]] = field(default_factory=list)
    # The processor time of each call to `decide` or `moves`.
    decision_seconds: list[float] = field(default_factory=list)

    @property
    def restarts(self) -> int:
        return sum(event["event"] == "stopped" for event in self.events)


class Asha:
    """As Tune's: a trial stops at a rung unless it is in the best third of those before it."""

    def __init__(self, rungs: Sequence[int]) -> None:
        self._losses: dict[int, list[float]] = {rung: [] for rung in rungs}

    def prunes(self, step: int, loss: float) -> bool:
        if (earlier := self._losses.get(step)) is None or loss == math.inf:
            return earlier is not None
        cutoff = loss
        if earlier:
            low, part = divmod((len(earlier) - 1) / REDUCTION_FACTOR, 1)
            below, above = earlier[int(low)], earlier[min(int(low) + 1, len(earlier) - 1)]
            cutoff = below + part * (above - below)
        bisect.insort(earlier, loss)
        return loss > cutoff


def pull_queue(workload: Workload, restart: float = RESTART_SECONDS) -> Outcome:
    """Any free card takes the next trial at once, and at the start the fast ones go first."""
    line = deque(range(len(workload.trials)))
    return _queued(workload, {gpu: line for gpu, _ in workload.machines}, restart)


def random_choice(workload: Workload, restart: float = RESTART_SECONDS) -> Outcome:
    """Each trial draws its group when it is made, and waits for that group."""
    lines: dict[str, deque[int]] = {gpu: deque() for gpu, _ in workload.machines}
    rng = random.Random(f"groups {workload.seed}")
    for number in range(len(workload.trials)):
        lines[rng.choice(list(lines))].append(number)
    return _queued(workload, lines, restart)


def simulate(
    workload: Workload,
    *,
    move: bool = True,
    max_workers: int | None = 4,
    can_save: bool = True,
    restart: float = RESTART_SECONDS,
    order: Sequence[str] | None = None,
    n_jobs: int | None = None,
    asked_every: float = 0,
) -> Outcome:
    """hetero's policy, with the calls and the events of the engine.

    Every start costs `restart`. `order` is that of the groups in the config: by default, that of
    the machines. The policy is asked after each start and end, and after a report if it has not
    been asked for `asked_every` seconds.
    """
    nodes = [
        Node(f"m{i}", f"m{i}", f"m{i}", cards, tuple(map(str, range(cards))), gpu)
        for i, (gpu, cards) in enumerate(workload.machines)
    ]
    names = order or list(dict.fromkeys(gpu for gpu, _ in workload.machines))
    ledger = Ledger(nodes, [Group(gpu, gpu=1, accelerator_type=gpu) for gpu in names])
    policy = Policy(ledger, move=move, n_jobs=n_jobs, max_t=workload.steps, rungs=workload.rungs)
    engine = _Engine(workload, policy, Request(max_workers=max_workers), restart, can_save)
    return engine.run(asked_every)


def _outcome(workload: Workload, makespan: float, steps: dict[int, int]) -> Outcome:
    whole = [workload.trials[n].losses[-1] for n, done in steps.items() if done == workload.steps]
    return Outcome(makespan, workload.bound(steps), min(whole), steps)


def _queued(workload: Workload, lines: dict[str, deque[int]], restart: float) -> Outcome:
    cards = [gpu for gpu, count in workload.machines for _ in range(count)]
    cards.sort(key=lambda gpu: workload.trials[0].seconds(1, gpu))
    asha, steps, now = Asha(workload.rungs), {}, 0.0
    reports: list[tuple[float, int, int, str]] = []

    def start_on(gpu: str) -> None:
        if lines[gpu]:
            number = lines[gpu].popleft()
            due = now + restart + workload.trials[number].seconds(1, gpu)
            heapq.heappush(reports, (due, number, 1, gpu))

    for gpu in cards:
        start_on(gpu)
    while reports:
        now, number, step, gpu = heapq.heappop(reports)
        trial, steps[number] = workload.trials[number], step
        if step == workload.steps or asha.prunes(step, trial.losses[step - 1]):
            start_on(gpu)
        else:
            heapq.heappush(reports, (now + trial.seconds(step + 1, gpu), number, step + 1, gpu))
    return _outcome(workload, now, steps)


class _Engine:
    def __init__(
        self, workload: Workload, policy: Policy, request: Request, restart: float, can_save: bool
    ) -> None:
        self._workload, self._policy, self._request = workload, policy, request
        self._restart, self._can_save = restart, can_save
        self._asha, self._now = Asha(workload.rungs), 0.0
        self._steps: dict[int, int] = {}
        self._again: list[int] = []
        self._fresh: int | None = None
        self._moving: set[int] = set()
        # While these have yet to report, their silence is news, so the policy is asked meanwhile.
        self._restarted: set[int] = set()
        self._tick = min(trial.seconds(1, workload.machines[0][0]) for trial in workload.trials) / 4
        self._holds: list[Hold] = []
        self._reports: list[tuple[float, int, tuple[str, int, bool]]] = []
        self._events: list[dict[str, Any]] = []
        self._timings: list[float] = []

    def run(self, asked_every: float) -> Outcome:
        self._note("launched", metrics=["loss"], directions=["minimize"])
        self._dispatch()
        asked = 0.0
        while self._reports:
            while self._restarted and asked + max(asked_every, self._tick) < self._reports[0][0]:
                self._now = asked = max(self._now, asked + max(asked_every, self._tick))
                self._dispatch()
            self._now, number, shape = heapq.heappop(self._reports)
            self._restarted.discard(number)
            if not self._report(number, shape) or self._now - asked >= asked_every:
                self._dispatch()
                asked = self._now
        if self._again or self._fresh is not None:
            raise RuntimeError(f"nothing runs, but the policy holds trials back: {self._holds}")
        outcome = _outcome(self._workload, self._now, self._steps)
        outcome.events, outcome.decision_seconds = self._events, self._timings
        return outcome

    def _note(self, kind: str, **fields: Any) -> None:
        self._events.append(event := {"event": kind, "time": self._now, **fields})
        self._policy.observe(event)

    def _ask(self, question: Any) -> Any:
        """One drawn trial always waits, as in the engine."""
        trials, drawn = self._workload.trials, len(self._steps)
        if self._fresh is None and drawn < len(trials):
            self._fresh, self._steps[drawn] = drawn, 0
            self._note("created", trial=drawn, params=trials[drawn].params)
        numbers = self._again if self._fresh is None else [*self._again, self._fresh]
        waiting = [Waiting(number, self._request) for number in numbers]
        began = time.thread_time()
        answer = question(waiting, now=self._now, more=len(trials) - len(self._steps))
        self._timings.append(time.thread_time() - began)
        return answer

    def _dispatch(self) -> None:
        while isinstance(decision := self._ask(self._policy.decide), Start):
            self._start(decision)
        for hold in decision:
            if hold not in self._holds:
                self._note("held", trial=hold.trial, reason=hold.reason, outside=False)
        self._holds = decision
        for move in self._ask(self._policy.moves):
            self._moving.add(move.trial)
            self._note("moving", **vars(move))

    def _start(self, start: Start) -> None:
        number, group, slots = start.trial, start.placement.group, start.placement.slots
        if number == self._fresh:
            self._fresh = None
        else:
            self._again.remove(number)
            self._restarted.add(number)
        self._policy.take(number, self._request, start.placement)
        self._note(
            "started",
            trial=number,
            step=self._steps[number],
            group=group.name,
            cpu=group.cpu,
            gpu=group.gpu,
            workers=[{"node": slot.node, "cards": slot.cards} for slot in slots],
            declared=True,
            reason=start.reason,
        )
        self._take_step(number, (group.name, len(slots), len(start.placement.nodes) > 1), True)

    def _take_step(self, number: int, shape: tuple[str, int, bool], first: bool = False) -> None:
        seconds = self._workload.trials[number].seconds(self._steps[number] + 1, *shape)
        heapq.heappush(self._reports, (self._now + first * self._restart + seconds, number, shape))

    def _report(self, number: int, shape: tuple[str, int, bool]) -> bool:
        """Whether the trial goes on where it is."""
        step = self._steps[number] = self._steps[number] + 1
        loss = self._workload.trials[number].losses[step - 1]
        self._note(
            "reported", trial=number, step=step, metrics={"loss": loss}, can_save=self._can_save
        )
        if step == self._workload.steps:
            self._note("ended", trial=number, status="completed", values=[loss])
        elif self._asha.prunes(step, loss):
            self._note("ended", trial=number, status="pruned", values=[loss])
        elif number in self._moving and self._can_save:
            self._note("stopped", trial=number, why="moved", error=None)
            self._again.append(number)
        else:
            self._take_step(number, shape)
            return True
        self._moving.discard(number)
        self._policy.release(number)
        return False
