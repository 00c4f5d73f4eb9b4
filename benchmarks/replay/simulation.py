"""Runs a workload through the real loop in simulated time, under hetero's policy or a baseline."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.replay.workload import REDUCTION_FACTOR, Workload
from hetero.config.cluster import Group, Request
from hetero.config.settings import read_settings
from hetero.config.space.dimensions import Dimension, Space
from hetero.config.space.param_space import ParamSpace
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Hold, Move, Policy, Start, Waiting
from hetero.placement.rules.swaps import Swaps
from hetero.record.events import AttemptStopped, Event
from hetero.record.trial import Objective
from hetero.search.interface import NewTrial, QueueState, Resume, Search
from hetero.search.tune_search import TuneSearch
from simulation.launch import SimulatedJobs, SimulatedLaunch, scratch
from simulation.world import EPOCH, Task, World

RESTART_SECONDS = 30.0


@dataclass
class ReplayResult:
    """What one run of a workload has come to. Times are in seconds."""

    makespan: float
    bound: float
    # The lowest last loss of a trial that ran to its end.
    best: float
    events: list[Event]
    # The processor time of each call to `decide`, `longer`, `plan_swap` or `plan_moves`.
    decision_seconds: list[float] = field(default_factory=list)

    @property
    def restarts(self) -> int:
        return sum(isinstance(event, AttemptStopped) for event in self.events)


class Curves(Task):
    def __init__(self, workload: Workload, restart: float) -> None:
        self._workload = workload
        self.start_seconds = restart

    def length(self, trial: int) -> int:
        return self._workload.steps

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        shape = (placement.group.name, len(placement.slots), len(placement.nodes) > 1)
        return self._workload.trials[trial].seconds(step, *shape)

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {"loss": self._workload.trials[trial].losses[step - 1]}


class CurveSearch(TuneSearch):
    """The workload's trials in order, under Tune's ASHA if it has rungs."""

    def __init__(self, workload: Workload) -> None:
        keys = {"metric": "loss", "sampler": "grid", "scheduler": scheduler_of(workload)}
        curve = Dimension("curve", range(len(workload.trials)))
        space = ParamSpace(Space((curve,), (curve,)))
        super().__init__(read_settings(keys), space, len(workload.trials))
        self._workload = workload

    def suggest(self, number: int, queue: QueueState) -> NewTrial | Resume | None:
        new = super().suggest(number, queue)
        if not isinstance(new, NewTrial):
            return new
        return replace(new, choice=replace(new.choice, params=self._workload.trials[number].params))


def scheduler_of(workload: Workload) -> dict[str, object]:
    if not workload.rungs:
        return {"name": "fifo", "max_t": workload.steps}
    rungs = {"grace_period": workload.rungs[0], "reduction_factor": REDUCTION_FACTOR}
    return {"name": "asha", "max_t": workload.steps, **rungs}


class FirstFree(Policy):
    """A waiting trial takes the first of its groups that has room. Nothing is measured."""

    def observe(self, event: Event) -> None:
        pass

    def decide(self, waiting: Sequence[Waiting], **_: Any) -> Start | list[Hold]:
        for trial in waiting:
            for group in self._ledger.groups_for(trial.request):
                if placement := self._ledger.plan(group, trial.request):
                    return Start(trial.trial, placement, "it is free")
        return []


class _NoSwaps(Swaps):
    def begin(self, *_: Any) -> list[Move]:
        return []

    def instead_of(self, *_: Any) -> None:
        return None


class WithoutSwaps(Policy):
    """hetero's policy as it would be if `rules/swaps.py` were removed."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._swaps = _NoSwaps(self._ledger, self._reasons)


def pull_queue(workload: Workload) -> ReplayResult:
    """Any free card takes the next trial at once, and at the start the fast ones go first."""
    order = sorted(workload.cards, key=lambda gpu: workload.trials[0].seconds(1, gpu))
    return run(workload, lambda trial: Request(), FirstFree, order=order)


def random_choice(workload: Workload) -> ReplayResult:
    """Each trial draws its group when it is made, and waits for that group."""
    rng = random.Random(f"groups {workload.seed}")
    requests = [Request(groups=(rng.choice(list(workload.cards)),)) for _ in workload.trials]
    return run(workload, requests.__getitem__, FirstFree)


def simulate(
    workload: Workload,
    *,
    move: bool = True,
    max_workers: int | None = 4,
    policy: type[Policy] = Policy,
    **more: Any,
) -> ReplayResult:
    """Runs it under hetero's own policy, and times the decisions."""
    timings: list[float] = []

    def timed(question: Any) -> Any:
        def ask(*arguments: Any, **keywords: Any) -> Any:
            began = time.thread_time()
            answer = question(*arguments, **keywords)
            timings.append(time.thread_time() - began)
            return answer

        return ask

    questions = ("decide", "longer", "plan_swap", "plan_moves")
    timed_policy = type("Timed", (policy,), {q: timed(getattr(policy, q)) for q in questions})

    result = run(
        workload, lambda trial: Request(max_workers=max_workers), timed_policy, move, **more
    )
    return replace(result, decision_seconds=timings)


def run(
    workload: Workload,
    request_of: Callable[[int], Request],
    policy: type[Policy],
    move: bool = False,
    *,
    order: Sequence[str] | None = None,
    restart: float = RESTART_SECONDS,
    rethink: float | None = None,
    search: Search | None = None,
) -> ReplayResult:
    """Every start costs `restart`. `order` is that of the groups: by default, the machines'.

    By default the policy is asked again after reports at most four times in the shortest step.
    """
    nodes = [
        Node(f"m{i}", f"m{i}", f"m{i}", cards, tuple(map(str, range(cards))), gpu, declared=True)
        for i, (gpu, cards) in enumerate(workload.machines)
    ]
    groups = [Group(gpu, gpu=1, accelerator_type=gpu) for gpu in order or workload.cards]
    world = World(nodes, Curves(workload, restart))
    events = list[Event]()
    shortest = min(trial.seconds(1, workload.machines[0][0]) for trial in workload.trials)
    requests = tuple(dict.fromkeys(map(request_of, range(len(workload.trials)))))
    options = LoopOptions(
        requests, replace(PLAIN_RUN, objective=Objective(("loss",)), move=move), policy=policy
    )
    options = replace(options, rethink_seconds=rethink or shortest / 4)
    with scratch() as folder:
        jobs = SimulatedJobs(Path(folder), lambda trial: request_of(trial.number))
        searches = [search or CurveSearch(workload)]
        launch = SimulatedLaunch(world, groups, searches, jobs, options, on_disk=False)
        launch.recorder.observers.append(events.append)
        launch.open().run()
    steps = {number: trial.steps for number, trial in launch.recorder.state.trials.items()}
    assert len(steps) == len(workload.trials) and launch.loop.trials.all_ended
    whole = [workload.trials[n].losses[-1] for n, done in steps.items() if done == workload.steps]
    return ReplayResult(round(world.time - EPOCH, 3), workload.bound(steps), min(whole), events)
