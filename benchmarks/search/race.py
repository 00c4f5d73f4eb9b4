"""Runs a search through the real loop on simulated cards, until a trial reports a good loss."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.replay.simulation import FirstFree
from hetero.config.cluster import Group, Request
from hetero.config.settings import read_settings
from hetero.config.space.searches import SearchPlan
from hetero.engine.options import PLAIN_RUN, LoopOptions
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Policy
from hetero.record.events import Event
from hetero.record.state import SweepState
from hetero.record.trial import Objective
from hetero.search.building import build_search
from hetero.search.interface import Search
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch, scratch
from simulation.world import Task, World

# Gavel's Transformer. The policy isn't told of them.
SPEEDS = {"V100": 1.0, "P100": 0.56, "K80": 0.18}
CARDS_OF_EACH = 2
ASHA = {"name": "asha", "grace_period": 3, "reduction_factor": 3}


class Over(Exception):
    """An observer raises it to end the run."""


def search_of(plan: SearchPlan, seed: int, **keys: Any) -> Search:
    settings = read_settings({"metric": "loss", "seed": seed, **keys})
    return build_search(settings, plan, AtOnce())


def freeze_thaw(plan: SearchPlan, max_t: int, seed: int, score: str = "best") -> Search:
    scheduler = {"name": "freeze_thaw", "max_t": max_t}
    return search_of(plan, seed, sampler="random", scheduler=scheduler, score=score)


def race(
    search: Search,
    task: Task,
    observe: Callable[[Event], None],
    *,
    policy: type[Policy],
    rethink_seconds: float,
    models: Sequence[str] = tuple(SPEEDS),
    cards_of_each: int = CARDS_OF_EACH,
    score: str = "best",
) -> SweepState:
    """`FirstFree` is a pull queue: any free card takes the next trial, the fast ones first."""
    pull_queue = policy is FirstFree
    cards = tuple(map(str, range(cards_of_each)))
    nodes = [Node(m, m, m, len(cards), cards, m, declared=True) for m in models]
    # hetero gets the slowest first, so that their order tells it nothing that it could use.
    groups = [Group(m, gpu=1, accelerator_type=m) for m in (models if pull_queue else models[::-1])]
    options = LoopOptions(
        (Request(),),
        replace(PLAIN_RUN, objective=Objective(("loss",), score=score), move=not pull_queue),
        rethink_seconds=rethink_seconds,
        policy=policy,
    )
    with scratch() as folder, threadpool_limits(1):
        jobs = SimulatedJobs(Path(folder), lambda trial: Request())
        launch = SimulatedLaunch(World(nodes, task), groups, [search], jobs, options, on_disk=False)
        launch.recorder.observers.append(observe)
        with contextlib.suppress(Over):
            launch.open().run()
    return launch.recorder.state
