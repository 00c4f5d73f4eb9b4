"""What each search is told: the config's own values, and what earlier sweeps have found."""

import json
from dataclasses import replace

import pytest

from hetero.config.space.composing import Composer
from hetero.config.space.dimensions import has
from hetero.config.space.priors import MOST_STEPS, MOST_TRIALS, EarlierSweep
from hetero.config.space.searches import with_first
from hetero.config.space.warm_start import MOST_SOURCES
from hetero.errors import UsageError
from hetero.launch import priors
from hetero.record.events import Launched
from hetero.record.files import WARM_START
from hetero.record.journal import read_events
from hetero.record.state import SweepState
from hetero.secrets import Secrets, activate
from tests.config.space.test_forms import study_of
from tests.views.journals import Journal

LOG = "tag(log,interval(1e-4,1))"


def told(app, *arguments, state=None, is_extension=False, **sweeper):
    """The study as a launch has it."""
    keys = {"metric": "loss", "scheduler": "freeze_thaw", "n_trials": 8, **sweeper}
    study = study_of(app, *arguments, **keys)
    if priors.has_priors(None, study.settings):
        study = priors.with_priors(study, state or SweepState(), is_extension)
    return study


def named(study):
    return priors.describe_priors(study, SweepState())


def add(app, text):
    app.write({"config.yaml": (app.conf / "config.yaml").read_text() + text})


@pytest.mark.parametrize(
    ("arguments", "defaults", "first"),
    [
        ([f"lr={LOG}", "depth=1,2,3"], {"lr": 0.1, "depth": 1}, None),
        (["model=large,small", "optimizer@second=sgd,adam"], {"model": "small", "optimizer@second": "adam"}, None),
        (["model=large", "model.width=range(8,99,8)"], {"model.width": 64}, None),
        ([f"quoted={LOG}"], {"quoted": 0.003}, None),
        (["lr=0.5", "twice=interval(0,1)"], {"twice": 0.5}, None),
        (["layers=[2],[1]", "++name=a,plain"], {"layers": [1], "name": "plain"}, None),
        (["+new=1,2", "unset=1,2", "clip=1,2", "rank=0,1", "depth=1,2"], {"depth": 1}, None),
        (["clip=1,null", "name=interval(0,1)", "flag=interval(0,1)"], {"clip": None}, None),
        (["lr=interval(0.2,1)", f"decay={LOG}"], {"lr": 0.1, "decay": 0}, {"lr": 0.2, "decay": 1e-4}),
        (["lr=0.01,0.3", "model.width=range(0,30,10)"], {"lr": 0.1, "model.width": 8}, {"lr": 0.3, "model.width": 10}),
    ],
)  # fmt: skip
def test_the_configs_own_values_are_the_prior_and_run_first(app, arguments, defaults, first):
    add(app, "unset: ???\nclip: null\nrank: ${hetero:rank}\nflag: true\ndecay: 0\nquoted: '3e-3'\n")
    study = told(app, *arguments)
    [search] = study.searches
    assert (search.prior.defaults, search.warm) == (defaults, (first or defaults,))
    assert named(study) == ({"defaults": defaults},)


def test_the_default_is_the_twin_that_the_config_has(app):
    [first] = told(app, "depth=1.0,true,1").searches[0].warm
    assert [has({"depth": twin}, first) for twin in (1.0, True, 1)] == [False, False, True]


def test_each_search_has_the_values_under_its_own_for_each(app):
    arguments = ("model=small,large", "lr=0.2,0.3", "model.width=8,64", "twice=interval(0,1)")
    study = told(app, *arguments, for_each=["model", "lr"])
    found = [tuple(search.prior.defaults.values()) for search in study.searches]
    assert found == [(8, 0.2), (8, 0.3), (64, 0.2), (64, 0.3)]


def test_searches_that_differ_in_plain_values_share_one_composition(app, monkeypatch):
    study = told(app, "spare=range(300)", f"lr={LOG}", for_each=["spare"], prior="defaults")
    calls = []
    compose = Composer.compose
    monkeypatch.setattr(Composer, "compose", lambda *given: calls.append(1) or compose(*given))
    again = priors.with_priors(study, SweepState(), False)
    assert (len(calls), again.searches[299].prior.defaults) == (1, {"lr": 0.1})


