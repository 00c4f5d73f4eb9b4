"""Seeded sweeps with faults, and proof that their checks can fail."""

import json
from collections import Counter

import pytest

from hetero.engine import loop, trials
from hetero.engine.attempts import Attempts
from hetero.engine.queue import Queue
from hetero.placement.tenants.fair_share import Usage
from hetero.record import ranking
from hetero.record.checkpoints.store import CheckpointStore
from hetero.record.journal import JOURNAL
from hetero.search.tune_adapter import TuneAdapter
from simulation.backend import SimulatedBackend
from simulation.scenario import scenario_of, sweeps_of
from simulation.sweep import run_seed
from simulation.world import Violation

SCENARIOS = {seed: scenario_of(seed) for seed in range(2000)}
PBT = [
    seed for seed, found in SCENARIOS.items() if found.study.keys["scheduler"].get("name") == "pbt"
]
SUSPENDED = [
    n for n, s in SCENARIOS.items() if "suspend" in s.blows and s.study.keys["trial_timeout"]
]
RERUN = [seed for seed, found in SCENARIOS.items() if "rerun model=a,b" in found.changes]
HUNG = [seed for seed, found in SCENARIOS.items() if found.faults.hung_step]
UNSTABLE = [n for n, s in SCENARIOS.items() if s.task.instability and s.study.settings.repeat_top]
HALTED = [n for n, s in SCENARIOS.items() if "interrupt" in s.blows or s.study.keys["time_budget"]]
PRUNED = [n for n in HALTED if SCENARIOS[n].study.keys["scheduler"].get("name") == "asha"]
SHARING = [seed for seed in range(600) if len(sweeps_of(seed)) > 1]
STEERED = [n for n, s in SCENARIOS.items() if "steer" in s.blows]
TOO_LONG = [n for n, s in SCENARIOS.items() if s.task.steps > (s.study.settings.max_t or 99)]


@pytest.mark.parametrize(
    "first", [0, 25, *(pytest.param(n, marks=pytest.mark.slow) for n in range(50, 300, 25))]
)
def test_a_seeded_sweep_keeps_every_rule(first):
    for seed in range(first, first + 25):
        assert run_seed(seed)["created"]


def test_a_run_that_got_max_t_before_a_resume_completes_though_its_search_now_asks_less(tmp_path):
    run_seed(7735, tmp_path)
    events = map(json.loads, (tmp_path / "journal.jsonl").read_text().splitlines())
    assert max(event["budget"] for event in events if event["event"] == "scored") < 12


def test_the_seeds_have_searches_that_are_extended_and_run_again():
    seeds = [n for n, s in SCENARIOS.items() if s.changes and s.study.settings.for_each]
    happened = sum(map(run_seed, seeds[:8]), Counter())
    assert happened["extend"] and happened["rerun"]


def test_the_seeds_have_tasks_that_begin_again():
    assert any(run_seed(seed)["began_again"] for seed in range(8, 300, 11))


def test_the_seeds_have_sweeps_that_share_machines_and_are_killed():
    happened = run_seed(SHARING[0])
    assert happened["shared"] and happened["kill"] + happened["suspend"]


def test_a_seed_gives_the_same_journal_each_time(tmp_path):
    journals = []
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        assert run_seed(PBT[1], tmp_path / name)["cloned"]
        journals.append((tmp_path / name / JOURNAL).read_text())
    assert journals[0] == journals[1]


def unprotected(adapter, trial):
    """PBT's fault: a donor that restarts isn't told which checkpoint it has offered."""


def straight_into_place(store, trial, donor, step):
    store.of(trial).adopt(store.of(donor), step)


def all_at_once(queue):
    for booking in queue._bookings.values():
        if not booking.asked:
            booking.asked = True
            queue._backend.reserve(booking.trial.number, booking.trial.job, booking.start.placement)


def as_they_were(events, state):
    """The searches would hear of the results that `--rerun` has made void."""
    return events


def by_the_wall_clock(backend):
    return backend.world.time


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "method", "fault", "seeds", "words"),
    [
        (TuneAdapter, "offered_step", unprotected, PBT, "has lost its checkpoint"),
        (
            CheckpointStore,
            "stage_clone",
            straight_into_place,
            PBT,
            "other weights|checkpoint|after",
        ),
        (Queue, "_reserve", all_at_once, SCENARIOS, "more of '.' than it has"),
        (trials, "notable", lambda waited: 0, SUSPENDED, "timed out after"),
        (SimulatedBackend, "now", by_the_wall_clock, SUSPENDED, "timed out after"),
        (Attempts, "enforce_deadlines", lambda attempts: None, HUNG, "never ends"),
        (loop, "events_that_count", as_they_were, RERUN, "in a replay|Error"),
        (ranking.Repeated, "is_ruled_out", False, UNSTABLE, "wins, but can't"),
        (ranking.Ranking, "_under_way", [], PRUNED, "wins, but can't"),
        (ranking.Ranking, "finished", True, HALTED, "called finished"),
        (ranking, "is_cut_by_max_t", lambda run, state: False, TOO_LONG, "passes for whole"),
        (Usage, "admits", lambda *_: True, SHARING, "the sweeps on .* run more"),
        (trials.Trials, "replace_searches", lambda *_: None, STEERED, "drawn against|hasn.t run"),
    ],
    ids=[
        *("donor", "clone", "cards", "waits", "suspended driver", "deadlines", "rerun"),
        *("diverged seeds", "pruned winner", "unfinished search", "cut by max_t", "claims"),
        "steering",
    ],
)
def test_a_fault_that_is_put_in_is_found_and_its_seed_is_named(
    monkeypatch, owner, method, fault, seeds, words
):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises(Violation, match=rf"seed \d+: .*({words})"):
        for seed in seeds:
            run_seed(seed)
