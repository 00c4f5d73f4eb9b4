"""The untried points: how good they might be, and which is tried next."""

import itertools
import math
import random
from functools import cached_property

import numpy

from hetero.config.space.dimensions import Point, Space
from hetero.config.space.points import any_value, tries
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Array, Encoding
from hetero.search.freeze_thaw.model import Forecast, Model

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


class Candidates:
    def __init__(
        self, space: Space, encoding: Encoding, curves: Curves, model: Model, seed: int
    ) -> None:
        self._space = space
        self._encoding = encoding
        self._seed = seed
        self._curves = curves
        self._model = model
        self._points: dict[int, Point] = {}
        self._tried: set[str] = set()
        self._is_listed = (space.size() or MOST_LISTED + 1) <= MOST_LISTED
        self._predicted: tuple[Forecast, list[int], Array, Array] | None = None

    def add(self, trial: int, point: Point) -> None:
        self._points[trial] = point
        self._tried.add(_key(point))

    def forecast(self) -> tuple[Array, Array]:
        """The means and the deviations of untried points."""
        return self._predict()[1:]

    def propose(self) -> Point:
        """It depends on the seed and on what has been heard, and on no earlier call."""
        generator = random.Random(f"{self._seed} {len(self._points)}")
        scored = sum(bool(curve.values) for curve in self._curves.of.values())
        if scored < FIRST_RANDOM or generator.random() < RANDOM_SHARE:
            return self._at_random(generator)
        daring = generator.uniform(0, MOST_DARING)
        untried, mean, deviation = self._predict()
        best = self._pool[0][untried[int(numpy.argmin(mean - daring * deviation))]]
        return best if self._is_listed else self._refined(best, daring, generator)

    def _refined(self, best: Point, daring: float, generator: random.Random) -> Point:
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
            return self._pool[0][generator.choice(self._untried())]
        allowed = (p for p in tries(self._space, {}, generator.random()) if p is not None)
        new = filter(self._is_new, itertools.islice(allowed, 100))
        return next(new, None) or next(allowed)

    def _is_new(self, point: Point) -> bool:
        return _key(point) not in self._tried

    def _untried(self) -> list[int]:
        """Places in the pool. Once all of it has been tried, all may come again."""
        keys = self._pool[1]
        return [i for i, key in enumerate(keys) if key not in self._tried] or list(range(len(keys)))

    def _predict(self) -> tuple[list[int], Array, Array]:
        forecast = self._model.forecast()
        if self._predicted is None or self._predicted[0] is not forecast:
            untried = self._untried()
            mean, deviation = forecast.posterior.of_new(self._pool[2][untried])
            self._predicted = (forecast, untried, mean, deviation)
        return self._predicted[1:]

    @cached_property
    def _pool(self) -> tuple[list[Point], list[str], Array]:
        space = self._space
        generator = random.Random(self._seed)
        if self._is_listed:
            points = list(space.grid())
        else:
            drawn = (space.build(lambda d: any_value(d, generator)) for _ in range(8 * POOL))
            points = list(itertools.islice(filter(space.allows, drawn), POOL))
            points = points or [self._at_random(generator)]
        return points, list(map(_key, points)), self._encoding.rows(points)


def _key(point: Point) -> str:
    return repr(sorted(point.items()))
