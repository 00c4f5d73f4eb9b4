"""The GPU memory that a trial will take, from the peaks of those that have run."""

import math
from typing import NamedTuple

from hetero.placement.estimates.regression import Fit, Row
from hetero.placement.estimates.shapes import Kind, Shapes

MARGIN = 1.1
_LATEST_TRIALS = 200
_UNIT = 2**30
# Needs go in steps, so that many trials ask for the same.
_STEP = math.log(2) / 8


class Need(NamedTuple):
    """In bytes."""

    least: int
    # With the estimate's doubt, and a margin.
    likely: int


class Peaks:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._peaks: dict[int, tuple[Kind, int]] = {}
        self._fit: Fit | None = None
        self._news = 0
        self.largest = 0

    @property
    def smallest(self) -> int | None:
        memory = min((memory for _, memory in self._peaks.values()), default=0)
        return _bytes(math.log(MARGIN * memory / _UNIT)) if memory else None

    def add(self, trial: int, kind: Kind, memory: int) -> None:
        memory = max(memory, self._peaks.pop(trial, (kind, 0))[1])
        self._peaks[trial], self.largest = (kind, memory), max(self.largest, memory)
        if len(self._peaks) > _LATEST_TRIALS:
            del self._peaks[next(iter(self._peaks))]
        self._news += 1
        if self._news > len(self._peaks) / 8:
            self._fit = None

    def need(self, trial: int, kind: Kind) -> Need | None:
        if not self._peaks:
            return None
        if trial in self._peaks:
            mean = math.log(self._peaks[trial][1] / _UNIT)
            doubt = 0.0
        else:
            fit = self._fitted()
            features = self._shapes.of_kind(kind)
            mean = fit.mean(features)
            doubt = 1.5 * math.sqrt(fit.deviation(features) ** 2 + fit.scatter)
        # Allocators take more where there is more, so even a measured peak isn't all needed.
        least = mean - doubt - math.log(1.5)
        return Need(_bytes(least), _bytes(mean + doubt + math.log(MARGIN)))

    def _fitted(self) -> Fit:
        if self._fit is None:
            rows = [
                Row(self._shapes.of_kind(kind), math.log(memory / _UNIT), 1e-4, scattered=True)
                for kind, memory in self._peaks.values()
            ]
            self._fit = Fit(rows, self._shapes.prior)
            self._news = 0
        return self._fit


def _bytes(logarithm: float) -> int:
    return math.ceil(_UNIT * math.exp(min(20, math.ceil(logarithm / _STEP) * _STEP)))
