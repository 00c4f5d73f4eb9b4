"""Searches that go on after `--extend` or `--rerun`, under all checks of the simulation."""

import pytest

from hetero.config.cluster import Group, Request
from hetero.record.state import read_state
from simulation.scenario import Scenario, SeededTask, machine
from simulation.study import SimulatedStudy
from simulation.sweep import SeededSweep
from simulation.world import Faults
from tests.engine.searching import Searching


def test_a_paused_trial_runs_to_its_end_once_its_point_is_repeated(tmp_path):
    keys = {"scheduler": {"name": "freeze_thaw", "max_t": 24}, "n_trials": 8, "sampler": "grid"}
    first = Searching(tmp_path, params={"x": "range(0,1,0.125)"}, **keys).run(kill_at=100)
    verdicts = {event.trial: event.verdict for event in first.found("judged")}
    paused = [trial for trial, verdict in verdicts.items() if verdict == "pause"]
    assert paused

    again = Searching(tmp_path, params={"x": "range(0,1,0.125)"}, repeats=2, **keys)
    again.world = first.world
    again.run()
    assert {(again.trials[n].status, again.trials[n].steps) for n in paused} == {("completed", 24)}


@pytest.mark.parametrize(
    ("trials", "reruns", "expected"),
    [
        *((9, [f"trial={trial}"], {"completed", "pruned"}) for trial in range(9)),
        # In these, a trial reports that the replay has recalled.
        (6, ["trial=0", "model=b"], {"completed", "pruned"}),
        (6, ["model=a", "model=b"], {"completed"}),  # each is rerun, and so runs to its end
    ],
)
def test_hyperband_goes_on_after_reruns(tmp_path, trials, reruns, expected):
    scheduler = {"_target_": "ray.tune.schedulers.HyperBandForBOHB", "max_t": 9}
    keys = {"metric": "loss", "sampler": "grid", "scheduler": scheduler, "n_jobs": 3}
    scenario = Scenario(
        study=SimulatedStudy({**keys, "n_trials": trials}, "range(0.05,1,0.05)"),
        nodes=[machine("m", "A", 3)],
        groups=[Group("A", gpu=1)],
        requests=[Request()],
        task=SeededTask(0, 9, {"A": 1}, saves_every=1, scores_every=1, oddness=0),
        faults=Faults(),
        blows=[],
        changes=[f"rerun {which}" for which in reruns],
    )
    happened = SeededSweep(scenario, 0, tmp_path).run()
    statuses = {each.status for each in read_state(tmp_path).trials.values()}
    assert happened["rerun"] == len(reruns) and statuses == expected
