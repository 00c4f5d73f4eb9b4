import math

import pytest

from hetero.errors import UsageError
from hetero.record.journal import JOURNAL
from hetero.record.ranking import by_search
from hetero.record.state import read_state


def numbers(trials):
    return [trial.number for trial, _ in trials]


def test_a_reader_gets_the_drivers_state(sweep):
    sweep.launch()
    sweep.whole_trial("completed", 0.5, params={"lr": 0.1}, metrics={"loss": 0.5})
    sweep.start(sweep.create())
    assert read_state(sweep.folder).trials == sweep.state.trials


def test_steps_past_a_restored_checkpoint_are_superseded(sweep):
    sweep.launch(score="best")
    sweep.start(trial := sweep.create())
    for loss in (3, 2, 1):
        sweep.report(trial, loss=loss)
    sweep.start(trial, step=2)
    assert (trial.steps, trial.attempts, trial.score(sweep.state.objective)) == (2, 2, (2,))


@pytest.mark.parametrize(("score", "expected"), [("last", 2), ("best", 1)])
def test_a_score_passes_over_reports_that_are_no_number(sweep, score, expected):
    sweep.launch(score=score)
    sweep.start(trial := sweep.create())
    for loss in (math.nan, 1, 2, None, "low"):
        sweep.report(trial, loss=loss)
    assert trial.score(sweep.state.objective) == (expected,)


def test_time_between_launches_is_not_running_time(sweep):
    sweep.launch()
    sweep.start(trial := sweep.create(), time=10)
    sweep.append("reported", trial=0, step=1, metrics={}, time=13)
    sweep.launch()
    sweep.start(trial, time=100)
    sweep.append("ended", trial=0, status="completed", time=102)
    assert trial.seconds == 5


@pytest.mark.parametrize(("direction", "order"), [("minimize", [1, 0, 2]), ("maximize", [0, 2, 1])])
def test_ranking_follows_the_direction_and_ties_go_to_the_earlier(sweep, direction, order):
    sweep.launch(directions=[direction])
    for value in (1.0, 0.0, 1.0):
        sweep.whole_trial("completed", value)
    assert numbers(by_search(sweep.state)[0].ranked) == order


def test_only_a_completed_trial_wins_while_there_is_one(sweep):
    sweep.launch()
    for status, value in [("failed", 0), ("diverged", -math.inf), ("timed_out", 0), ("pruned", 1)]:
        sweep.whole_trial(status, value)
    assert numbers(by_search(sweep.state)[0].winners) == [3]
    sweep.whole_trial("completed", 9)
    assert numbers(by_search(sweep.state)[0].winners) == [4]


def test_several_objectives_give_the_pareto_front(sweep):
    sweep.launch(["loss", "speed"], ["minimize", "maximize"])
    for values in [(2, 1), (1, 1), (3, 5), (3, 4), (1, 1)]:
        sweep.whole_trial("completed", *values)
    assert numbers(by_search(sweep.state)[0].winners) == [1, 4, 2]


def test_a_clone_inherits_its_donors_schedule(sweep):
    sweep.launch()
    sweep.create({"lr": 1})
    clone = sweep.create({"lr": 9})
    sweep.append("cloned", trial=1, donor=0, step=4, params={"lr": 2}, point={}, overrides=[])
    assert [(s["step"], s["params"]["lr"]) for s in clone.schedule] == [(0, 1), (4, 2)]


@pytest.mark.parametrize("fields", ['"trial": 7, "metrics": {}', '"trial": 0, "metrics": []'])
def test_an_event_that_does_not_fit_is_named(sweep, fields):
    sweep.launch()
    sweep.create()
    with (sweep.folder / JOURNAL).open("a") as file:
        file.write(f'{{"event": "reported", "step": 1, {fields}}}\n')
    with pytest.raises(UsageError, match="line 3: its 'reported' event"):
        read_state(sweep.folder)
