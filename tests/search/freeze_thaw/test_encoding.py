import math
import random

import numpy

from hetero.config.space.grammar import read_space
from hetero.search.freeze_thaw.encoding import Encoding


def rows(params, *points):
    return Encoding(read_space(params, [])).rows(points).round(3).tolist()


def test_intervals_keep_their_scale_and_listed_numbers_go_by_rank():
    params = {"lr": "tag(log,interval(1e-4,1))", "p": "interval(0,0.5)", "n": "range(2,11,2)"}
    assert rows(params, {"lr": 1e-3, "p": 0.4, "n": 4}) == [[0.25, 0.8, 0.25]]
    assert rows({"w": "512,8,16"}, {"w": 8}, {"w": 16}, {"w": 512}) == [[0], [0.5], [1]]


def test_names_lie_equally_far_apart():
    a, b, c = numpy.array(rows({"m": "a,null,3"}, {"m": "a"}, {"m": "null"}, {"m": 3}))
    assert [round(math.dist(*pair), 2) for pair in ((a, b), (a, c), (b, c))] == [1, 1, 1]


def test_keys_that_change_together_are_read_one_by_one():
    space = read_space({"s": {"together": [{"w": 8, "d": 3}, {"w": 64, "d": 1}]}}, [])
    assert Encoding(space).rows(list(space.grid())).tolist() == [[0, 1], [1, 0]]


def test_an_inactive_key_and_a_value_that_is_no_longer_swept_have_a_place():
    params = {"o": "a,b", "m": {"sweep": "interval(0,1)", "when": {"o": "a"}}}
    assert rows(params, {"o": "b"}, {"o": "gone"}) == [[0, 0.707, 0.5], [0, 0, 0.5]]


def test_a_near_point_stays_inside_the_space():
    params = {"o": "a,b", "m": {"sweep": "int(interval(1,9))", "when": {"o": "a"}}}
    encoding, generator = Encoding(read_space(params, [])), random.Random(0)
    points = [encoding.near({"o": "a", "m": 9}, 0.5, generator) for _ in range(200)]
    assert all(("m" in point) == (point["o"] == "a") for point in points)
    assert {point.get("m") for point in points} == {None, *range(1, 10)}
