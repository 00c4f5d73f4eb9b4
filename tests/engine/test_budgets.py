"""`budget_key`, through the real loop in simulated time."""

import pytest

from hetero.record.results import table
from tests.engine.searching import Bowl, Searching

SCHEDULERS = ["asha", "median", "hyperband", "freeze_thaw"]


def sweep(folder, name, task=None, options=None, **keys):
    scheduler = {"name": name, "max_t": 27, "budget_key": "epochs", **(options or {})}
    keys = {"metric": None, **keys}
    return Searching(folder, task or Bowl(reports=False), scheduler=scheduler, **keys)


def budgets(done, trial):
    return [event.budget for event in done.found("budgeted", trial=trial.number)]


@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_each_value_is_that_of_the_budget_beside_it_and_the_winner_has_max_t(
    tmp_path, name, reports
):
    task = Bowl(reports=reports)
    done = sweep(tmp_path, name, task, metric="loss" if reports else None).run()
    assert {trial.status for trial in done.trials} == {"completed", "pruned"}
    for trial in done.trials:
        assert trial.values == (task.loss(trial.point, trial.budget),)
        assert (trial.budget == 27) == (trial.status == "completed")
        assert trial.overrides[-1] == f"epochs={trial.budget}" and len(trial.overrides) == 2
        assert budgets(done, trial) == sorted(set(budgets(done, trial)))
    assert {event.step for event in done.found("started")} == {0}
    header, *rows = table(done.state)
    assert [row[header.index("budget")] for row in rows] == [t.budget for t in done.trials]


def test_the_budgets_are_the_rungs(tmp_path):
    done = sweep(tmp_path / "a", "asha", options={"grace_period": 2}).run()
    assert budgets(done, done.best) == [2, 6, 18, 27]
    done = sweep(tmp_path / "f", "freeze_thaw", options={"grace_period": 3}).run()
    assert budgets(done, done.best) == [3, 6, 12, 24, 27]


def test_a_repeat_runs_once_with_max_t(tmp_path):
    done = sweep(tmp_path, "asha", repeats=2, repeat_top=1).run()
    assert [budgets(done, t) for t in done.trials if t.repeat_of is not None] == [[27], [27]]


def test_a_run_that_returns_just_past_the_timeout_is_not_promoted(tmp_path):
    [trial] = sweep(tmp_path, "asha", n_trials=1, trial_timeout=41).run().trials
    assert (trial.status, trial.budget, trial.attempts) == ("timed_out", 3, 2) and trial.values


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULERS)
def test_no_kill_lets_a_trial_complete_with_a_small_budget_or_repeat_one(tmp_path, name):
    for line in range(3, 40, 3):
        done = sweep(tmp_path / str(line), name, n_trials=7).run(kill_at=line).run()
        assert {trial.budget for trial in done.having("completed")} == {27}
        scored = [(event.trial, event.budget) for event in done.found("scored")]
        assert len(scored) == len(set(scored)) and not done.having(None)
