"""What people write in `params`, and which of the sweeper's keys the space is read from."""

import pytest
import yaml

from hetero.config.space.dimensions import has, params_of
from hetero.config.space.study import read_study
from hetero.config.space.warm_start import BestPoint, WarmStart
from hetero.errors import UsageError


def sweeper(keys):
    return "# @package _global_\nhydra:\n  sweeper: {" + keys + "}"


def study_with(app, keys, *arguments):
    app.write({"study/a.yaml": sweeper(keys)})
    return app.study("+study=a", *arguments)


def points(study):
    """As text, in which 1, 1.0 and True differ."""
    return [" ".join(map(str, params_of(study.space, p).values())) for p in study.space.grid()]


def as_released(app, *arguments):
    composer = app.launch(*arguments)
    return read_study(app.master, list(arguments), composer, before_format_3=True)


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ("lr: [true, false]", "lr: true,false"),
        ("model: [small, large]", "model: small,large"),
        ("+seed: [1, 2]", "+seed: 1,2"),
        ("layers: [[8], [8, 8]]", "layers: '[8],[8,8]'"),
        ("lr: {sweep: [1, 2]}", "sweep: 1,2"),
        ("optimizer: sgd, optimizer.momentum: [0, 0.9]", "optimizer.momentum: 0,0.9"),
        ("model: {width: {values: [8, 16]}}", "model.width: 8,16"),
        ("name: {value: adam}", "name: adam"),
        ("depth: {min: 1, max: 4}", "depth: int(interval(1,4))"),
        ("lr: {distribution: uniform, min: 0, max: 1}", "lr: interval(0,1)"),
        (
            "lr: {distribution: log_uniform_values, min: 1e-4, max: 0.1}",
            "lr: tag(log,interval(0.0001,0.1))",
        ),
    ],
)
def test_another_tools_spelling_is_refused_with_the_right_one(app, entry, line):
    with pytest.raises(UsageError) as refusal:
        study_with(app, f"params: {{{entry}}}")
    assert f"  {line}" in str(refusal.value).splitlines()
    assert isinstance(next(iter(yaml.safe_load(line).values())), str)


def test_a_list_for_a_list_and_keys_named_min_and_max_are_taken_as_they_are(app):
    app.write({"clip/a.yaml": "min: 0\nmax: 1"})
    params = "params: {layers: [4, 4], clip: {min: 2, max: 3}, lr: '[1,2]', depth: [1, 2]}"
    config = study_with(app, params, "+clip=a", "depth=5").compose({})
    assert (config.layers, config.clip.max, config.lr, config.depth) == ([4, 4], 3, [1, 2], 5)


def test_a_released_sweep_keeps_its_list_as_one_value(app):
    app.write({"study/a.yaml": sweeper("params: {lr: [1, 2]}")})
    assert as_released(app, "+study=a").compose({}).lr == [1, 2]


def test_what_all_options_of_a_swept_group_set_shapes_the_space(app):
    keys = sweeper("params: {lr: '1,2,3'}, where: [lr != 2]")
    app.write({"study/a.yaml": keys, "study/b.yaml": keys})
    assert points(app.study("+study=a,b")) == ["1 a", "1 b", "3 a", "3 b"]
    assert points(as_released(app, "+study=a,b")) == ["a", "b"]


def test_an_entry_that_follows_a_swept_key_needs_its_interpolation_escaped(app):
    with pytest.raises(UsageError, match="escape the interpolation"):
        study_with(app, "params: {spare: '${lr}'}", "lr=1,2")


def test_an_escaped_interpolation_follows_the_swept_key(app):
    study = study_with(app, r"params: {spare: '\${lr}'}", "lr=1,2")
    assert [study.compose(point).spare for point in study.space.grid()] == [1, 2]


def test_a_condition_on_a_key_that_follows_a_swept_one_is_refused(app):
    with pytest.raises(UsageError, match="on twice, which changes with the sweep of lr"):
        study_with(app, "params: {depth: {sweep: '1,2', when: {twice: 2}}}", "lr=1,2")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", ["1", "1.0", "True", "2.0"]),
        ("where: [lr != 1]", ["1.0", "True", "2.0"]),
        ("where: ['lr in [1.0, 2]']", ["1.0", "2.0"]),
        ("where: [lr == true]", ["True"]),
        ("where: [lr * 2 == 2]", ["1", "1.0", "True"]),
        ("params: {depth: {sweep: '7', when: {lr: [1.0, 2]}}}", ["1", "7 1.0", "True", "7 2.0"]),
    ],
)
def test_conditions_keep_one_and_its_twins_apart(app, keys, expected):
    assert points(study_with(app, keys, "lr=1,1.0,true,2.0")) == expected


def test_an_enqueued_or_warm_point_is_the_twin_that_it_names(app):
    app.write({"study/a.yaml": sweeper("enqueue: [{lr: 1.0}], warm_start: [earlier]")})
    composer = app.launch("+study=a")
    study = read_study(
        app.master,
        ["+study=a", "lr=1,1.0,true"],
        composer,
        warm=WarmStart([BestPoint({"lr": True})]),
    )
    [search] = study.searches
    rows = [params_of(study.space, point) for point in study.space.grid()]
    met = [[has(row, wanted) for row in rows] for wanted in (*search.enqueued, *search.warm)]
    assert met == [[False, True, False], [False, False, True]]
