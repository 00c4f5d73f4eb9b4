"""The real loop on the simulated backend, for trials that a test adds by hand."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from hetero.config.cluster import Group, Request
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.engine.trial import Phase
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Policy, Waiting
from hetero.record.events import Held, to_fields
from hetero.record.trial import Choice
from hetero.search.interface import FixedSearch, NewTrial, Prune
from simulation.launch import SimulatedJobs, SimulatedLaunch, scratch
from simulation.world import EPOCH, Task, World

GIB = 2**30
FAST = Group("fast", gpu=1, accelerator_type="fast")
SLOW = Group("slow", gpu=1, accelerator_type="slow")
SWAP_REASONS = ("it swaps with", "it leaves its place", "the swap that it stopped for is off")
# Those of the test that is running. conftest.py removes them at its end.
SCRATCH_FOLDERS = ExitStack()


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
    # The attempts that run out of GPU memory, at once.
    too_large: float = 0
    # The only numbers of workers that it can go on with.
    counts: tuple | None = None


class Jobs(Task):
    gives_total = True

    def __init__(self, jobs, seconds, restart):
        self._jobs, self._seconds, self.start_seconds = jobs, seconds, restart

    @property
    def reports(self):
        return all(job.reports for job in self._jobs)

    def length(self, trial):
        return self._jobs[trial].steps

    def seconds(self, trial, step, placement):
        return self._seconds(self._jobs[trial], placement.group, len(placement.slots))

    def saves(self, trial, step):
        every = self._jobs[trial].saves_every
        return bool(every) and step % every == 0

    def worker_counts(self, trial):
        return self._jobs[trial].counts

    def error(self, trial, step, placement):
        self._jobs[trial].too_large -= 1
        return "CUDA out of memory" if self._jobs[trial].too_large >= 0 else None


def _with_opinion(predicted_loss):
    return lambda ledger, **settings: Policy(
        ledger, **{**settings, "predicted_loss": predicted_loss}
    )


class Rig:
    """`seconds(job, group, workers)` is the time of one step. Times count from the launch.

    `predicted_loss(trial)` stands for the search's opinion.
    """

    def __init__(
        self, nodes, groups, seconds=None, restart=1.0, move=True, predicted_loss=None, **settings
    ):
        self.jobs, self.events, self._search = [], [], FixedSearch([])
        seconds = seconds or (lambda job, group, workers: 50 if group.name == "slow" else 10)
        self.world = World(nodes, Jobs(self.jobs, seconds, restart))
        folder = Path(SCRATCH_FOLDERS.enter_context(scratch()))
        jobs = SimulatedJobs(folder, lambda trial: self.jobs[trial.number].request)
        options = LoopOptions(
            (Request(),), replace(PLAIN_RUN, move=move, **settings), rethink_seconds=1
        )
        if predicted_loss:
            options = replace(options, policy=_with_opinion(predicted_loss))
        launch = SimulatedLaunch(self.world, groups, [self._search], jobs, options, on_disk=False)
        launch.recorder.observers.append(self.events.append)
        self.backend, self.ledger, self.loop = launch.backend, launch.ledger, launch.open()
        self.policy = self.loop.placing.policy

    @property
    def now(self):
        return round(self.world.time - EPOCH, 4)

    @property
    def holds(self):
        return [event for event in self.events if isinstance(event, Held)]

    def add(self, *jobs):
        for job in jobs:
            self._search.trials.append(NewTrial(len(self.jobs), Choice(params=job.params)))
            self.jobs.append(job)
        self.loop.trials.turns.wake(0)  # a search that has declined is asked only after news
        return self

    def found(self, kind, trial=None):
        events = (to_fields(event) for event in self.events if event.kind == kind)
        wanted = (event for event in events if trial in (None, event["trial"]))
        return [{**event, "time": round(event["time"] - EPOCH, 4)} for event in wanted]

    def path(self, trial, field="group"):
        values = [event[field] for event in self.found("started", trial)]
        return [len(value) for value in values] if field == "workers" else values

    def ask(self, question, later=0):
        trials = self.loop.trials.live.values()
        waiting = [Waiting(t.number, t.request) for t in trials if t.phase is Phase.WAITING]
        return question(waiting, now=self.world.time + later)

    def prune(self, trial):
        self.loop.trials.decisions.append(Prune(trial))
        while trial in self.loop.trials.live:
            self.run(until=self.now + 1)

    def dispatch(self):
        return self.run(until=self.now + 0.001)

    def run(self, until=math.inf):
        self.backend.limit = EPOCH + until
        while self.world.time < self.backend.limit:
            if not self.loop.tick():
                assert not (
                    self.loop.trials.live or self.ledger.reserved_rooms or self.ledger.placements
                )
                break
        return self


def fast_and_slow(cards=1, groups=(FAST, SLOW), **options):
    return Rig([node("fast", cards), node("slow", cards)], groups, **options)
