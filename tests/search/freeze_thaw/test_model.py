"""The curves' scores, the process over them, and the hints that it weighs."""

import math
from concurrent.futures import Future

import numpy
import pytest

from hetero.config.space.grammar import read_space
from hetero.config.space.priors import EarlierTrial, Prior, Source
from hetero.record.events import Reported
from hetero.search.freeze_thaw import process
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Encoding
from hetero.search.freeze_thaw.hints import hints_of
from hetero.search.freeze_thaw.model import MOST_SCORES, ProcessModel
from simulation.launch import AtOnce

LINE = Encoding(read_space({"x": "interval(0,1)"}, []))


def curves_of(*losses, by_best=True, total=None, rungs=(2, 4, 8)):
    curves = Curves()
    curves.set_rungs(rungs)
    for trial, own in enumerate(losses):
        curves.add(trial, numpy.array([trial / len(losses)]))
        for step, loss in enumerate(own, 1):
            curves.report(trial, step, loss, total, by_best)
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
    scores = curves.scores(memory=6).table
    assert scores[1][0] < scores[0][0] == 0 < scores[2][0] and scores[0][1] < scores[1][1]


def test_the_only_trial_at_a_rung_keeps_most_of_its_lead():
    scores = curves_of([1] * 4, [2, 2], [3, 3]).scores(memory=6).table
    assert scores[0][0] < scores[0][1] < 0.8 * scores[0][0]


def test_a_trial_that_still_improves_is_ahead_of_a_flat_one_that_is_a_little_better():
    scores = curves_of([1, 1], [2, 1.2]).scores(memory=6).table
    assert scores[1][0] < scores[0][0]


def test_a_wide_lead_scores_better_than_a_narrow_one():
    def leader(value):
        return curves_of(*([v, v] for v in (value, *range(10, 19)))).scores(6).table[0][0]

    assert leader(0) < leader(9.9) - 0.5


def test_values_before_the_first_trusted_rung_have_no_score_but_a_failure_there_has():
    curves = curves_of([1] * 4, [2] * 4, [0, 0], [0, 0])
    curves.end(3, "failed", None)
    curves.trust_from(2)
    curves.report(0, 8, 1, None, True)
    scores = curves.scores(memory=6).table
    assert numpy.argwhere(~numpy.isnan(scores)).tolist() == [[0, 2], [3, 2]]
    assert scores[0][2] < scores[3][2] and not curves.is_scored(1)


def test_a_recalled_trial_gets_several_steps_before_it_has_stalled_again():
    curves = curves_of([1] * 9, rungs=(2, 40))
    curves.set_paused(0, True)
    curves.set_paused(0, False)
    stalled = []
    for step in range(10, 15):
        curves.report(0, step, 1, None, False)
        stalled.append(curves.has_stalled(0))
    assert stalled == [False, False, False, True, True]


def test_a_stalled_trial_comes_back_once_plateaus_have_shown_to_be_usual():
    assert curves_of([1] * 9, rungs=(2, 40)).has_stalled(0)
    assert not curves_of(*[[1] * 9] * 5, rungs=(2, 40)).has_stalled(0)


def sample_of(count, generator, noise=0.1, hint=None):
    """Only the first key matters."""
    points = generator.uniform(size=(count, 2))
    trials, times = numpy.arange(count).repeat(2), numpy.tile([-2.0, 0], count)
    scores = numpy.sin(6 * points[trials, 0]) + generator.normal(0, noise, 2 * count)
    rows = numpy.column_stack([points, hint(points)]) if hint else points
    return process.Observations(rows, numpy.arange(2), trials, times, scores)


