"""Kills a sweep on one slot after each line of its journal in turn, and finishes it from there."""

import random
from pathlib import Path

import pytest

from hetero.config.cluster import Group, Request
from hetero.record.journal import JOURNAL
from hetero.record.state import read_state
from simulation.launch import scratch
from simulation.scenario import Scenario, SeededTask, machine
from simulation.study import SimulatedStudy
from simulation.sweep import SeededSweep
from simulation.world import Faults

STEPS = 9


class Curves(SeededTask):
    def metrics(self, trial, point, step):
        noise = random.Random(f"{point['x']} {step}").random()
        return {
            "loss": float("nan") if point["x"] > 0.9 and step == 2 else point["x"] + noise / step
        }


class Torn(SeededSweep):
    def _strike(self, kind):
        """The kill may cut the next line short."""
        with (self._folder / JOURNAL).open("ab") as file:
            file.write(b'{"event": "repo')
        super()._strike(kind)


def play(keys, n_trials, kill_after=None):
    """The simulation's own checks see to it that no ended trial runs again."""
    task = Curves(0, STEPS, {"A": 1}, saves_every=1, scores_every=1, oddness=0)
    cluster = [machine("m", "A", 1)], [Group("A", gpu=1)], [Request()]
    keys = {"metric": "loss", "checkpoint_every": 2, "keep_checkpoints": 0, **keys}
    study = SimulatedStudy({**keys, "n_trials": n_trials}, "interval(0,1)")
    scenario = Scenario(*cluster, study, task, Faults(), blows=[], changes=[])
    with scratch() as folder:
        sweep = Torn(scenario, 0, Path(folder))
        sweep.blows = [(kill_after, "kill")] if kill_after else []
        sweep.run()
        trials = read_state(Path(folder)).trials.values()
        lines = (Path(folder) / JOURNAL).read_bytes().count(b"\n")
    return [(t.number, t.point, t.status, t.steps, repr(t.values)) for t in trials], lines


@pytest.mark.parametrize(
    "sampler, scheduler, n_trials",
    [
        ("random", {"name": "asha", "max_t": STEPS}, 12),
        ({"name": "tpe", "n_startup_trials": 3}, {"name": "asha", "max_t": STEPS}, 8),
        ("random", {"name": "median", "max_t": STEPS, "min_samples_required": 2}, 8),
        ("random", {"name": "hyperband", "max_t": STEPS}, 12),
    ],
)
@pytest.mark.slow
def test_from_every_cut_a_sweep_ends_as_the_whole_one_did(sampler, scheduler, n_trials):
    keys = {"sampler": sampler, "scheduler": scheduler}
    expected, lines = play(keys, n_trials)
    assert {"completed", "pruned"} <= {status for _, _, status, _, _ in expected}
    for count in range(1, lines):
        assert play(keys, n_trials, count)[0] == expected, count
