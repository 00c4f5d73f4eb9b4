"""In the terminal, what differs never looks the same."""

import math
import random

import pytest

from hetero.views.terminal.summary import summary
from hetero.views.wording.notation import Digits, levels, spell
from hetero.views.wording.phrases import describe_params
from hetero.views.wording.shortening import shortened
from tests.views.scenes import Scene


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    scene.launch()
    return scene


@pytest.mark.parametrize(
    "value, text",
    [
        (0.99995, "0.99995"),
        (0.0123456789012, "0.01235"),
        (0.99999871234567, "0.9999987"),
        (1.00001234567891, "1.00001"),
        (0.1 + 0.2, "0.3"),
        (math.inf, "inf"),
        (math.nan, "nan"),
    ],
)
def test_a_typed_number_is_exact_and_no_other_passes_for_a_round_one(value, text):
    assert describe_params({"x": value}) == f"x={text}" and spell(value) == text


def test_a_whole_float_doesnt_pass_for_an_integer():
    params = {"a": 1, "b": 1.0, "c": True, "d": -20.0, "e": 1e-3, "f": 1234.56789012345}
    assert describe_params(params) == "a=1 b=1.0 c=True d=-20.0 e=0.001 f=1235"
    assert spell(1.0) == "1"
    assert list(levels([1, 1.0, True], as_given=True).values()) == ["1", "1.0", "true"]


def test_a_label_isnt_rounded_just_because_no_other_is_near():
    assert list(levels([0.9, 0.99995], as_given=True).values()) == ["0.9", "0.99995"]


def test_text_doesnt_pass_for_a_number():
    assert describe_params({"a": 1, "b": "1", "c": "one"}) == "a=1 b='1' c=one"


def test_each_value_has_one_spelling_of_its_own():
    rng, digits = random.Random(0), Digits()
    values = [*(rng.uniform(0.5, 0.501) for _ in range(2000)), 0.5005, 0.1 + 0.2, 0.3]
    texts = [digits.write("x", value, 4) for value in values]
    assert len(set(texts)) == len(values)
    assert texts == [digits.write("x", value, 4) for value in values]


def test_trials_with_close_values_have_different_lines(scene):
    points = [(0.12345678901, 0.98765432101), (0.12345678902, 0.98765432102)]
    lines = [scene.end(scene.start(params={"x": x}), loss)[0].split() for x, loss in points]
    assert lines[0][3] != lines[1][3] and lines[0][-1] != lines[1][-1]


def test_paths_that_differ_at_their_end_differ_in_a_narrow_terminal(scene):
    for fold in range(4):
        path = f"/mnt/{'shared/' * 20}imagenet/fold_{fold}.npz"
        scene.start(params={"model.encoder.attention.dropout": 0.1, "data.path": path})
    lines = [line for line in scene.frame(width=77, crops=True) if line.startswith("  trial")]
    assert all(len(line) <= 77 and f"fold_{n}.npz" in line for n, line in enumerate(lines))
    assert len(lines) == 4


def test_shortened_labels_differ_wherever_their_difference_is():
    rng = random.Random(0)
    for _ in range(300):
        labels = ["".join(rng.choices("a =b", [200, 1, 1, 1], k=90)) for _ in range(4)]
        assert len(set(shortened(labels, rng.randint(-5, 80)))) == len(set(labels))


def test_errors_with_the_same_first_line_keep_their_own_causes(scene):
    start = "InstantiationException: Error in call to target 'Net':\n"
    for cause in ("KeyError('depth')", "ValueError('width')", "KeyError('depth')"):
        scene.end(scene.start(), status="failed", error=f"{start}{cause}\nfull_key: model")
    lines = summary(scene.state, scene.folder)
    assert lines[2:6] == [
        f"2 failed with: {start.strip()} (trials 0, 2)",
        "    KeyError('depth')",
        f"1 failed with: {start.strip()} (trial 1)",
        "    ValueError('width')",
    ]


def test_errors_that_the_summary_has_no_room_for_are_counted(scene):
    for number in range(8):
        scene.end(scene.start(), status="failed", error=f"{'long ' * 100}{number}")
    text = "\n".join(summary(scene.state, scene.folder))
    assert "long 4\n" in text and "3 failed with 3 other errors" in text
