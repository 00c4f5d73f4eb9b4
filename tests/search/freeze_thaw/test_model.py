import math
import random
from concurrent.futures import Future

import numpy
import pytest

from hetero.config.space.grammar import read_space
from hetero.search.freeze_thaw import process
from hetero.search.freeze_thaw.encoding import Encoding
from hetero.search.freeze_thaw.model import MOST_SCORES, CurveModel, Curves
from simulation.launch import AtOnce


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


def curves_of(*losses, by_best=True, total=None):
    curves = Curves((2, 4, 8), by_best)
    for trial, own in enumerate(losses):
        curves.add(trial, numpy.array([trial / len(losses)]))
        for step, loss in enumerate(own, 1):
            curves.report(trial, step, loss, total)
    return curves


def test_a_rung_has_the_best_value_so_far_or_under_score_last_the_best_since_the_rung_before():
    losses = [5, 1, 4, 3, 2, 2, 2, 6]
    assert curves_of(losses).of[0].values == [1, 1, 1]
    assert curves_of(losses, by_best=False).of[0].values == [1, 3, 6]


def test_a_short_trial_has_its_rungs_at_the_same_shares_of_its_length():
    assert curves_of([4, 3, 2, 1], total=4).of[0].values == [4, 3, 1]


def test_a_trial_that_ends_early_keeps_its_value_and_one_that_fails_is_the_worst():
    curves = curves_of([3, 3, 2], [1, 1], [9, 9])
    curves.end(0, "completed", 2)
    curves.end(1, "diverged", math.nan)
    assert (curves.of[0].values, curves.of[1].values) == ([3, 2, 2], [1, math.inf])
    scores = curves.scores(memory=6)
    assert scores[1][0] < scores[0][0] == 0 < scores[2][0] and scores[0][1] < scores[1][1]


def test_the_only_trial_at_a_rung_keeps_most_of_its_lead():
    scores = curves_of([1] * 4, [2, 2], [3, 3]).scores(memory=6)
    assert scores[0][0] < scores[0][1] < 0.8 * scores[0][0]


def sample_of(count, generator):
    """Only the first key matters."""
    points = generator.uniform(size=(count, 2))
    trials, times = numpy.arange(count).repeat(2), numpy.tile([-2.0, 0], count)
    scores = numpy.sin(6 * points[trials, 0]) + generator.normal(0, 0.1, 2 * count)
    return process.Observations(points, numpy.arange(2), trials, times, scores)


def test_the_posterior_is_that_of_the_whole_kernel():
    sample = sample_of(12, numpy.random.default_rng(0))
    parameters, new = process.KernelParameters((0.3, 0.9), 4, 0.7), numpy.array([[0.2, 0.6]])

    def kernel(a, b):
        far = math.sqrt(5) * math.dist(a[0] / parameters.lengths, b[0] / parameters.lengths)
        near = (1 + far + far**2 / 3) * math.exp(-far)
        return (0.7 * near + 0.3 * (a[1] == b[1])) * math.exp(-abs(a[2] - b[2]) / 4)

    seen = list(zip(sample.rows[sample.trials], sample.trials, sample.times, strict=True))
    whole = numpy.array([[kernel(a, b) for b in seen] for a in seen]) + process.NOISE * numpy.eye(
        24
    )
    posterior = process.Posterior(sample, parameters)
    for asked, found in (
        ((new[0], -1, 0), posterior.of_new(new)),
        (seen[1], posterior.of_trials()),
    ):
        links = numpy.array([kernel(asked, other) for other in seen])
        weights = numpy.linalg.solve(whole, links)
        expected = (weights @ sample.scores, math.sqrt(1 - weights @ links))
        assert (found[0][0], found[1][0]) == pytest.approx(expected, abs=1e-3)


def test_a_refit_finds_the_key_that_matters():
    found = process.fit(sample_of(50, numpy.random.default_rng(1)), 2)
    assert found.lengths[1] > 4 * found.lengths[0] and found.shared > 0.9


class Slow:
    def submit(self, function, *arguments):
        self.future, self.call = Future(), lambda: function(*arguments)
        return self.future


def test_a_refit_that_is_not_done_holds_nothing_up_and_is_adopted_at_a_later_observation():
    curves, slow = curves_of(*([n, n] for n in range(10))), Slow()
    model = CurveModel(curves, Encoding(read_space({"x": "interval(0,1)"}, [])), slow)
    model.check_for_refit()
    model.start_refit()
    curves.report(0, 4, 0, None)
    before = model.forecast()
    assert model.adopt_refit() is None and before.place(0) == 1
    slow.future.set_result(slow.call())
    assert model.adopt_refit().observations == 10
    assert model.forecast().mean != before.mean and model.adopt_refit() is None


def test_a_forecast_of_many_trials_rests_on_a_bounded_number_with_the_best_and_the_unfinished():
    curves = curves_of(*([n, n] for n in range(2000)))
    for trial in range(1999):
        curves.end(trial, "pruned", trial)
    forecast = CurveModel(
        curves, Encoding(read_space({"x": "interval(0,1)"}, [])), AtOnce()
    ).forecast()
    assert len(forecast.mean) <= MOST_SCORES + 1 and {0, 1, 2, 1999} <= set(forecast.mean)
