"""Several searches in one queue, and points that are known to be good, in simulated time."""

from collections import Counter

import pytest

from hetero.config.cluster import Group, Request
from hetero.engine.options import LoopOptions
from hetero.record.ranking import by_search
from hetero.record.state import read_state
from hetero.search.building import build_search
from simulation.launch import AtOnce, SimulatedJobs, SimulatedLaunch
from simulation.scenario import machine
from simulation.study import SimulatedStudy, plan
from simulation.world import EPOCH, World
from tests.engine.rig import Descent
from tests.engine.searching import Bowl, Searching


class Unequal(Descent):
    """The model b has the higher loss, whatever its x."""

    def metrics(self, trial, point, step):
        return {"loss": float(point["x"]) + 1 / step + 10 * (point["model"] == "b")}


def run(folder, models="a,b", cards=3, change="", budget=None, **keys):
    keys = {"metric": "loss", "sampler": "random", "for_each": ["model"], **keys}
    planned = plan(SimulatedStudy(keys, "interval(0.1,1)", models), read_state(folder), change)
    settings = planned.study.settings
    launch = SimulatedLaunch(
        World([machine("m", "A", cards)], Unequal(9)),
        [Group("A", gpu=1)],
        [build_search(settings, search, AtOnce()) for search in planned.searches],
        SimulatedJobs(folder, lambda trial: Request()),
        LoopOptions((Request(),), settings),
        time_budget=budget,
    )
    events = []
    launch.recorder.observers.append(events.append)
    launch.open(planned.rerun, **planned.launched()).run()
    launch.recorder.close()
    return launch.recorder.state, events


def points(state, model):
    return [t.params["x"] for t in state.trials.values() if t.params["model"] == model]


@pytest.mark.parametrize("sampler", ["random", "tpe"])
@pytest.mark.parametrize("scheduler", ["fifo", "asha", "median", "hyperband", "pbt"])
def test_the_harder_search_has_its_own_budget_and_winner(tmp_path, sampler, scheduler):
    pruning = {"name": scheduler} | ({} if scheduler == "fifo" else {"max_t": 9})
    state, events = run(tmp_path, sampler=sampler, scheduler=pruning, n_trials=9)
    for ranking, model in zip(by_search(state), "ab", strict=True):
        assert [trial.params["model"] for trial in ranking.trials] == [model] * 9
        assert ranking.winners[0][0].status == "completed"
    for clone in (event for event in events if event.kind == "cloned"):
        assert state.trials[clone.donor].search == state.trials[clone.trial].search


def test_an_interrupted_sweep_has_got_equally_far_in_each_search(tmp_path):
    state, _ = run(tmp_path, "a,b,c,d", n_trials=20, budget=100)
    ended = Counter(trial.search for trial in state.trials.values() if trial.status)
    assert len(ended) == 4 and max(ended.values()) - min(ended.values()) <= 1 < min(ended.values())


def test_no_card_idles_while_a_search_waits_to_choose_its_repeats(tmp_path):
    _, events = run(tmp_path, "a,b,c", cards=4, n_trials=4, repeats=4, repeat_top=1)
    assert events[-1].time - EPOCH == pytest.approx(3 * 8 * 9 / 4, rel=0.2)


def test_a_searchs_repeats_start_before_a_longer_search_has_ended(tmp_path):
    run(tmp_path, n_trials=6, repeats=2, repeat_top=1, cards=1, budget=9 * 11.5)
    state, events = run(tmp_path, n_trials=6, repeats=2, repeat_top=1, change="extend models")
    created = [event for event in events if event.kind == "created"]
    first_repeat = next(event.trial for event in created if event.repeat_of is not None)
    assert any(t.number > first_repeat and t.repeat_of is None for t in state.trials.values())


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_enqueued_points_run_first_in_the_searches_that_have_them(tmp_path, sampler):
    enqueue = [{"x": 0.5}, {"x": 0.25, "model": "b"}]
    state, _ = run(tmp_path, sampler=sampler, n_trials=4, enqueue=enqueue, budget=5)
    state, _ = run(tmp_path, sampler=sampler, n_trials=4, enqueue=enqueue)
    a, b = points(state, "a"), points(state, "b")
    assert (a[0], b[:2], len(set(a)), len(set(b))) == (0.5, [0.5, 0.25], 4, 4) and 0.25 not in a


def test_a_search_that_is_added_later_draws_what_it_would_have_drawn_at_first(tmp_path):
    (tmp_path / "grown").mkdir(), (tmp_path / "whole").mkdir()
    run(tmp_path / "grown", n_trials=3)
    grown, events = run(tmp_path / "grown", n_trials=3, change="extend models")
    whole, _ = run(tmp_path / "whole", "c,a,b", n_trials=3)
    assert all(points(grown, model) == points(whole, model) for model in "abc")
    assert [event.search for event in events if event.kind == "created"] == [2] * 3


def test_searches_that_have_ended_take_no_share_of_the_time(tmp_path):
    keys = {"scheduler": {"name": "freeze_thaw", "max_t": 9}, "n_trials": 4, "cards": 1}
    run(tmp_path, "a,b,c,d,e,f", **keys)
    run(tmp_path, "a,b,c,d,e,f,g", budget=100, **keys)
    state = read_state(tmp_path)
    assert len(points(state, "g")) == 4 and all(trial.status for trial in state.trials.values())


@pytest.mark.parametrize("scheduler", ["asha", "hyperband", "pbt", "freeze_thaw"])
def test_a_point_that_is_enqueued_after_the_last_draw_runs_too(tmp_path, scheduler):
    keys = {"scheduler": {"name": scheduler, "max_t": 9}, "n_trials": 4}
    run(tmp_path, **keys)
    state, events = run(tmp_path, enqueue=[{"model": "b", "x": 0.99}], **keys)
    assert [event.params for event in events if event.kind == "created"] == [
        {"x": 0.99, "model": "b"}
    ]
    assert state.trials[8].steps == 9 or scheduler != "freeze_thaw"


@pytest.mark.parametrize("scheduler", ["fifo", "asha", "freeze_thaw"])
def test_a_search_with_nothing_to_tune_runs_its_point_once_before_its_repeats(tmp_path, scheduler):
    params = {"kind": "baseline,tuned", "x": {"sweep": "interval(0,1)", "when": {"kind": "tuned"}}}

    class Baseline(Bowl):
        def loss(self, point, step):
            return super().loss({"x": 0, **point}, step)

    keys = {"for_each": ["kind"], "n_trials": 6, "repeats": 3, "repeat_top": 1}
    sweep = Searching(tmp_path, Baseline(4), params, scheduler=scheduler, **keys)
    sweep.run()
    created = [event for event in sweep.events if event.kind == "created"]
    assert [event.seed for event in created if event.search == 0] == [0, 1, 2, 3]
    assert len(created) == 4 + 6 + 3
