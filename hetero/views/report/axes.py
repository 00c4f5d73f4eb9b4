"""From values to places on a chart, and the ticks that explain them."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from hetero.views.notation import spell

# Beyond this, differences overflow.
_LIMIT = 1e150


class Tick(NamedTuple):
    at: float
    label: str


class Axis(NamedTuple):
    """`low` lies at the pixel `start`, and `high` at `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False
    whole: bool = False

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def place(self, value: float) -> float:
        """A value that is off the axis lies at its end."""
        low, high, value = self.low, self.high, min(max(value, self.low), self.high)
        if self.log:
            low, high, value = math.log(low), math.log(high), math.log(value)
        return round(self.start + (self.end - self.start) * (value - low) / (high - low), 1)

    def ticks(self) -> list[Tick]:
        values = self._log_values() if self.log else self._even_values()
        for digits in (3, 5, 8, 12):
            labels = [spell(float(value), digits) for value in values]
            if all(map(math.isclose, map(float, labels), values)):
                break
        return [Tick(self.place(v), label) for v, label in zip(values, labels, strict=True)]

    def _even_values(self) -> list[float]:
        step = round_step((self.high - self.low) / 7)
        step = max(1, step) if self.whole else step
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [index * step for index in range(first, last + 1)]

    def _log_values(self) -> list[float]:
        first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        decades = math.log10(self.high) - math.log10(self.low)
        factors = (1, 2, 5) if decades < 2.2 else (1, 3) if decades < 3.2 else (1,)
        powers = range(first, last + 1, math.ceil(decades / 6))
        return list(filter(self.holds, (f * 10.0**power for power in powers for f in factors)))


def round_step(at_least: float) -> float:
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= at_least)


def fit(values: Sequence[float], start: float, end: float, log: bool | None = None) -> Axis:
    """An axis around the values. Unless told, it is logarithmic if that spreads them better."""
    low, high = (min(max(pick(values, default=0), -_LIMIT), _LIMIT) for pick in (min, max))
    if low > 1 / _LIMIT and high > 6 * low and (_crowd_low(values) if log is None else log):
        margin = min(10.0, (high / low) ** 0.04)
        return Axis(low / margin, high * margin, start, end, log=True)
    flat = high - low <= max(1e-9 * abs(high), 1 / _LIMIT)
    margin = max(abs(high) / 10, abs(high) < 1 / _LIMIT) if flat else (high - low) / 25
    whole = not flat and all(value.is_integer() for value in values)
    return Axis(low - margin, high + margin, start, end, whole=whole)


def fit_most(values: Sequence[float], shown: Sequence[float], start: float, end: float) -> Axis:
    """As `fit`, but a run that blew up doesn't flatten the others. `shown` always fits."""
    ordered = sorted(values)
    if len(ordered) >= 5:
        quarter, most = ordered[len(ordered) // 4], ordered[(len(ordered) - 1) * 3 // 4]
        if most > quarter:
            reach = 100 * most if ordered[0] > 0 else 20 * (most - quarter)
            ordered = [value for value in ordered if quarter - reach <= value <= most + reach]
    return fit([*ordered, *shown], start, end)


def _crowd_low(values: Sequence[float]) -> bool:
    """Whether a linear axis would have half of the values in its lowest quarter."""
    low, high = min(values), max(values)
    return statistics.median_low(values) < low + (high - low) / 4
