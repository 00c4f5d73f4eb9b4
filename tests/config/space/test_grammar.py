import itertools
import random

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from hetero.config.space.dimensions import Interval, params_of
from hetero.config.space.grammar import read_space
from hetero.errors import UsageError

SPELLINGS = [
    ("1,2.0,true,null,x", [1, 2.0, True, None, "x"]),
    ("1e-3,'1'", [0.001, "1"]),
    ("choice(a,2)", ["a", 2]),
    ("range(1,4)", [1, 2, 3]),
    ("range(4,0,-2)", [4, 2]),
    ("range(0,1,0.5)", [0.0, 0.5]),
    ("float(range(1,3))", [1.0, 2.0]),
    ("int(choice(1.5,2.5))", [1, 2]),
    ("sort(3,1,2)", [1, 2, 3]),
    ("sort(range(1,4),reverse=true)", [3, 2, 1]),
    ("tag(fast,choice(1,2))", [1, 2]),
    ("[1,2],[]", [[1, 2], []]),
    ("{a:1},{a:[x,'y z']}", [{"a": 1}, {"a": ["x", "y z"]}]),
    ("'a,b',\"it's\"", ["a,b", "it's"]),
    ("'café crème',two words", ["café crème", "two words"]),
    ("a\\,b,${lr}", ["a,b", "${lr}"]),
]
MOMENTUM = {
    "momentum": {"sweep": "0.5,0.9", "when": {"optimizer": "sgd"}},
    "optimizer": "adam,sgd",
}


def grid(params=None, arguments=(), **keywords):
    space = read_space(params, arguments, **keywords)
    return [space.overrides(point) for point in space.grid()]


@pytest.mark.parametrize("in_params", [False, True])
@pytest.mark.parametrize(("spelled", "expected"), SPELLINGS)
def test_a_sweep_gives_its_values_with_their_types(spelled, expected, in_params):
    space = read_space({"x": spelled}, []) if in_params else read_space(None, [f"x={spelled}"])
    assert repr([params_of(space, point)["x"] for point in space.grid()]) == repr(expected)


@pytest.mark.parametrize(
    ("spelled", "interval"),
    [
        ("interval(1,5)", Interval(1, 5)),
        ("int(interval(1,5))", Interval(1, 5, integer=True)),
        ("tag(log,interval(1e-4,0.1))", Interval(1e-4, 0.1, log=True)),
        ("tag(log,int(interval(1,64)))", Interval(1, 64, integer=True, log=True)),
    ],
)
def test_an_interval_is_float_unless_wrapped_in_int(spelled, interval):
    space = read_space({"x": spelled}, [])
    assert (space.dimensions[0].values, space.size()) == (interval, None)


def test_a_grid_has_the_overrides_and_order_of_the_basic_sweeper():
    rng, parser = random.Random(0), OverridesParser.create()
    keys = ["a", "+b.c", "++d", "db/engine", "db@backup", "+db@a.b", "scaling_config", "list.0"]
    fixed = ["1", "1e-3", "null", "'a b'", "[1,{a:b}]", "${a}", "''", "inf", "-0.0", "1_000"]
    spellings = [spelled for spelled, _ in SPELLINGS] + fixed
    for _ in range(60):
        lines = [f"{rng.choice(keys)}={rng.choice(spellings)}" for _ in range(rng.randint(0, 4))]
        cut = rng.randint(0, len(lines))
        params = dict(line.split("=", 1) for line in lines[:cut])
        (expected,) = BasicSweeper.split_arguments(parser.parse_overrides(lines), None)
        assert grid(params, lines[cut:]) == expected, lines


def test_shuffle_follows_the_seed_and_leaves_the_global_generator_alone():
    before = random.getstate()
    first, again, other = (grid({"x": "shuffle(range(0,20))"}, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first) == sorted(other)
    assert random.getstate() == before


def test_a_deletion_passes_through_as_it_is():
    assert grid({"~a": None}, ["~b", "~c=1"]) == [["~a", "~b", "~c=1"]]


def test_the_command_line_wins_over_params():
    assert grid({"a": "1,2", "+b": "1,2"}, ["a=3", "++b=4"]) == [["a=3", "++b=4"]]


def test_nested_params_are_dotted_keys():
    assert grid({"optimizer": {"lr": "1,2"}}) == [["optimizer.lr=1"], ["optimizer.lr=2"]]


@pytest.mark.parametrize("value", [None, True, 1e-8, [1, "é b", {"k": None}], ["C:\\new", 'a"b']])
def test_a_yaml_value_in_params_reaches_the_trial_unchanged(value):
    ((line,),) = grid({"x": value})
    assert repr(OverridesParser.create().parse_override(line).value()) == repr(value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x=[1,", "not an override"),
        ("x=range(3,1)", "no values"),
        ("x=range(0,3,0)", "step of 0"),
        ("x=range(0,1,1e-9)", "Use interval"),
        ("x=interval(2,1)", "lower one first"),
        ("x=tag(log,interval(0,1))", "above 0"),
        ("hydra.job.name=a,b", "Hydra's own keys"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused(line, message):
    with pytest.raises(UsageError, match=message) as refusal:
        read_space(None, [line])
    assert line in str(refusal.value)


def test_a_huge_grid_is_counted_and_walked_without_being_listed():
    space = read_space(None, ["a=range(0,1000000)", "b=range(0,1000000)"])
    assert space.size() == 10**12
    assert list(itertools.islice(space.grid(), 2)) == [{"a": 0, "b": 0}, {"a": 0, "b": 1}]


def test_a_conditional_grid_has_no_inactive_key_and_no_duplicate():
    assert grid(MOMENTUM) == [
        ["optimizer=adam"],
        ["momentum=0.5", "optimizer=sgd"],
        ["momentum=0.9", "optimizer=sgd"],
    ]


def test_an_inactive_key_is_not_recorded():
    space = read_space(MOMENTUM, [])
    assert params_of(space, space.build(lambda d: d.values[0])) == {"optimizer": "adam"}


def test_conditions_chain():
    space = read_space(
        {"nesterov": {"sweep": "true,false", "when": {"momentum": 0.9}}, **MOMENTUM}, []
    )
    assert space.size() == len(list(space.grid())) == 4


def test_a_condition_follows_a_value_fixed_on_the_command_line():
    assert grid(MOMENTUM, ["optimizer=adam"]) == [["optimizer=adam"]]
    assert len(grid(MOMENTUM, ["optimizer=sgd"])) == 2


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"sweep": "1,2", "when": {"a": 1}}, "circle: a -> b -> a"),
        ("interval(0,1)", "only name a choice"),
        ({"when": {"c": 1}}, "no values"),
    ],
)
def test_a_condition_that_cannot_be_decided_is_refused(other, message):
    with pytest.raises(UsageError, match=message):
        read_space({"a": {"sweep": "1,2", "when": {"b": 1}}, "b": other}, [])


def test_a_condition_on_a_key_inside_a_swept_group_is_refused():
    params = {"momentum": {"sweep": "1,2", "when": {"optimizer.kind": "sgd"}}}
    with pytest.raises(UsageError, match="Put the condition on optimizer itself"):
        read_space(params, ["optimizer=adam,sgd"])