def test_a_conditional_key_has_its_value_under_the_option_that_it_is_swept_for(app):
    app.write(
        {"optimizer/adam.yaml": "rate: 1\n", "optimizer/sgd.yaml": "rate: 2\nmomentum: 0.9\n"}
    )
    params = {
        "optimizer": "sgd,adam",
        "optimizer.momentum": {"sweep": "interval(0,1)", "when": {"optimizer": "sgd"}},
        "optimizer.rate": {"sweep": "1,2,3", "when": {"optimizer": "sgd"}},
    }
    [search] = told(app, params=params).searches
    expected = {"optimizer": "adam", "optimizer.momentum": 0.9, "optimizer.rate": 2}
    assert (search.prior.defaults, search.warm) == (expected, ({"optimizer": "adam"},))


def test_under_a_group_without_a_default_only_what_its_options_agree_on_is_a_hint(app):
    text = (app.conf / "config.yaml").read_text().replace("model: small", "model: ???")
    app.write({"config.yaml": text.replace("${model.workers}", "1")})
    arguments = ("model=small,large", "model.width=8,64", "optimizer=sgd,adam", f"lr={LOG}")
    assert told(app, *arguments).searches[0].prior.defaults == {"optimizer": "adam", "lr": 0.1}


def test_of_keys_that_change_together_the_nearest_row_runs_first(app):
    rows = [{"depth": 4, "lr": 0.9}, {"depth": 1, "lr": 0.9}, {"depth": 1, "lr": 0.2}]
    [search] = told(app, params={"size": {"together": rows}}).searches
    assert (search.prior.defaults, search.warm) == ({"depth": 1, "lr": 0.1}, (rows[2],))


@pytest.mark.parametrize(
    "keys", [{"where": "lr > 0.2"}, {"enqueue": [{"lr": 0.1}]}], ids=["where", "enqueue"]
)
def test_a_default_point_that_is_ruled_out_or_enqueued_is_still_a_hint(app, keys):
    [search] = told(app, f"lr={LOG}", **keys).searches
    assert (search.prior.defaults, search.warm) == ({"lr": 0.1}, ())


@pytest.mark.parametrize(
    "keys",
    [
        {"prior": None},
        {"scheduler": "asha"},
        {"sampler": "grid"},
        {"repeats": 2},
        {"n_trials": 1, "enqueue": [{"lr": 0.3}]},
    ],
    ids=str,
)
def test_a_prior_that_could_change_nothing_is_neither_used_nor_named(app, keys):
    study = told(app, "lr=0.3,0.1", **keys)
    assert (study.searches[0].prior.defaults, study.searches[0].warm, named(study)) == ({}, (), ())


def test_a_secret_is_no_hint(app, monkeypatch):
    monkeypatch.setattr("hetero.secrets._active", None)
    activate(Secrets())
    add(app, "api_key: Zq81xLm0Pw77\n")
    study = told(app, "api_key=Zq81xLm0Pw77,Kd02nVb5Rt13", "depth=1,2")
    assert named(study) == ({"defaults": {"depth": 1}},)


def test_a_search_keeps_its_recorded_defaults_and_an_extension_adds_to_them(app):
    state = SweepState()
    searches = [{"for": {"model": "large"}, "n_trials": 8}]
    state.apply(Launched(searches=searches, priors=[{"defaults": {"lr": 0.7}}]))
    arguments = ("model=small,large", f"lr={LOG}", "depth=1,2")
    study = told(app, *arguments, for_each=["model"], state=state, is_extension=True)
    found = [search.prior.defaults for search in study.searches]
    assert found == [{"lr": 0.1, "depth": 1}, {"lr": 0.7, "depth": 1}]


def earlier(folder, runs, **launch):
    journal = Journal(folder).launch(list(runs[0][0]), **launch)
    for params, value in runs:
        journal.run(params, value)
    return str(journal.finish())


def source_of(journal):
    return EarlierSweep(read_events(journal.folder)).source()


def test_the_default_point_comes_beside_the_best_of_an_earlier_sweep(app, tmp_path):
    old = earlier(tmp_path / "old", [({"lr": n / 10}, -n) for n in range(2, 8)])
    study = told(app, f"lr={LOG}", warm_start=old, n_trials=6)
    [search] = study.searches
    assert [point["lr"] for point in search.warm] == [0.1, 0.7, 0.6, 0.5]
    assert [len(source.trials) for source in search.prior.sources] == [6]
    assert named(study) == ({"defaults": {"lr": 0.1}, "warm_start": ["old"]},)
    full = replace(search, n_points=3, warm=search.warm[1:])
    assert with_first(full, {"lr": 0.1}) == full


