"""Plays the engine's part for a policy, in simulated time."""

import heapq
from dataclasses import dataclass, field

from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Policy, Start, Waiting
from hetero.settings.schema import Group, Request

GIB = 2**30
FAST = Group("fast", gpu=1, accelerator_type="fast")
SLOW = Group("slow", gpu=1, accelerator_type="slow")


def node(name, cards=0, model=None, cpu=8, **more):
    model = model or (name if cards else None)
    return Node(name, name, name, cpu, tuple(map(str, range(cards))), model, **more)


@dataclass
class Job:
    steps: int
    request: Request = field(default_factory=Request)
    params: dict = field(default_factory=dict)
    # The steps between two that offer a checkpoint; 0 for none.
    saves_every: int = 1
    reports: bool = True
    step: int = 0


class Rig:
    """`seconds(job, group, workers)` is the time of one step."""

    def __init__(self, nodes, groups, seconds=None, restart=1.0, **options):
        self.ledger = Ledger(nodes, groups)
        self.policy = Policy(self.ledger, **options)
        self.seconds = seconds or (lambda job, group, workers: 50 if group.name == "slow" else 10)
        self.restart, self.now = restart, 0.0
        self.jobs, self.waiting, self.events, self.due = [], [], [], []
        self.moving, self.holds = set(), []

    def add(self, *jobs):
        for job in jobs:
            self.note("created", trial=len(self.jobs), params=job.params)
            self.waiting.append(len(self.jobs))
            self.jobs.append(job)
        return self

    def note(self, kind, **fields):
        self.events.append({"event": kind, "time": self.now, **fields})
        self.policy.observe(self.events[-1])

    def found(self, kind, trial=None):
        return [e for e in self.events if e["event"] == kind and trial in (None, e["trial"])]

    def path(self, trial, field="group"):
        values = [event[field] for event in self.found("started", trial)]
        return [len(value) for value in values] if field == "workers" else values

    def ask(self, question):
        lines = {}
        for number in self.waiting:
            job = self.jobs[number]
            lines.setdefault(number if job.step else job.request, Waiting(number, job.request))
        return question(list(lines.values()), now=self.now, more=len(self.waiting) - len(lines))

    def dispatch(self):
        while isinstance(start := self.ask(self.policy.decide), Start):
            job, group, slots = self.jobs[start.trial], *vars(start.placement).values()
            self.waiting.remove(start.trial)
            assert self.ledger.has_cards_for(start.placement)
            self.policy.take(start.trial, job.request, start.placement)
            self.note(
                "started",
                trial=start.trial,
                step=job.step,
                group=group.name,
                cpu=group.cpu,
                gpu=group.gpu,
                workers=[vars(slot) for slot in slots],
                reason=start.reason,
            )
            self._step(start.trial, group, len(slots), self.restart)
        self.holds += start
        for move in self.ask(self.policy.moves):
            self.moving.add(move.trial)
            self.note("moving", **vars(move))
        return self

    def stop(self, number, kind, **fields):
        self.due = sorted(found for found in self.due if found[1] != number)
        self.moving.discard(number)
        self.note(kind, trial=number, **fields)
        self.policy.release(number)
        if kind == "stopped":
            self.waiting.insert(0, number)

    def run(self, until=float("inf")):
        self.dispatch()
        while self.due and self.due[0][0] <= until:
            self.now, number, group, workers = heapq.heappop(self.due)
            job = self.jobs[number]
            job.step += 1
            saves = bool(job.saves_every) and job.step % job.saves_every == 0
            if job.reports:
                self.note("reported", trial=number, step=job.step, can_save=saves, total=job.steps)
            if job.step == job.steps:
                self.stop(number, "ended", status="completed")
            elif saves and number in self.moving:
                self.stop(number, "stopped", why="moved")
            else:
                self._step(number, group, workers, 0)
            self.dispatch()
        assert self.due or not (self.waiting or self.ledger.earmarks or self.ledger.placements)
        return self

    def _step(self, number, group, workers, extra):
        seconds = self.seconds(self.jobs[number], group, workers)
        heapq.heappush(self.due, (self.now + extra + seconds, number, group, workers))


def fast_and_slow(cards=1, groups=(FAST, SLOW), **options):
    return Rig([node("fast", cards), node("slow", cards)], groups, **options)
