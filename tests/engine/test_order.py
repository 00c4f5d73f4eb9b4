"""Which sweeps draw their last trials early, and start the longest of them first."""

import pytest

from tests.engine.searching import Bowl, Searching

GRID = {"x": "1,2,3", "model": "a,b,heavy"}
POINTS = [{"x": x, "model": model} for x in (1, 2, 3) for model in ("a", "b", "heavy")]


class Models(Bowl):
    """With its start, a trial takes 41 s, or 401 s for the heavy model."""

    def __init__(self, heavy):
        super().__init__(steps=4)
        self._heavy, self._points = heavy, {}

    def on_event(self, sweep):
        if sweep.events[-1].kind == "created":
            self._points[sweep.events[-1].trial] = sweep.events[-1].params

    def seconds(self, trial, step, placement):
        return self._heavy if self._points[trial]["model"] == "heavy" else 10


def run(folder, params=GRID, heavy=100, kills=(), **keys):
    task = Models(heavy)
    sweep = Searching(folder, task, params, **{"sampler": "grid", "n_trials": 9, **keys})
    for line in kills:
        sweep.run(kill_at=line, watch=task.on_event)
    return sweep.run(watch=task.on_event)


def starts(sweep):
    return list(dict.fromkeys(event.trial for event in sweep.found("started")))


def most_waiting(sweep):
    waiting = most = 0
    for event in sweep.events:
        waiting += (event.kind == "created") - (event.kind == "started")
        most = max(most, waiting)
    return most


def test_the_last_heavy_trial_goes_before_lighter_ones_and_the_sweep_ends_sooner(tmp_path):
    sweep = run(tmp_path)
    assert starts(sweep) == [0, 1, 2, 3, 4, 5, 8, 6, 7]
    assert sweep.seconds == pytest.approx(41 + 401 + 401, abs=1)
    assert "; it goes before trial 6, since" in sweep.found("started", trial=8)[0].reason


def test_under_a_time_budget_trials_start_as_they_are_drawn(tmp_path):
    sweep = run(tmp_path, time_budget="1h")
    assert starts(sweep) == list(range(9))
    assert sweep.seconds == pytest.approx(41 + 401 + 41 + 41 + 401, abs=1)


@pytest.mark.parametrize(
    "keys",
    [{"heavy": 10}, {"sampler": "tpe"}, {"n_jobs": 1}, {"time_budget": "1h"}],
    ids=["like trials", "a sampler that learns", "one at a time", "a time budget"],
)
def test_nothing_is_drawn_early_with(tmp_path, keys):
    sweep = run(tmp_path, **keys)
    assert starts(sweep) == list(range(9))
    assert most_waiting(sweep) <= 3  # two that have a card, and the next


@pytest.mark.parametrize("repeats", [1, 2])
def test_enqueued_points_keep_their_order(tmp_path, repeats):
    sweep = run(tmp_path, enqueue=POINTS, repeats=repeats)
    assert starts(sweep) == list(range(9 * repeats))


def test_a_longer_trial_never_goes_before_an_enqueued_point(tmp_path):
    assert starts(run(tmp_path, enqueue=POINTS[:7])) == [0, 1, 2, 3, 4, 5, 6, 8, 7]


def test_only_the_last_trials_change_their_order(tmp_path):
    order = starts(run(tmp_path, {**GRID, "x": "range(1,11)"}, n_trials=30))
    assert order[:20] == list(range(20)) and order.index(29) < order.index(27)


@pytest.mark.parametrize("for_each", [[], ["data"]])
def test_a_seed_gives_each_trial_the_point_that_it_has_when_none_is_drawn_early(tmp_path, for_each):
    params = {"data": "p,q", "x": "interval(1,2)", "model": "a,heavy"}
    keys = {"sampler": "random", "n_trials": 20, "for_each": for_each, "cards": (4,)}
    early = run(tmp_path / "early", params, **keys)
    late = run(tmp_path / "late", params, time_budget="9h", **keys)
    assert starts(early) != starts(late)
    assert [trial.params for trial in early.trials] == [trial.params for trial in late.trials]


def test_searches_keep_their_turns(tmp_path):
    sweep = run(tmp_path, {"data": "p,q", **GRID}, for_each=["data"], cards=(4,))
    order = starts(sweep)
    assert order != sorted(order)
    assert [sweep.trials[number].search for number in order] == [0, 1] * 9


@pytest.mark.parametrize("enqueued, last", [(0, [8, 6, 7]), (7, [6, 8, 7])])
def test_a_resume_keeps_the_trials_that_were_drawn_early(tmp_path, enqueued, last):
    whole = run(tmp_path / "whole", enqueue=POINTS[:enqueued])
    line = whole.events.index(whole.found("created", trial=8)[0]) + 1
    resumed = run(tmp_path / "resumed", enqueue=POINTS[:enqueued], kills=[line])
    assert [trial.params for trial in resumed.having("completed")] == POINTS
    assert starts(resumed) == [0, 1, 2, 3, 4, 5, *last]