def test_a_search_learns_from_the_nearest_searches_that_varied_one_of_its_keys(app, tmp_path):
    runs = [({"model": m, "lr": lr}, lr) for m in ("small", "large") for lr in (5, 7)]
    folders = [
        earlier(tmp_path / "both", runs),
        earlier(tmp_path / "any", [({"lr": lr, "gone": 1}, lr) for lr in (0.2, 0.3)]),
        earlier(tmp_path / "other", [({"gone": n}, n) for n in (1, 2)]),
    ]
    keys = {"for_each": ["model"], "warm_start": folders, "prior": "none"}
    study = told(app, "model=small,large", f"lr={LOG}", **keys)
    found = [[s.trials[0].params.get("model") for s in one.prior.sources] for one in study.searches]
    assert found == [["small", None], ["large", None]]
    assert named(study) == ({"warm_start": ["both", "any"]},) * 2


@pytest.mark.parametrize("model", ["small", "large"])
def test_a_key_that_is_fixed_today_picks_among_the_earlier_searches(app, tmp_path, model):
    rates = {"small": [0.2, 0.3], "large": [0.4, 0.5]}
    searches = [{"for": {"model": name}, "n_trials": 2} for name in rates]
    journal = Journal(tmp_path / "old").launch(["model", "lr"], searches=searches)
    for search, name in enumerate(rates):
        for lr in rates[name]:
            journal.run({"model": name, "lr": lr}, lr, search=search)
    keys = {"warm_start": str(journal.finish()), "prior": False}
    [search] = told(app, f"model={model}", f"lr={LOG}", **keys).searches
    assert [point["lr"] for point in search.warm] == rates[model]
    assert [source.trials[0].params["model"] for source in search.prior.sources] == [model]


def test_the_points_after_those_that_repeat_top_took_are_among_the_best_three(app, tmp_path):
    journal = Journal(tmp_path / "old").launch(["lr"], repeats=2, repeat_top=1)
    for lr in (0.2, 0.3, 0.4, 0.5):
        journal.run({"lr": lr}, lr)
    for value in (0.6, 0.7):
        journal.run({"lr": 0.2}, value, repeat_of=0)
    [search] = told(app, f"lr={LOG}", warm_start=str(journal.finish()), prior="none").searches
    assert [point["lr"] for point in search.warm] == [0.2, 0.3, 0.4]


