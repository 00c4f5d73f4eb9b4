"""What is worth running by the model: which untried point, and which trials that have begun."""

import itertools
import math
import random
from functools import cached_property
from typing import NamedTuple

import numpy
from scipy.special import ndtr

from hetero.config.space.dimensions import Point, Space, any_value, tries
from hetero.record.ranking import point_key
from hetero.record.statuses import Status
from hetero.search.freeze_thaw.encoding import Array, Encoding
from hetero.search.freeze_thaw.model import CurveModel, Curves, ScoreForecast

# A space of up to so many points is listed whole. From any other, a pool is drawn once.
MOST_LISTED = 2000
POOL = 512
# So many points are random at first, and this share of the later ones.
FIRST_RANDOM = 6
RANDOM_SHARE = 0.25
# Each proposal weighs a point's deviation by a number between 0 and this.
MOST_DARING = 4.0
# Beyond the pool, it looks at so many points within this reach of the best ones.
_NEIGHBOURS = 48
_REACH = 0.15
# They keep this distance from the tried points, in the process's lengths, or the search would
# crowd round a point that only began well. It narrows once so many points have been drawn.
_GAP = 0.3
_GAP_NARROWS_AT = 30
# In scores: what a point nearer than that counts as worse. With more, a full space would drive
# the search to where trials fail.
_CROWDED = 1.0

# A trial goes on while it has this share of the worth of the best untried point. It is below 1,
# since the next point is often not that one.
SHARE_OF_BEST = 0.35
# Another sampler's next point is taken to be at this quantile of the untried ones.
OTHER_SAMPLER = 0.95
# How many deviations of good luck a trial is granted against the one that leads.
LUCK = 1.5
_MAY_WIN = (None, Status.COMPLETED)


class _PointPool(NamedTuple):
    """The points that are weighed for a proposal, each with its key and its row."""

    points: list[Point]
    keys: list[str]
    rows: Array


class _Prediction(NamedTuple):
    """Of the untried points, by their places in the pool."""

    forecast: ScoreForecast
    untried: list[int]
    mean: Array
    deviation: Array


class Candidates:
    """The untried points: how good they might be, and which is tried next."""

    def __init__(
        self, space: Space, encoding: Encoding, curves: Curves, model: CurveModel, seed: int
    ) -> None:
        self._space = space
        self._encoding = encoding
        self._seed = seed
        self._curves = curves
        self._model = model
        self._points: dict[int, Point] = {}
        self._tried: set[str] = set()
        self._is_listed = (space.size() or MOST_LISTED + 1) <= MOST_LISTED
        self._predicted: _Prediction | None = None

    def add(self, trial: int, point: Point) -> None:
        self._points[trial] = point
        self._tried.add(point_key(point))

    def forecast(self) -> tuple[Array, Array]:
        """The means and the deviations of untried points."""
        predicted = self._predict()
        return predicted.mean, predicted.deviation

    def propose(self) -> Point:
        """The next point. It depends on the seed and the events, and on no earlier call."""
        generator = random.Random(f"{self._seed} {len(self._points)}")
        scored = sum(bool(curve.values) for curve in self._curves.of.values())
        if scored < FIRST_RANDOM or generator.random() < RANDOM_SHARE:
            return self._at_random(generator)
        daring = generator.uniform(0, MOST_DARING)
        predicted = self._predict()
        lowest = int(numpy.argmin(predicted.mean - daring * predicted.deviation))
        best = self._pool.points[predicted.untried[lowest]]
        return best if self._is_listed else self._refined(best, daring, generator)

    def _refined(self, best: Point, daring: float, generator: random.Random) -> Point:
        """The best of that point, its neighbours, and the neighbours of the leading trials."""
        forecast = self._model.forecast()
        leaders = sorted(forecast.mean, key=forecast.mean.__getitem__)[:3]
        centres = [best, *(self._points[number] for number in leaders)]
        around = itertools.islice(itertools.cycle(centres), _NEIGHBOURS)
        near = (self._encoding.near(centre, _REACH, generator) for centre in around)
        points = [best, *(p for p in near if self._is_new(p) and self._space.allows(p))]
        rows = self._encoding.rows(points)
        mean, deviation = forecast.posterior.of_new(rows)
        gap = _GAP * min(1, math.sqrt(_GAP_NARROWS_AT / len(self._points)))
        is_crowded = forecast.posterior.distances_to_nearest(rows) < gap
        return points[int(numpy.argmin(mean - daring * deviation + _CROWDED * is_crowded))]

    def _at_random(self, generator: random.Random) -> Point:
        if self._is_listed:
            return self._pool.points[generator.choice(self._untried())]
        allowed = (p for p in tries(self._space, {}, generator.random()) if p is not None)
        new = filter(self._is_new, itertools.islice(allowed, 100))
        return next(new, None) or next(allowed)

    def _is_new(self, point: Point) -> bool:
        return point_key(point) not in self._tried

    def _untried(self) -> list[int]:
        """Places in the pool. Once all of it has been tried, all may come again."""
        keys = self._pool.keys
        return [i for i, key in enumerate(keys) if key not in self._tried] or list(range(len(keys)))

    def _predict(self) -> _Prediction:
        forecast = self._model.forecast()
        if self._predicted is None or self._predicted.forecast is not forecast:
            untried = self._untried()
            mean, deviation = forecast.posterior.of_new(self._pool.rows[untried])
            self._predicted = _Prediction(forecast, untried, mean, deviation)
        return self._predicted

    @cached_property
    def _pool(self) -> _PointPool:
        space = self._space
        generator = random.Random(self._seed)
        if self._is_listed:
            points = list(space.grid())
        else:
            drawn = (space.build(lambda d: any_value(d, generator)) for _ in range(8 * POOL))
            points = list(itertools.islice(filter(space.allows, drawn), POOL))
            points = points or [self._at_random(generator)]
        return _PointPool(points, list(map(point_key, points)), self._encoding.rows(points))


class Verdict(NamedTuple):
    """Whether a trial is worth its place, and why."""

    goes_on: bool
    reason: str


class Verdicts:
    """Judges the unfinished trials that have passed a rung."""

    def __init__(
        self,
        curves: Curves,
        model: CurveModel,
        candidates: Candidates,
        proposes: bool,
        finalists: int,
    ) -> None:
        """The search is to end with so many `finalists` completed."""
        self._curves = curves
        self._model = model
        self._candidates = candidates
        self._quantile = 1 if proposes else OTHER_SAMPLER
        self._finalists = finalists
        self._bars: tuple[ScoreForecast, float, float] | None = None

    @property
    def have_evidence(self) -> bool:
        return self._model.forecast().count >= FIRST_RANDOM

    def against_new_points(self, trial: int, slack: float = 0) -> Verdict:
        """Whether the trial is a better use of its place than a new point."""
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
        """Whether it could still be among the finalists, with no new point to compare it with."""
        curves = self._curves.of
        forecast = self._model.forecast()
        finalists = self._finalists
        done = sorted(curve.score for curve in curves.values() if curve.status == Status.COMPLETED)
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
        """The trial to drop, and why. The one with the best value so far is the last to go."""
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
        """Whether it leads the trials that still improve, and has a chance against the others."""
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
