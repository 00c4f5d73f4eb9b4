"""Eight trials of 60 steps on four cards. Trial i has the loss i, and steps of 1 + i/4 seconds."""

import random
from pathlib import Path

import pytest

from hetero.config.cluster import Request
from hetero.config.settings import read_settings
from hetero.config.space.dimensions import Dimension, Space
from hetero.config.space.param_space import ParamSpace
from hetero.engine.options import LoopOptions
from hetero.search.tune_search import TuneSearch
from simulation.launch import SimulatedJobs, SimulatedLaunch
from simulation.world import Task, World
from tests.placement.rig import FAST, node

GROWS = Request(max_workers=4)


class Scaling(Task):
    """Its workers divide a step's time in full. Steps and starts are noisy."""

    def __init__(self, seed, restart, sign):
        self._rng = random.Random(seed)
        self._restart = restart
        self._sign = sign

    @property
    def start_seconds(self):
        return self._restart * self._rng.uniform(0.9, 1.1)

    def length(self, trial):
        return 60

    def seconds(self, trial, step, placement):
        return (1 + trial / 4) / len(placement.slots) * self._rng.lognormvariate(0, 0.05)

    def metrics(self, trial, point, step):
        return {"loss": self._sign * trial}


def sweep(folder: Path, seed, restart, direction):
    scheduler = {"name": "asha", "max_t": 60}
    keys = {"metric": "loss", "direction": direction, "sampler": "grid", "scheduler": scheduler}
    settings = read_settings(keys)
    index = Dimension("i", range(8))
    search = TuneSearch(settings, ParamSpace(Space((index,), (index,))), 8)
    world = World([node("fast", 4)], Scaling(seed, restart, 1 if direction == "minimize" else -1))
    jobs = SimulatedJobs(folder, lambda trial: GROWS)
    options = LoopOptions((GROWS,), settings)
    launch = SimulatedLaunch(world, [FAST], [search], jobs, options, on_disk=False)
    events = []
    launch.recorder.observers.append(events.append)
    launch.open().run()
    return events


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("restart", "direction"), [(0.3, "minimize"), (1, "maximize"), (2, "minimize")]
)
def test_the_best_trial_ends_on_four_workers_and_no_pruned_one_grows(
    tmp_path, seed, restart, direction
):
    events = sweep(tmp_path, seed, restart, direction)
    assert [e.trial for e in events if e.kind == "ended" and e.status == "completed"] == [0]
    assert [(e.trial, e.workers) for e in events if e.kind == "moving"] == [(0, 2), (0, 4)]
    assert [len(e.workers) for e in events if e.kind == "started" and e.trial == 0] == [1, 2, 4]
