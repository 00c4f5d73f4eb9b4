"""What `scheduler=freeze_thaw` decides, through the real loop in simulated time."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hetero.record.events import Finished
from hetero.record.ranking import by_search
from hetero.views.warnings import result_warnings
from tests.engine.searching import Bowl
from tests.engine.searching import freeze_thaw as sweep


@pytest.mark.parametrize("cards", [(1,), (4,)])
def test_it_finds_the_best_point_in_a_part_of_the_steps_and_says_why(tmp_path, cards):
    done = sweep(tmp_path, cards=cards, n_trials=40).run()
    assert len(done.trials) == 40 == len(done.having("completed") + done.having("pruned"))
    assert done.best.params["x"] == pytest.approx(0.7, abs=0.05) and done.best.steps == 24
    assert len(done.found("reported")) == sum(t.steps for t in done.trials) < 0.45 * 40 * 24
    assert done.found("judged", verdict="recall") and done.found("refitted")
    dropped = {event.trial for event in done.found("judged", verdict="drop") if event.reason}
    assert dropped == {trial.number for trial in done.having("pruned")}
    assert len(done.found("judged", verdict="pause")) == len(done.found("stopped", why="paused"))


def test_it_maximizes(tmp_path):
    class Hill(Bowl):
        def loss(self, point, step):
            return -super().loss(point, step)

    done = sweep(tmp_path, Hill(), direction="maximize", n_trials=40).run()
    assert by_search(done.state)[0].winners[0][0].params["x"] == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("n_trials", [1, 2, 5])
def test_a_search_too_small_for_a_model_still_has_a_completed_winner(tmp_path, n_trials):
    assert sweep(tmp_path, n_trials=n_trials).run().best.steps == 24


def test_no_pruned_trial_has_a_better_value_than_the_winner(tmp_path):
    class Overfits(Bowl):
        def loss(self, point, step):
            return abs(point["x"] - 0.7) + 0.05 * abs(step - 2 - 10 * point["x"])

    done = sweep(tmp_path, Overfits(), score="best").run()
    assert done.best.values == min(trial.values for trial in done.trials)


def test_it_proposes_only_points_of_the_space_with_its_conditions_and_learns_the_names(tmp_path):
    class Named(Bowl):
        def loss(self, point, step):
            return super().loss(point, step) + (point["opt"] != "sgd")

    params = {"x": "tag(log,interval(0.01,1))", "opt": "adam,sgd,lion", "n": "int(interval(1,9))"}
    params["m"] = {"sweep": "0.5,0.9", "when": {"opt": "sgd"}}
    odd = SimpleNamespace(
        names={"n"},
        allows=lambda point: point["n"] % 2,
        rules_out=lambda params: params.get("n", 1) % 2 == 0,
    )
    done = sweep(tmp_path, Named(), params=params, where=odd, n_trials=60).run()
    points = [trial.params for trial in done.trials]
    assert all(0.01 <= p["x"] <= 1 and p["n"] in (1, 3, 5, 7, 9) for p in points)
    assert all(("m" in point) == (point["opt"] == "sgd") for point in points)
    assert sum(point["opt"] == "sgd" for point in points[20:]) > 20


def test_in_a_finite_space_each_point_comes_once_and_the_enqueued_one_first(tmp_path):
    done = sweep(tmp_path, params={"x": "range(0,1,0.05)"}, n_trials=20, enqueue=[{"x": 0.9}]).run()
    points = [trial.params["x"] for trial in done.trials]
    assert points[0] == 0.9 and len(set(points)) == 20


def test_with_another_sampler_it_takes_those_points_and_still_pauses(tmp_path):
    done = sweep(tmp_path, params={"x": "range(0,20)"}, sampler="grid", n_trials=20).run()
    assert [trial.params["x"] for trial in done.trials] == list(range(20))
    assert done.found("judged", verdict="pause") and done.best.params["x"] in (0, 1)


def test_tpe_learns_from_trials_that_are_only_paused(tmp_path):
    class Plain(Bowl):
        def loss(self, point, step):
            return abs(point["x"] - 0.7) + 1 / step

    done = sweep(tmp_path, Plain(), {"max_paused": 100}, sampler="tpe", n_trials=50).run()
    assert sum(abs(trial.params["x"] - 0.7) < 0.15 for trial in done.trials[25:]) > 12


@pytest.mark.parametrize("how", ["diverges", "raises"])
def test_it_keeps_away_from_where_trials_go_wrong(tmp_path, how):
    class Cliff(Bowl):
        def loss(self, point, step):
            return math.nan if point["x"] > 0.5 else 1 / step - point["x"]

        def error(self, trial, step, placement):
            x = done.launch.recorder.state.trials[trial].point["x"]
            return "ValueError" if how == "raises" and x > 0.5 else None

    done = sweep(tmp_path, Cliff(), n_trials=80)
    assert sum(trial.params["x"] > 0.6 for trial in done.run().trials[20:]) < 0.25 * 60


@pytest.mark.slow
def test_a_resume_makes_the_decisions_of_a_sweep_that_was_never_killed(tmp_path):
    def course(done):
        verdicts = [(e.trial, e.verdict, e.step) for e in done.found("judged")]
        refits = [(e.observations, e.lengths) for e in done.found("refitted")]
        return [(t.point, t.status, t.values) for t in done.trials], verdicts, refits

    whole = sweep(tmp_path / "whole", cards=(1,), n_trials=14).run()
    after = {kind: whole.events.index(whole.found(kind)[-1]) for kind in ("refitted", "created")}
    lines = {*range(40, len(whole.events) - 1, 23), *after.values(), after["refitted"] + 1}
    for line in sorted(lines):
        killed = sweep(tmp_path / str(line), cards=(1,), n_trials=14).run(kill_at=line).run()
        assert course(killed) == course(whole), f"after line {line}: {whole.events[line - 1]}"


def test_at_most_max_paused_trials_hold_a_checkpoint_while_they_wait(tmp_path):
    holders = []

    def count(done):
        holders.append(len(list(tmp_path.glob("*/checkpoints/trial*"))))

    sweep(tmp_path, options={"max_paused": 4}, keep_checkpoints=0).run(watch=count)
    assert 4 <= max(holders) <= 4 + 2 * 2 and holders[-1] <= 1


def test_without_save_it_stops_trials_and_says_so_once(tmp_path):
    done = sweep(tmp_path, Bowl(saves_every=0), n_trials=40).run()
    [warning] = done.found("warned")
    assert "stops trials for good" in warning.text and "passes no save" in warning.text
    assert not done.found("stopped") and len(done.found("judged", verdict="drop")) > 20
    assert done.best.params["x"] == pytest.approx(0.7, abs=0.15)


def test_a_task_that_saves_now_and_then_is_paused_only_there(tmp_path):
    done = sweep(tmp_path, Bowl(saves_every=3)).run()
    pauses = done.found("judged", verdict="pause")
    assert pauses and all(event.step % 3 == 0 for event in pauses) and not done.found("warned")


def test_a_pause_at_a_report_without_the_metric_loses_no_step(tmp_path):
    class Sparse(Bowl):
        def metrics(self, trial, point, step):
            return {} if step % 5 else super().metrics(trial, point, step)

    done = sweep(tmp_path, Sparse(saves_every=3), n_trials=10).run()
    assert any(event.step % 5 for event in done.found("judged", verdict="pause"))
    assert len(done.found("reported")) == sum(trial.steps for trial in done.trials)


def test_the_summary_says_how_to_get_the_repeats_that_the_time_budget_has_cut(tmp_path):
    done = sweep(tmp_path, n_trials=500, time_budget=400, repeats=2, repeat_top=1).run()
    done.state.apply(Finished(outcome="out_of_time"))
    done.state.launch = replace(done.state.launch, repeat_top=1)
    assert any(f"n_trials={len(done.trials)} " in text for text in result_warnings(done.state))


@pytest.mark.parametrize(
    ("seconds", "searches"), [(400, 1), (900, 1), (300, 2), (300, 3), (400, 3)]
)
def test_within_a_time_budget_each_search_completes_a_winner(tmp_path, seconds, searches):
    params = {"x": "interval(0,1)", "data": f"range(0,{searches})"}
    keys = {"n_trials": 500, "time_budget": seconds * searches, "for_each": ["data"]}
    done = sweep(tmp_path, params=params, **keys).run()
    assert done.launch.shutdown.reason == "out_of_time"
    assert 0.5 * seconds * searches < done.seconds <= seconds * searches + 11
    assert all(one.winners[0][0].status == "completed" for one in by_search(done.state))
    assert not any(trial.paused for trial in done.trials) and len(done.having(None)) <= 2
    assert len(done.run().trials) > len(done.found("launched")) * searches


def test_each_resume_under_a_short_time_budget_advances_until_the_search_ends(tmp_path):
    """A whole trial takes 240 s."""
    done, steps = sweep(tmp_path, cards=(1,), n_trials=8, time_budget=260), [0]
    while len(done.run().trials) < 8 or done.having(None):
        steps.append(len(done.found("reported")))
        assert steps[-1] > steps[-2]
    assert len(steps) > 3 and done.best.steps == 24


@pytest.mark.parametrize("saves_every", [0, 1])
def test_the_summary_says_when_no_resume_can_advance(tmp_path, saves_every):
    def warns(done):
        done.run().state.apply(Finished(outcome="out_of_time"))
        return any("budget is too short for trial 0" in t for t in result_warnings(done.state))

    done = sweep(tmp_path, Bowl(saves_every=saves_every), cards=(1,), time_budget=100)
    assert [warns(done), warns(done)] == [False, not saves_every]


def test_without_max_t_a_trial_is_as_long_as_its_total(tmp_path):
    def course(done):
        return [(trial.point, trial.status, trial.steps) for trial in done.run().trials]

    task = Bowl()
    task.gives_total = True
    told = sweep(tmp_path / "total", task, {"max_t": None}, n_trials=12)
    assert course(told) == course(sweep(tmp_path / "max_t", task, n_trials=12))
    assert told.having("pruned") and not told.found("warned")


def test_with_neither_it_learns_the_length_from_the_first_completed_trial_and_says_so(tmp_path):
    done = sweep(tmp_path, options={"max_t": None}).run()
    [warning] = done.found("warned")
    assert "Pass total=" in warning.text and done.having("pruned")
    assert done.events.index(done.found("judged")[0]) > done.events.index(done.found("ended")[0])


def test_a_slow_start_doesnt_keep_runs_with_budgets_from_using_the_time_budget(tmp_path):
    """The six runs of a whole trial take 1,150 s, but the first takes 110 s for its one step."""
    task = Bowl(reports=False)
    task.start_seconds = 100
    keys = {"metric": None, "n_trials": 500, "time_budget": 3000}
    done = sweep(tmp_path, task, {"budget_key": "epochs"}, **keys).run()
    assert len(done.trials) >= 5 and done.best.budget == 24 and 2000 < done.seconds <= 3000


def test_repeat_top_gets_that_many_completed_points_and_no_repeat_is_paused(tmp_path):
    done = sweep(tmp_path, repeats=2, repeat_top=3).run()
    repeats = [trial for trial in done.trials if trial.repeat_of is not None]
    assert [(trial.status, trial.attempts) for trial in repeats] == [("completed", 1)] * 6
    assert {done.state.trials[trial.repeat_of].status for trial in repeats} == {"completed"}


def test_the_winner_ends_on_the_fast_card_although_most_cards_are_slow(tmp_path):
    done = sweep(tmp_path, cards=(1, 3), n_trials=60).run()
    assert done.best.group == "A" and any("promising" in e.reason for e in done.found("moving"))
