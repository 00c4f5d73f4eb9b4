"""Seeded sweeps with faults, and proof that their checks can fail."""

import pytest

from hetero.engine.attempts import Attempts
from hetero.engine.queue import Queue
from hetero.record.journal import JOURNAL
from hetero.record.trial_files import TrialFiles
from hetero.search.tune_adapter import TuneAdapter
from simulation.backend import SimulatedBackend
from simulation.scenario import scenario_of
from simulation.sweep import run_seed
from simulation.world import Violation

SCENARIOS = {seed: scenario_of(seed) for seed in range(2000)}
PBT = [seed for seed, found in SCENARIOS.items() if found.keys["scheduler"].get("name") == "pbt"]
SUSPENDED = [n for n, s in SCENARIOS.items() if "suspend" in s.blows and s.keys["trial_timeout"]]
HUNG = [seed for seed, found in SCENARIOS.items() if found.faults.hung_step]


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_a_seeded_sweep_keeps_every_rule(first):
    for seed in range(first, first + 25):
        assert run_seed(seed)["created"]


def test_a_wait_in_a_report_that_a_clone_made_void_is_not_running_time():
    assert run_seed(3984)["cloned"]


def test_a_seed_gives_the_same_journal_each_time(tmp_path):
    journals = []
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        assert run_seed(PBT[1], tmp_path / name)["cloned"]
        journals.append((tmp_path / name / JOURNAL).read_text())
    assert journals[0] == journals[1]


def unprotected(adapter, trial):
    """PBT's fault: a donor that restarts isn't told which checkpoint it has offered."""


def straight_into_place(files, trial, donor, step):
    files.checkpoints(trial).adopt(files.checkpoints(donor), step)


def all_at_once(queue):
    for booking in queue._bookings.values():
        if not booking.asked:
            booking.asked = True
            queue._backend.reserve(booking.trial.number, booking.trial.job, booking.start.placement)


def by_the_wall_clock(backend):
    return backend.world.time


@pytest.mark.parametrize(
    ("owner", "method", "fault", "seeds", "words"),
    [
        (TuneAdapter, "offered_step", unprotected, PBT, "has lost its checkpoint"),
        (TrialFiles, "stage_clone", straight_into_place, PBT, "other weights|checkpoint|after"),
        (Queue, "_reserve", all_at_once, SCENARIOS, "more of '.' than it has"),
        (SimulatedBackend, "now", by_the_wall_clock, SUSPENDED, "timed out after"),
        (Attempts, "enforce_deadlines", lambda attempts: None, HUNG, "never ends"),
    ],
    ids=["donor", "clone", "cards", "suspended driver", "deadlines"],
)
def test_a_fault_that_is_put_in_is_found_and_its_seed_is_named(
    monkeypatch, owner, method, fault, seeds, words
):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises(Violation, match=rf"seed \d+: .*({words})"):
        for seed in seeds:
            run_seed(seed)
