"""Whether a trial is worth its place, and why."""

import math
from typing import NamedTuple

import numpy
from scipy.special import ndtr

from hetero.search.freeze_thaw.candidates import FIRST_RANDOM, Candidates
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Array
from hetero.search.freeze_thaw.model import Forecast, Model

# A trial goes on while it has this share of the worth of the best untried point. It is below 1,
# since the next point is often not that one.
SHARE_OF_BEST = 0.35
# Another sampler's next point is taken to be at this quantile of the untried ones.
OTHER_SAMPLER = 0.95
# How many deviations of good luck a trial is granted against the one that leads.
LUCK = 1.5
_MAY_WIN = (None, "completed")


class Verdict(NamedTuple):
    goes_on: bool
    reason: str


class Verdicts:
    """For unfinished trials that have passed a rung."""

    def __init__(
        self, curves: Curves, model: Model, candidates: Candidates, proposes: bool, finalists: int
    ) -> None:
        """The search is to end with so many `finalists` completed."""
        self._curves = curves
        self._model = model
        self._candidates = candidates
        self._quantile = 1 if proposes else OTHER_SAMPLER
        self._finalists = finalists
        self._bars: tuple[Forecast, float, float] | None = None

    @property
    def have_evidence(self) -> bool:
        return self._model.forecast().count >= FIRST_RANDOM

    def against_new_points(self, trial: int, slack: float = 0) -> Verdict:
        curve = self._curves.of[trial]
        forecast = self._model.forecast()
        if not self.have_evidence:
            return Verdict(False, f"it waits until {FIRST_RANDOM} trials can be compared")
        if curve.has_stalled:
            return Verdict(False, f"it has not improved since step {curve.improved_at}")
        if self._leads(trial):
            return Verdict(True, f"{self._expected(trial)}, and no trial that improves is ahead")
        assured, bar = self._to_beat()
        lead = numpy.array(assured - forecast.mean[trial] + slack)
        if self._worth(lead, forecast.deviation[trial], curve.step / curve.length) > bar:
            return Verdict(True, f"{self._expected(trial)}, and promises more than a new point")
        return Verdict(False, f"{self._expected(trial)}, and a new point promises more")

    def at_the_end(self, trial: int, slack: float = 0) -> Verdict:
        """With no new point to compare it with: could it still be among the finalists?"""
        curves = self._curves.of
        forecast = self._model.forecast()
        finalists = self._finalists
        done = sorted(curve.score for curve in curves.values() if curve.status == "completed")
        if len(done) >= finalists and curves[trial].score < done[finalists - 1]:
            return Verdict(True, "its value so far beats that of a completed trial that leads")
        rivals = [mean for n, mean in forecast.mean.items() if curves[n].status in _MAY_WIN]
        bar = sorted(rivals)[:finalists][-1]
        ahead = sum(
            forecast.mean.get(other, math.inf) < forecast.mean[trial]
            for other in self._curves.unfinished
        )
        if forecast.hope(trial, LUCK) < bar + slack or len(done) + ahead < finalists:
            return Verdict(True, f"{self._expected(trial)}, and could still win")
        return Verdict(False, f"{self._expected(trial)}, and is unlikely to win")

    def least_promising(self, trials: list[int]) -> tuple[int, str]:
        """Never the one with the best value so far, unless it is the only one."""
        mean = self._model.forecast().mean
        best = min(trials, key=lambda trial: self._curves.of[trial].score)
        worst = max(trials, key=lambda trial: (trial != best, mean[trial]))
        return worst, self._expected(worst)

    def _to_beat(self) -> tuple[float, float]:
        """The score that the search is fairly sure of already, and the worth of a new point."""
        forecast = self._model.forecast()
        if self._bars is None or self._bars[0] is not forecast:
            assured = min(forecast.hope(trial, -1) for trial in forecast.mean)
            mean, deviation = (part.astype(float) for part in self._candidates.forecast())
            worth = numpy.quantile(self._worth(assured - mean, deviation, 0), self._quantile)
            self._bars = (forecast, assured, SHARE_OF_BEST * float(worth))
        return self._bars[1:]

    def _worth(self, lead: Array, deviation: Array | float, done: float) -> Array:
        """The expected improvement, over the share of a whole trial that it takes to find out.

        A trial that is to lose mostly shows that within the next rung or two. One that is to win
        has to be run to its end.
        """
        margin = lead / deviation
        chance = ndtr(margin)
        gain = lead * chance + deviation * numpy.exp(-(margin**2) / 2) / math.sqrt(2 * math.pi)
        first = self._curves.rungs[0] / self._curves.rungs[-1]
        cost = numpy.minimum(1 - done, 1.5 * max(done, first) + 2 * chance)
        worth: Array = gain / numpy.maximum(cost, 0.01)
        return worth

    def _leads(self, trial: int) -> bool:
        """Of the trials that still improve. It must also have a chance against the others."""
        forecast = self._model.forecast()
        curves = self._curves.of
        for other, mean in forecast.mean.items():
            if curves[other].status is None and not curves[other].has_stalled:
                if mean < forecast.mean[trial]:
                    return False
            elif curves[other].status in _MAY_WIN and mean < forecast.hope(trial, LUCK):
                return False
        return True

    def _expected(self, trial: int) -> str:
        forecast = self._model.forecast()
        return f"it is expected to end in place {forecast.place(trial)} of {forecast.count}"