def test_many_earlier_searches_leave_room_for_each_folder(app, tmp_path):
    journal = Journal(tmp_path / "many").launch(["lr"])
    for number in range(4 * MOST_SOURCES):
        journal.run({"lr": 1 / (number + 1)}, number, search=number // 2)
    folders = [str(journal.finish()), earlier(tmp_path / "one", [({"lr": n}, n) for n in (1, 2)])]
    names = [s.name for s in told(app, f"lr={LOG}", warm_start=folders).searches[0].prior.sources]
    assert (len(names), names.count("one")) == (MOST_SOURCES, 1)


def test_under_another_scheduler_only_the_folders_whose_points_run_are_named(app, tmp_path):
    folders = [earlier(tmp_path / n, [({"lr": lr}, 1)]) for n, lr in (("far", 9), ("near", 0.5))]
    study = told(app, f"lr={LOG}", warm_start=folders, scheduler="asha")
    assert (named(study), study.warm.sources) == (({"warm_start": ["near"]},), [])


def test_a_warm_start_isnt_named_where_every_point_runs_to_its_end(app, tmp_path):
    old = earlier(tmp_path / "old", [({"lr": 0.5}, 1)])
    study = told(app, "lr=0.1,0.5", warm_start=old, scheduler="fifo")
    assert (study.searches[0].warm, named(study)) == (({"lr": 0.5},), ())


@pytest.mark.parametrize(("metric", "best"), [("loss", 0.2), ("accuracy", 0.3)])
def test_an_earlier_direction_counts_unless_it_was_for_the_same_metric(app, tmp_path, metric, best):
    runs = [({"lr": 0.2}, 1), ({"lr": 0.3}, 2)]
    old = earlier(tmp_path / "old", runs, metrics=[metric], directions=["maximize"])
    [search] = told(app, f"lr={LOG}", warm_start=old, prior="none").searches
    lowest = min(search.prior.sources[0].trials, key=lambda trial: trial.losses[-1][1])
    assert lowest.params == search.warm[0] == {"lr": best}


def test_a_source_has_the_steps_that_count_of_every_kind_of_trial(tmp_path):
    journal = Journal(tmp_path).launch(["+x"], directions=["maximize"], max_t=4)
    for x, values in enumerate(([1, 9], [2], [3, float("nan")], [], [])):
        trial = journal.create({"+x": x})
        journal.start(trial)
        for value in values:
            journal.report(trial, {"loss": value})
    journal.stop(0, "lost")
    journal.start(0, step=1)
    journal.report(0, {"loss": 5})
    journal.end(0, 5)
    journal.end(2, status="diverged")
    journal.end(3, status="failed")
    found = [(t.params, t.status, t.length, t.losses) for t in source_of(journal).trials]
    assert found == [
        ({"x": 0}, "completed", 4, [(1, -1), (2, -5)]),
        ({"x": 1}, "pruned", 4, [(1, -2)]),
        ({"x": 2}, "diverged", 4, [(1, -3)]),
        ({"x": 3}, "failed", 4, []),
    ]


def test_a_repeated_point_is_one_trial_with_the_mean_of_its_returned_values(tmp_path):
    journal = Journal(tmp_path).launch(["x"], metrics=[], repeats=2)
    for first, value in ((0, 1), (0, 3), (2, 7)):
        journal.run({"x": first}, value, metrics={}, repeat_of=first)
    assert [trial.losses for trial in source_of(journal).trials] == [[(1, 2)], [(1, 7)]]


def test_under_a_budget_key_the_steps_are_the_budgets(tmp_path):
    journal = Journal(tmp_path).launch(["x"], metrics=[], budget_key="epochs")
    for trial, budgets in enumerate(([1, 3, 9], [1])):
        journal.create({"x": trial})
        for budget in budgets:
            journal.note("budgeted", trial=trial, key="epochs", budget=budget)
            journal.start(trial)
            if budget < 9:
                journal.note("scored", trial=trial, budget=budget, values=[10 - budget])
    journal.end(0, 1)
    found = [(trial.length, trial.losses) for trial in source_of(journal).trials]
    assert found == [(9, [(1, 9), (3, 7), (9, 1)]), (9, [(1, 9)])]


def test_a_large_source_keeps_the_best_trials_the_worst_and_each_curves_best(tmp_path):
    journal = Journal(tmp_path).launch(["x"], score="best", max_t=90)
    journal.start(journal.create({"x": -1}))
    for step in range(1, 91):
        journal.report(0, {"loss": -5 if step == 50 else 1 / step})
    journal.end(0, -5)
    for x in range(2 * MOST_TRIALS):
        journal.run({"x": x}, x, status="pruned")
    trials = source_of(journal).trials
    kept = [trial.params["x"] for trial in trials]
    assert (len(kept), kept[:100], kept[-1]) == (MOST_TRIALS, list(range(-1, 99)), 399)
    losses = trials[0].losses
    assert (len(losses), losses[:2], losses[-1]) == (MOST_STEPS, [(1, 1), (2, 0.5)], (90, -5))
    assert all((loss == -5) == (step >= 50) for step, loss in losses)


def test_what_is_kept_reads_back_the_same_and_has_no_secret_of_the_earlier_sweep(app, tmp_path):
    runs = [({"lr": lr, "db.password": "Zq81xLm0Pw77"}, lr) for lr in (0.2, 0.3)]
    old = earlier(tmp_path / "old", runs, arguments=["db.password=Zq81xLm0Pw77"])
    study = told(app, f"lr={LOG}", warm_start=old)
    manifest = json.dumps(priors.keep_priors(tmp_path, study))
    assert priors.kept_warm_start(tmp_path, json.loads(manifest)) == study.warm
    assert "Zq81" not in manifest + (tmp_path / WARM_START).read_text()
    (tmp_path / WARM_START).write_text("{")
    with pytest.raises(UsageError, match=f"{WARM_START} can't be read"):
        priors.kept_warm_start(tmp_path, json.loads(manifest))
