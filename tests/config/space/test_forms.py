"""Spaces as people write them: for_each, where, together, a range for each method, warm starts."""

import time

import pytest
import yaml

from hetero.errors import UsageError
from hetero.record.events import Created
from hetero.record.state import SweepState
from hetero.search.interface import QueueState
from hetero.search.tune_search import TuneSearch
from tests.views.journals import Journal

SAMPLERS = ["random", "tpe"]


def study_of(app, *arguments, **sweeper):
    config = yaml.safe_load((app.conf / "config.yaml").read_text())
    config["hydra"]["sweeper"].update(sweeper)
    app.write({"config.yaml": yaml.safe_dump(config, sort_keys=False)})
    return app.study(*arguments)


def drawn(study, index=0):
    """The params of all points of that search."""
    search, state = TuneSearch.of(study.settings, study.searches[index]), SweepState()
    while new := search.suggest(len(state.trials), QueueState(is_empty=True)):
        created = Created(trial=new.number, **vars(new.choice), folder="", seed=0)
        state.apply(created)
        search.on_event(created, state)
    return [trial.params for trial in state.trials.values()]


def test_each_combination_is_a_search_with_the_whole_budget(app):
    study = study_of(
        app,
        "model=small,large",
        "depth=1,2",
        "lr=interval(0,1)",
        for_each=["depth", "model"],
        n_trials=3,
    )
    assert [tuple(search.given.values()) for search in study.searches] == [
        ("small", 1),
        ("small", 2),
        ("large", 1),
        ("large", 2),
    ]
    assert study.n_trials == 12
    assert {(point["model"], point["depth"]) for point in drawn(study, 2)} == {("large", 1)}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("for_each", [[], ["model"]])
def test_each_method_has_its_own_range(app, sampler, for_each):
    ranges = [
        {"sweep": "10,20", "when": {"model": "small"}},
        {"sweep": "tag(log,interval(1e-4,1e-2))", "when": {"model": "large"}},
    ]
    params = {"model": "small,large", "lr": ranges}
    study = study_of(app, params=params, sampler=sampler, for_each=for_each, n_trials=24)
    points = [point for index in range(len(study.searches)) for point in drawn(study, index)]
    assert {point["lr"] for point in points if point["model"] == "small"} == {10, 20}
    large = [point["lr"] for point in points if point["model"] == "large"]
    assert len(set(large)) > 3 and all(1e-4 <= rate <= 1e-2 for rate in large)


def test_keys_that_change_together_are_one_dimension(app):
    sizes = [{"model.width": 64, "depth": 2}, {"model.width": 256, "depth": 6}]
    study = study_of(app, "lr=1,2", params={"size": {"together": sizes}})
    points = drawn(study)
    assert sorted((p["model.width"], p["depth"], p["lr"]) for p in points) == [
        (64, 2, 1),
        (64, 2, 2),
        (256, 6, 1),
        (256, 6, 2),
    ]
    config = study.compose(study.space.example({}))
    assert (config.model.width, config.depth, "size" in config) == (64, 2, False)


def test_a_grid_has_only_the_points_that_meet_where(app):
    study = study_of(app, "model=small,large", "depth=3,4,16", where=["model.width % depth == 0"])
    points = [(point["model"], point["depth"]) for point in drawn(study)]
    assert points == [("small", 4), ("large", 4), ("large", 16)] and study.n_trials == 3


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_points_that_fail_where_are_not_counted(app, sampler):
    keys = {"sampler": sampler, "n_trials": 12, "where": ["twice * depth < 0.5", "name == 'plain'"]}
    points = drawn(study_of(app, "lr=interval(0,1)", "depth=1,2", **keys))
    assert len(points) == 12 and all(point["lr"] * point["depth"] < 0.5 for point in points)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("lr > 2", "No point was found"),
        ("__import__('os').system('true')", "calls __import__"),
        ("name.upper() == 'A'", "calls name.upper"),
        ("(lr).__class__ == 1", "can only compute"),
        ("[x for x in layers] == 1", "is not an expression"),
        ("9 ** 9 ** 9 > lr", "can't be computed"),
        ("lr = 1", "To compare, write =="),
        ("dept > 1", "no key 'dept'. Did you mean 'depth'"),
        ("name == plain", "Put text in quotes"),
    ],
)
def test_a_bad_where_is_refused_soon(app, where, words):
    began = time.process_time()
    with pytest.raises(UsageError, match=words):
        study_of(app, "lr=interval(0,1)", where=[where])
    assert time.process_time() - began < 20


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"for_each": ["modle"]}, "'modle', which is not swept.*Did you mean 'model'"),
        ({"for_each": ["lr"]}, "lr, which is an interval"),
        ({"enqueue": [{"depth": 2}]}, "'depth', which is not swept"),
        ({"enqueue": [{"lr": 2}]}, "lr=2, which is outside"),
        ({"enqueue": [{"lr": 0.9}], "where": ["lr < 0.5"]}, "meets each when and where"),
        ({"warm_start": ["nowhere"]}, "warm_start: nowhere is not a sweep's folder"),
    ],
)
def test_keys_and_points_that_the_space_lacks_are_refused(app, keys, words):
    with pytest.raises(UsageError, match=words):
        study_of(app, "lr=interval(0,1)", "model=small,large", **keys)


@pytest.mark.parametrize("sampler", [*SAMPLERS, "grid"])
def test_the_sampler_fills_in_what_an_enqueued_point_leaves_out(app, sampler):
    keys = {"sampler": sampler, "n_trials": 6, "enqueue": [{"lr": 3}, {"lr": 2, "depth": 2}]}
    points = drawn(study_of(app, "lr=1,2,3", "depth=1,2", **keys))
    assert (points[0]["lr"], points[1], len(points)) == (3, {"lr": 2, "depth": 2}, 6)
    assert sampler != "grid" or len(set(map(repr, points))) == 6


def test_each_search_begins_with_the_best_points_of_its_kind_in_an_earlier_sweep(app, tmp_path):
    journal = Journal(tmp_path / "old").launch(["model", "lr", "gone"])
    for model, lr, loss in (
        ("small", 0.1, 2),
        ("small", 0.2, 1),
        ("large", 0.3, 5),
        ("large", 7, 4),
    ):
        journal.run({"model": model, "lr": lr, "gone": 1}, loss)
    keys = {"for_each": ["model"], "n_trials": 4, "warm_start": [str(journal.finish())]}
    study = study_of(app, "lr=interval(0,1)", "model=small,large", **keys)
    small, large = ([point["lr"] for point in drawn(study, index)] for index in (0, 1))
    assert (small[:2], large[0], len(small), len(large)) == ([0.2, 0.1], 0.3, 4, 4)
