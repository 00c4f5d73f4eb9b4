"""Whether a trial that has begun is worth its place, by the model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy

from hetero.record.statuses import Status
from hetero.search.freeze_thaw.acquisition import FIRST_RANDOM, Candidates
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.model import Forecast, Model

# A trial goes on while it has this share of the worth of the best untried point. It is below 1,
# since the next point is often not that one.
SHARE_OF_BEST = 0.35
# Another sampler's next point is taken to be at this quantile of the untried ones.
OTHER_SAMPLER = 0.95
# How many deviations of good luck a trial is granted against the one that leads, and one that
# would have to begin again.
LUCK = 1.5
LUCK_OF_DROPPED = 1.0
_MAY_WIN = (None, Status.COMPLETED)


class Verdict(NamedTuple):
    """Whether a trial is worth its place, and why."""

    goes_on: bool
    reason: str


class Verdicts:
    """Judges the unfinished trials that have passed a rung."""

    def __init__(
        self,
        curves: Curves,
        model: Model,
        candidates: Candidates,
        proposes: bool,
        finalists: int,
        is_too_late_for: Callable[[int], bool],
    ) -> None:
        """The search is to end with so many `finalists` completed."""
        self._curves = curves
        self._model = model
        self._candidates = candidates
        self._quantile = 1 if proposes else OTHER_SAMPLER
        self._finalists = finalists
        self._is_too_late_for = is_too_late_for
        self._bar: tuple[Forecast, float] | None = None

    @property
    def have_evidence(self) -> bool:
        return self._curves.compared >= FIRST_RANDOM

    def against_new_points(self, trial: int, slack: float = 0) -> Verdict:
        """Whether the trial is a better use of its place than a new point."""
        curve = self._curves.of[trial]
        forecast = self._model.forecast()
        if not self.have_evidence:
            return Verdict(False, f"it waits until {FIRST_RANDOM} trials can be compared")
        if self._curves.has_stalled(trial):
            return Verdict(False, f"it has not improved since step {curve.improved_at}")
        if self._leads(trial):
            return Verdict(True, f"{self._expected(trial)}, and no trial that improves is ahead")
        mean, done = numpy.array(forecast.mean[trial] - slack), curve.step / curve.length
        if self._candidates.worth(mean, forecast.deviation[trial], done) > self._to_beat():
            return Verdict(True, f"{self._expected(trial)}, and promises more than a new point")
        return Verdict(False, f"{self._expected(trial)}, and a new point promises more")

    def at_the_end(self, trial: int, slack: float = 0) -> Verdict:
        """Whether it could still be among the finalists, with no new point to compare it with."""
        curves = self._curves.of
        forecast = self._model.forecast()
        finalists = self._finalists
        done = sorted(curve.score for curve in self._curves.completed.values())
        if len(done) >= finalists and curves[trial].score < done[finalists - 1]:
            return Verdict(True, "its value so far beats that of a completed trial that leads")
        ahead = sum(
            forecast.mean.get(other, math.inf) < forecast.mean[trial]
            and not self._is_too_late_for(other)
            for other in self._curves.unfinished
        )
        is_needed = len(done) + ahead < finalists
        if is_needed or forecast.hope(trial, LUCK) < self._last_finalist() + slack:
            return Verdict(True, f"{self._expected(trial)}, and could still win")
        return Verdict(False, f"{self._expected(trial)}, and is unlikely to win")

    def least_promising(self, trials: list[int]) -> tuple[int, str]:
        """The trial to drop, and why. The one with the best value so far is the last to go."""
        mean = self._model.forecast().mean
        best = min(trials, key=lambda trial: self._curves.of[trial].score)
        worst = max(trials, key=lambda trial: (trial != best, mean[trial]))
        return worst, self._expected(worst)

    def wrongly_dropped(self, trials: list[int]) -> int | None:
        """Of those dropped before the first trusted rung: the best, if its neighbours do well."""
        curves = self._curves
        early = [trial for trial in trials if not curves.is_scored(trial)]
        if not (early and curves.completed):
            return None
        rows = numpy.array([curves.of[trial].row for trial in early])
        mean, deviation = self._model.forecast().predictor.of_new(rows)
        hope = mean - LUCK_OF_DROPPED * deviation
        return early[int(hope.argmin())] if hope.min() < self._last_finalist() else None

    def _last_finalist(self) -> float:
        """Its expected score."""
        means = self._model.forecast().mean
        rivals = [mean for n, mean in means.items() if self._curves.of[n].status in _MAY_WIN]
        return sorted(rivals)[: self._finalists][-1]

    def _to_beat(self) -> float:
        """The worth that a trial needs."""
        forecast = self._model.forecast()
        if self._bar is None or self._bar[0] is not forecast:
            worth = numpy.quantile(self._candidates.worth_of_untried(), self._quantile)
            self._bar = (forecast, SHARE_OF_BEST * float(worth))
        return self._bar[1]

    def _leads(self, trial: int) -> bool:
        """Whether it leads the trials that still improve, and has a chance against the others."""
        forecast = self._model.forecast()
        curves = self._curves.of
        for other, mean in forecast.mean.items():
            if curves[other].status is None and not self._curves.has_stalled(other):
                if mean < forecast.mean[trial]:
                    return False
            elif curves[other].status in _MAY_WIN and mean < forecast.hope(trial, LUCK):
                return False
        return True

    def _expected(self, trial: int) -> str:
        place = self._model.forecast().place(trial)
        return f"it is expected to end in place {place} of {self._curves.compared}"