def test_the_posterior_is_that_of_the_whole_kernel():
    sample = sample_of(12, numpy.random.default_rng(0), hint=lambda points: points[:, 1] - 0.5)
    parameters = process.KernelParameters((0.3, 0.9), 4, 0.7, 0.04)
    new = numpy.array([[0.2, 0.6, 0.1]])

    def features(row):
        u = row[:2] - 0.5
        return numpy.append(math.sqrt(12) * u, (12 * u**2 - 1) / math.sqrt(0.8)) / 2

    def kernel(a, b):
        far = math.sqrt(5) * math.dist(*(c[0][:2] / parameters.lengths for c in (a, b)))
        near = 0.8 * (1 + far + far**2 / 3) * math.exp(-far) + 0.2 * features(a[0]) @ features(b[0])
        fading = (0.7 * near + 0.3 * (a[1] == b[1])) * math.exp(-abs(a[2] - b[2]) / 4)
        return fading + 1 + 0.25 * a[0][2] * b[0][2]

    seen = list(zip(sample.rows[sample.trials], sample.trials, sample.times, strict=True))
    whole = numpy.array([[kernel(a, b) for b in seen] for a in seen]) + 0.04 * numpy.eye(24)
    residuals = sample.scores - 0.6 * sample.rows[sample.trials, 2]
    posterior = process.Posterior(sample, parameters)
    for asked, found in (
        ((new[0], -1, 0), posterior.of_new(new)),
        (seen[1], posterior.of_trials()),
    ):
        links = numpy.array([kernel(asked, other) for other in seen])
        weights = numpy.linalg.solve(whole, links)
        mean = 0.6 * asked[0][2] + weights @ residuals
        expected = (mean, math.sqrt(kernel(asked, asked) - weights @ links))
        assert (found[0][0], found[1][0]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("noise", [0.1, 0.55])
def test_a_refit_finds_the_key_that_matters_and_the_noise(noise):
    found = process.fit(sample_of(50, numpy.random.default_rng(1), noise), 2)
    assert found.lengths[1] > 4 * found.lengths[0] and found.shared > 0.9
    assert found.noise == pytest.approx(noise**2, rel=0.5)


def test_a_hint_that_the_scores_contradict_is_turned_round():
    generator = numpy.random.default_rng(0)
    rows, trials = generator.normal(size=(30, 2)), numpy.arange(30)
    rows[:, 0] = generator.uniform(size=30)
    sample = process.Observations(rows, numpy.arange(1), trials, numpy.zeros(30), -rows[:, 1])
    posterior = process.Posterior(sample, process.KernelParameters.prior(1))
    hinted, other = posterior.of_new(numpy.array([[0.5, -1], [0.5, 1]]))[0]
    assert hinted - other == pytest.approx(2, abs=0.3)


class Slow:
    def submit(self, function, *arguments):
        self.future, self.call = Future(), lambda: function(*arguments)
        return self.future


def test_a_refit_that_is_not_done_holds_nothing_up_and_is_adopted_at_a_later_observation():
    curves, slow = curves_of(*([n, n] for n in range(10))), Slow()
    model = ProcessModel(curves, LINE, slow)
    model.observe(Reported(trial=9, step=2, metrics={}))
    curves.report(0, 4, 0, None, True)
    before = model.forecast()
    assert model.refit() is None and before.place(0) == 1
    slow.future.set_result(slow.call())
    assert model.refit().observations == 10
    assert model.forecast().mean != before.mean and model.refit() is None


def test_a_forecast_of_many_trials_rests_on_a_bounded_number_with_the_best_and_the_unfinished():
    curves = curves_of(*([n, n] for n in range(2000)))
    for trial in range(1999):
        curves.end(trial, "pruned", trial)
    forecast = ProcessModel(curves, LINE, AtOnce()).forecast()
    assert len(forecast.mean) <= MOST_SCORES + 1 and {0, 1, 2, 1999} <= set(forecast.mean)


def hinted(prior, params):
    """For each hint, the point that it favours."""
    space = read_space(params, [])
    points = list(space.grid())
    hints = hints_of(prior, Encoding(space), points)
    assert all(hint(points).mean() == pytest.approx(0, abs=1e-6) for hint in hints)
    return [points[hint(points).argmin()] for hint in hints]


@pytest.mark.parametrize(("own", "best"), [(4, [4]), (100, [9]), ("auto", [])])
def test_the_configs_value_is_a_hint_and_one_outside_the_range_counts_as_its_end(own, best):
    assert [point["x"] for point in hinted(Prior({"x": own}), {"x": "range(10)"})] == best


def source_of(loss, points):
    return Source([EarlierTrial(p, "completed", 4, [(4, loss(p))]) for p in points], False)


def test_an_earlier_sweep_is_a_hint_for_the_keys_that_both_have_on_ranges_that_overlap():
    points = [{"x": x, "opt": opt, "gone": x % 3} for x in range(10) for opt in ("adam", "sgd")]
    source = source_of(lambda p: abs(p["x"] - 7) + 3 * (p["opt"] == "adam"), points)
    params = {"x": "range(5,20)", "opt": "adam,sgd,lion", "new": "1,2"}
    [best] = hinted(Prior(sources=[source]), params)
    assert (best["x"], best["opt"]) == (7, "sgd")


def test_an_earlier_sweep_with_no_key_in_common_is_no_hint():
    source = source_of(lambda point: point["y"], [{"y": y} for y in range(10)])
    assert hinted(Prior(sources=[source]), {"x": "range(10)"}) == []
