"""What a point is worth by the model, and which untried one comes next."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy
from scipy.special import ndtr

from hetero.config.space.dimensions import Point, any_value, tries
from hetero.config.space.searches import SearchPlan
from hetero.record.ranking import point_key
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Array, Encoding
from hetero.search.freeze_thaw.hints import Hint, hints_of
from hetero.search.freeze_thaw.model import Forecast, Model

# A space of up to so many points is listed whole. From any other, a pool is drawn once.
MOST_LISTED = 2000
POOL = 512
# With no hint so many points are random at first, and in any case this share of the later ones.
FIRST_RANDOM = 6
RANDOM_SHARE = 0.1
# Each of the first is chosen among so many.
SPREAD = 8
# This share of the others have the highest worth.
WORTH_SHARE = 0.5
# The rest weigh a point's deviation by a number between 0 and this. The first points after an
# earlier sweep stay closer to what it found.
MOST_DARING = 4.0
DARING_AFTER_SOURCE = 1.0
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


class _Prediction(NamedTuple):
    """Of the untried points, by their places in the pool."""

    forecast: Forecast
    untried: list[int]
    mean: Array
    deviation: Array


class Candidates:
    """The untried points: how good they might be, and which is tried next."""

    def __init__(
        self, plan: SearchPlan, encoding: Encoding, curves: Curves, model: Model, seed: int
    ) -> None:
        self._space = plan.space
        self._prior = plan.prior
        self._encoding = encoding
        self._seed = seed
        self._curves = curves
        self._model = model
        self._points: dict[int, Point] = {}
        self._tried: set[str] = set()
        self._is_listed = (plan.space.size() or MOST_LISTED + 1) <= MOST_LISTED
        self._predicted: _Prediction | None = None

    def add(self, trial: int, point: Point) -> None:
        self._points[trial] = point
        self._tried.add(point_key(point))

    def rows(self, points: Sequence[Point]) -> Array:
        """For the model: each point's encoding, and then its hints."""
        return numpy.column_stack([self._encoding.rows(points), *(h(points) for h in self._hints)])

    def worth(self, mean: Array, deviation: Array | float, done: float = 0) -> Array:
        """The expected improvement, over the share of a whole trial that it takes to find out.

        A trial that is to lose mostly shows that within the next rung or two. One that is to win
        has to be run to its end.
        """
        lead = min(self._model.forecast().mean.values()) - mean
        margin = lead / deviation
        chance = ndtr(margin)
        gain = lead * chance + deviation * numpy.exp(-(margin**2) / 2) / math.sqrt(2 * math.pi)
        rungs = self._curves.rungs
        first = rungs[self._curves.trusted] / rungs[-1]
        cost = numpy.minimum(1 - done, 1.5 * max(done, first) + 2 * chance)
        worth: Array = gain / numpy.maximum(cost, 0.01)
        return worth

    def worth_of_untried(self) -> Array:
        predicted = self._predict()
        return self.worth(predicted.mean, predicted.deviation)

    def propose(self) -> Point:
        """The next point. It depends on the seed and the events, and on no earlier call."""
        generator = random.Random(f"{self._seed} {len(self._points)}")
        is_early = self._curves.compared < FIRST_RANDOM
        follows_hints = self._hints and (self._curves.unfinished or self._curves.compared)
        if is_early and not follows_hints:
            return self._spread_out(generator)
        if not is_early and generator.random() < RANDOM_SHARE:
            return self._at_random(generator)
        daring = generator.uniform(0, DARING_AFTER_SOURCE if self._is_warming else MOST_DARING)
        by_worth = not is_early and generator.random() < WORTH_SHARE

        def loss(mean: Array, deviation: Array) -> Array:
            return -self.worth(mean, deviation) if by_worth else mean - daring * deviation

        predicted = self._predict()
        lowest = int(loss(predicted.mean, predicted.deviation).argmin())
        best = self._pool[predicted.untried[lowest]]
        return best if self._is_listed else self._refined(best, loss, generator)

    @property
    def _is_warming(self) -> bool:
        return bool(self._prior.sources) and len(self._points) < FIRST_RANDOM

    def _refined(
        self, best: Point, loss: Callable[[Array, Array], Array], generator: random.Random
    ) -> Point:
        """The best of that point, its neighbours, and the neighbours of the leading trials."""
        forecast = self._model.forecast()
        leaders = sorted(forecast.mean, key=forecast.mean.__getitem__)[:3]
        centres = [best, *(self._points[number] for number in leaders)]
        around = itertools.islice(itertools.cycle(centres), _NEIGHBOURS)
        near = (self._encoding.near(centre, _REACH, generator) for centre in around)
        points = [best, *(p for p in near if self._is_new(p) and self._space.allows(p))]
        rows = self.rows(points)
        mean, deviation = forecast.predictor.of_new(rows)
        gap = _GAP * min(1, math.sqrt(_GAP_NARROWS_AT / len(self._points)))
        is_crowded = forecast.predictor.distances_to_nearest(rows) < gap
        return points[int(loss(mean + _CROWDED * is_crowded, deviation).argmin())]

    def _spread_out(self, generator: random.Random) -> Point:
        """Of a few random points, the furthest from those tried: Mitchell's best candidate.

        Distances wrap around, or the corners would always win.
        """
        points = [self._at_random(generator) for _ in range(SPREAD if self._points else 1)]
        rows = self._encoding.rows(points)
        tried = numpy.array([curve.row[: rows.shape[1]] for curve in self._curves.of.values()])
        gaps = abs(rows[:, None] - tried.reshape(len(tried), rows.shape[1]))
        distances = (numpy.minimum(gaps, 1 - gaps) ** 2).sum(axis=2)
        return points[int(distances.min(axis=1, initial=math.inf).argmax())]

    def _at_random(self, generator: random.Random) -> Point:
        if self._is_listed:
            return self._pool[generator.choice(self._untried())]
        allowed = (p for p in tries(self._space, {}, generator.random()) if p is not None)
        new = filter(self._is_new, itertools.islice(allowed, 100))
        return next(new, None) or next(allowed)

    def _is_new(self, point: Point) -> bool:
        return point_key(point) not in self._tried

    def _untried(self) -> list[int]:
        """Places in the pool. Once all of it has been tried, all may come again."""
        keys = self._pool_keys
        return [i for i, key in enumerate(keys) if key not in self._tried] or list(range(len(keys)))

    def _predict(self) -> _Prediction:
        forecast = self._model.forecast()
        if self._predicted is None or self._predicted.forecast is not forecast:
            untried = self._untried()
            mean, deviation = forecast.predictor.of_new(self._pool_rows[untried])
            self._predicted = _Prediction(forecast, untried, mean, deviation)
        return self._predicted

    @cached_property
    def _pool(self) -> list[Point]:
        """The points that are weighed for a proposal."""
        space = self._space
        if self._is_listed:
            return list(space.grid())
        generator = random.Random(self._seed)
        drawn = (space.build(lambda d: any_value(d, generator)) for _ in range(8 * POOL))
        points = list(itertools.islice(filter(space.allows, drawn), POOL))
        return points or [self._at_random(generator)]

    @cached_property
    def _pool_keys(self) -> list[str]:
        return list(map(point_key, self._pool))

    @cached_property
    def _pool_rows(self) -> Array:
        return self.rows(self._pool)

    @cached_property
    def _hints(self) -> list[Hint]:
        knows = self._prior.defaults or self._prior.sources
        return hints_of(self._prior, self._encoding, self._pool) if knows else []
