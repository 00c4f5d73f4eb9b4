"""Trials that run to their end whatever their scheduler says, in simulated time."""

import pytest

from hetero.record.history import read_lineage
from hetero.record.journal import read_events
from hetero.search.interface import Finish
from simulation.checks import check_history
from tests.engine.searching import Bowl, Killed, Searching

ASHA = {"name": "asha", "max_t": 24}
HYPERBAND = {"name": "hyperband", "max_t": 24}


def finishing_at(kind, **fields):
    """Has the trial of the first such event finished."""

    def watch(sweep):
        if sweep.found(kind, **fields) == sweep.events[-1:]:
            sweep.launch.loop.trials.decisions.append(Finish(sweep.events[-1].trial, "asked", ""))

    return watch


def finished_trial(sweep):
    """The one trial that was to be finished, which must look like one unbroken run."""
    [event] = sweep.found("finishing", why="asked")
    trial = sweep.state.trials[event.trial]
    assert (trial.status, trial.reached, trial.finishing) == ("completed", 24, "asked")
    assert trial.values == (sweep.world.task.loss(trial.point, 24),)
    reports = read_lineage(sweep.folder, trial.number).reports
    assert list(reports) == list(range(1, 25))
    check_history(list(read_events(sweep.folder)), 24)
    return trial


@pytest.mark.parametrize("saves_every", [0, 1])
def test_a_pruned_trial_goes_on_from_its_checkpoint_or_its_start(tmp_path, saves_every):
    task = Bowl(saves_every=saves_every)
    sweep = Searching(tmp_path, task, scheduler=ASHA, n_trials=8, keep_checkpoints=8)
    trial = finished_trial(sweep.run(watch=finishing_at("ended", status="pruned")))
    [event] = sweep.found("finishing")
    assert sweep.events[sweep.events.index(event) + 1].kind == "reopened"
    assert (event.step, trial.first_step) == (3, 2 if saves_every else 0)


@pytest.mark.parametrize(
    ("scheduler", "kind", "fields"),
    [
        (ASHA, "created", {"trial": 5}),
        (HYPERBAND, "stopped", {"why": "paused"}),
        (HYPERBAND, "ended", {"status": "pruned"}),
        ({**ASHA, "budget_key": "epochs"}, "ended", {"status": "pruned"}),
        ({**ASHA, "budget_key": "epochs"}, "scored", {}),
    ],
)
def test_no_scheduler_stops_it_again(tmp_path, scheduler, kind, fields):
    sweep = Searching(tmp_path, scheduler=scheduler, n_trials=8)
    finished_trial(sweep.run(watch=finishing_at(kind, **fields)))


def test_a_crash_before_the_trial_is_reopened_loses_nothing(tmp_path):
    def watch(sweep):
        finishing_at("ended", status="pruned")(sweep)
        if sweep.events[-1].kind == "finishing":
            raise Killed

    sweep = Searching(tmp_path, scheduler=ASHA, n_trials=8).run(watch=watch)
    assert not sweep.found("reopened")
    finished_trial(sweep.run())


@pytest.mark.parametrize(("why", "budgets"), [("asked", [1, 24]), ("audit", [1, 3, 9, 24])])
def test_only_an_audit_goes_through_the_small_budgets(tmp_path, why, budgets):
    def watch(sweep):
        if sweep.events[-1].kind == "scored" and sweep.events[-1].trial == 5:
            sweep.launch.loop.trials.decisions.appendleft(Finish(5, why, ""))

    sweep = Searching(tmp_path, scheduler={**ASHA, "budget_key": "epochs"}, n_trials=8)
    sweep.run(watch=watch)
    assert [event.budget for event in sweep.found("budgeted", trial=5)] == budgets
    assert sweep.trials[5].status == "completed"


def test_a_trial_that_begins_again_has_the_whole_of_its_timeout(tmp_path):
    scheduler = {**ASHA, "grace_period": 8}
    sweep = Searching(tmp_path, Bowl(saves_every=0), scheduler=scheduler, trial_timeout=250)
    trial = finished_trial(sweep.run(watch=finishing_at("ended", status="pruned")))
    assert trial.seconds == pytest.approx(sweep.trials[0].seconds)


SCHEDULERS = {
    "asha": ASHA,
    "median": {"name": "median", "max_t": 24},
    "hyperband": HYPERBAND,
    "bohb": {"_target_": "ray.tune.schedulers.HyperBandForBOHB", "max_t": 24},
    "freeze_thaw": {"name": "freeze_thaw", "max_t": 24},
}


@pytest.mark.parametrize("sampler", ["random", "tpe"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_later_launch_finishes_it_and_runs_nothing_else(tmp_path, scheduler, sampler):
    sweep = Searching(tmp_path, scheduler=SCHEDULERS[scheduler], sampler=sampler, n_trials=14).run()
    number = sweep.having("pruned")[-1].number
    sweep.events.clear()
    finished_trial(sweep.run(finish=[number]))
    assert {event.trial for event in sweep.found("started")} == {number}
