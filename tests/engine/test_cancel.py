"""Cancelling a trial, in simulated time. The seeded sweeps add every other phase, and faults."""

import pytest

from hetero.record.manifest import FORMAT, read_manifest, write_manifest
from hetero.record.ranking import by_search
from hetero.record.requests import StopRequest
from hetero.views.terminal.summary import summary
from simulation.world import EPOCH
from tests.engine.rig import Descent, Sweep
from tests.engine.searching import Killed, Searching

SCHEDULERS = {
    "asha": {"name": "asha", "max_t": 24},
    "median": {"name": "median", "max_t": 24},
    "pbt": {"name": "pbt", "max_t": 24, "perturbation_interval": 4},
    "freeze_thaw": {"name": "freeze_thaw", "max_t": 24},
    "hyperband": {"_target_": "ray.tune.schedulers.HyperBandScheduler", "max_t": 24},
}


def cancel(launch, trial):
    launch.shutdown.cancels.append(StopRequest(trial, "ada@lab"))
    launch.backend.wake()


def cancelling_at(kind, **fields):
    """Cancels the trial of the first such event."""

    def watch(sweep):
        if sweep.found(kind, **fields) == sweep.events[-1:]:
            cancel(sweep.launch, sweep.events[-1].trial)

    return watch


def winner(sweep):
    return by_search(sweep.state)[0].winners[0][0]


def test_a_running_trial_gives_its_place_to_the_next_and_a_queued_one_never_starts(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 3, cards=(1,))
    sweep.world.after(5, lambda: [cancel(sweep.launch, trial) for trial in (1, 0)])
    assert sweep.run().statuses == ["cancelled", "cancelled", "completed"]
    assert [event.trial for event in sweep.found("started")] == [0, 2]
    assert sweep.world.time - EPOCH < 30


def test_a_trial_on_a_frozen_node_is_cancelled_too(tmp_path):
    sweep = Sweep(tmp_path, Descent(), 2, cards=(1, 1))
    sweep.world.after(4, lambda: sweep.backend.freeze("m0", 10_000))
    sweep.world.after(5, lambda: cancel(sweep.launch, 0))
    assert sweep.run().statuses == ["cancelled", "completed"] and sweep.world.time - EPOCH < 60


@pytest.mark.parametrize("sampler", ["random", "tpe"])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_search_goes_on_to_its_end_without_the_trial(tmp_path, scheduler, sampler):
    sweep = Searching(tmp_path, sampler=sampler, scheduler=SCHEDULERS[scheduler], n_trials=6)
    sweep.run(watch=cancelling_at("reported", step=1))
    [cancelled] = sweep.having("cancelled")
    assert cancelled.error is None and winner(sweep) is not cancelled
    assert len(sweep.having("completed") + sweep.having("pruned")) == 5


def test_a_paused_trial_is_cancelled_and_never_recalled(tmp_path):
    watch = cancelling_at("stopped", why="paused")
    sweep = Searching(tmp_path, scheduler=SCHEDULERS["freeze_thaw"], n_trials=8).run(watch=watch)
    [cancelled] = sweep.having("cancelled")
    assert cancelled.attempts == 1 and all(trial.status for trial in sweep.trials)


def test_the_best_value_doesnt_win_or_get_repeats_if_its_trial_was_cancelled(tmp_path):
    keys = {"params": {"x": "0.7,0.1"}, "sampler": "grid", "n_trials": 2}
    sweep = Searching(tmp_path, repeats=2, repeat_top=1, **keys)
    sweep.run(watch=cancelling_at("reported", trial=0, step=22))
    assert sweep.trials[0].values < sweep.trials[1].values
    assert winner(sweep).number == 1 and {trial.repeat_of for trial in sweep.trials[2:]} == {1}


def test_a_point_that_wins_without_its_first_seed_is_named_by_another(tmp_path):
    sweep = Searching(tmp_path, n_trials=1, repeats=3)
    sweep.run(watch=cancelling_at("reported", trial=0))
    text = "\n".join(summary(sweep.state, tmp_path))
    assert "Best: trial 1," in text and "2 seeds of 3" in text and "failed" not in text


def test_a_crash_just_after_the_request_doesnt_bring_the_trial_back(tmp_path):
    def watch(sweep):
        cancelling_at("reported", trial=0)(sweep)
        if sweep.found("cancelling"):
            raise Killed

    sweep = Searching(tmp_path, n_trials=3).run(watch=watch)
    assert sweep.trials[0].status is None
    sweep.events.clear()
    assert [trial.status for trial in sweep.run().trials] == ["cancelled", *["completed"] * 2]
    assert not sweep.found("started", trial=0)


def test_a_folder_with_a_cancel_has_todays_format(tmp_path):
    write_manifest(tmp_path, {"command": None, "identity": {}, "code": []})
    Searching(tmp_path, n_trials=2).run(watch=cancelling_at("started"))
    assert read_manifest(tmp_path)["format"] == FORMAT
