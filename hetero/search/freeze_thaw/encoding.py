"""Points as rows of numbers in [0, 1], and the points that lie near one."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from hetero.config.space.dimensions import Dimension, Interval, Point, Space, Wanted, any_value
from hetero.record.overrides import among, bare, value_of

Array = numpy.ndarray
# More names than this share columns.
_MOST_COLUMNS = 64


@dataclass(frozen=True)
class _Feature:
    """The columns of one key."""

    key: str
    # Its name in the config.
    name: str
    dimension: Dimension
    columns: Callable[[Any], Sequence[float]]
    # For a point in which the key is not active.
    absent: Sequence[float] = (0.5,)
    # Of a list: what the key is set to, for each of the dimension's values.
    settings: dict[Any, Any] | None = None

    def is_in(self, point: Point) -> bool:
        return self.dimension.name in point and self.dimension.active(point)

    def value(self, option: Any) -> Any:
        """As the config gets it."""
        setting = self.settings.get(option) if self.settings else option
        is_ranked = len(self.absent) == 1
        return as_number(setting) if is_ranked else value_of(setting)

    def nearest(self, value: Any) -> Sequence[float] | None:
        """The columns for a value of the config. A number outside the range has the nearest end."""
        number = as_number(value)
        if self.settings is None:
            return None if number is None else self.columns(self.dimension.nearest(number))
        options = {setting: option for option, setting in self.settings.items()}.values()
        if len(self.absent) > 1:
            same = (option for option in options if among(self.value(option), [value]))
            return next(map(self.columns, same), None)
        if number is None:
            return None
        known = sorted((self.value(option), *self.columns(option)) for option in options)
        return [float(numpy.interp(number, *zip(*known, strict=True)))]


class Encoding:
    """Turns points into rows for the model.

    Intervals keep their scale, listed numbers go by rank, and names lie equally far apart.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._features = [found for entry in space.dimensions for found in _features(entry)]
        self.keys = tuple(feature.key for feature in self._features)
        self.names = tuple(dict.fromkeys(feature.name for feature in self._features))
        widths = [len(feature.absent) for feature in self._features]
        # For each column, its key's place in `keys`.
        self.owners: Array = numpy.repeat(numpy.arange(len(widths)), widths)

    def rows(self, points: Sequence[Point]) -> Array:
        found = numpy.array([self._row(point) for point in points], dtype=float)
        return found.reshape(len(points), len(self.owners))

    def values(self, point: Point) -> Wanted:
        """By `names`."""
        features = (feature for feature in self._features if feature.is_in(point))
        return {one.name: one.value(point[one.dimension.name]) for one in features}

    def nearest_row(self, values: Wanted) -> Array:
        """NaN for a key that has no value there, or none that compares with the swept ones."""
        row: list[float] = []
        for feature in self._features:
            found = feature.nearest(values[feature.name]) if feature.name in values else None
            row += found or [math.nan] * len(feature.absent)
        return numpy.array(row)

    def near(self, point: Point, reach: float, generator: random.Random) -> Point:
        """A random neighbour.

        Intervals and ranges move by about `reach` of their width, and now and then a list changes.
        """

        def choose(dimension: Dimension) -> Any:
            values = dimension.values
            if not dimension.active(point):
                return any_value(dimension, generator)
            if not isinstance(values, Interval | range):
                keeps = generator.random() > reach
                return point[dimension.name] if keeps else any_value(dimension, generator)
            scale = _Scale.of(values)
            return scale.value(scale.place(point[dimension.name]) + generator.gauss(0, reach))

        return self._space.build(choose)

    def _row(self, point: Point) -> list[float]:
        row: list[float] = []
        for feature in self._features:
            has = feature.is_in(point)
            row += feature.columns(point[feature.dimension.name]) if has else feature.absent
        return row


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    log: bool

    @classmethod
    def of(cls, values: Interval | range) -> "_Scale":
        if isinstance(values, range):
            return cls(values[0], values[-1], log=False)
        ends = (values.low, values.high)
        low, high = map(math.log, ends) if values.log else ends
        return cls(low, high, values.log)

    def place(self, value: Any) -> float:
        """The value's place in [0, 1]."""
        number = as_number(value)
        if number is None or self.low == self.high or (self.log and number <= 0):
            return 0.5
        number = math.log(number) if self.log else number
        # Halves, so that the width of no interval overflows.
        return (number / 2 - self.low / 2) / (self.high / 2 - self.low / 2)

    def value(self, place: float) -> float:
        place = min(max(place, 0), 1)
        number = (1 - place) * self.low + place * self.high
        return math.exp(number) if self.log else number


def _features(dimension: Dimension) -> list[_Feature]:
    values = dimension.values
    name = bare(dimension.key)
    if isinstance(values, Interval | range):
        scale = _Scale.of(values)
        return [_Feature(dimension.label, name, dimension, lambda value: (scale.place(value),))]
    if not dimension.together:
        return _listed(dimension.label, name, dimension, {value: value for value in values})
    members = {value: _by_key(dimension.overrides(value)) for value in values}
    features = []
    for key in dict.fromkeys(key for own in members.values() for key in own):
        settings = {value: own.get(key) for value, own in members.items()}
        features += _listed(f"{dimension.label}: {key}", bare(key), dimension, settings)
    return features


def _by_key(overrides: Iterable[str]) -> dict[str, str]:
    parts = (line.partition("=") for line in overrides)
    return {key: setting for key, _, setting in parts}


def _listed(key: str, name: str, dimension: Dimension, settings: dict[Any, Any]) -> list[_Feature]:
    distinct = list(dict.fromkeys(settings.values()))
    if len(distinct) < 2:
        return []
    if all(as_number(setting) is not None for setting in distinct):
        ranked = enumerate(sorted(distinct, key=float))
        table = {setting: [rank / (len(distinct) - 1)] for rank, setting in ranked}
        absent = [0.5]
    else:
        table = dict(zip(distinct, corners(len(distinct)), strict=True))
        absent = [0.0] * len(table[distinct[0]])
    by_value = {value: table[setting] for value, setting in settings.items()}
    # A trial from before `--extend` may have a value that is no longer swept.
    return [_Feature(key, name, dimension, lambda own: by_value.get(own, absent), absent, settings)]


def corners(count: int) -> list[list[float]]:
    """The columns for so many names, which lie 1 apart."""
    rows = (numpy.eye(min(count, _MOST_COLUMNS)) / math.sqrt(2)).tolist()
    return [rows[place % len(rows)] for place in range(count)]


def as_number(value: Any) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None
