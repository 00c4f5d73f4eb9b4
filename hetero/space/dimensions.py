"""A search space. A point maps each active dimension's name to a number or an override's text."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Point = dict[str, Any]
Listing = Callable[["Dimension"], Sequence[Any]]


@dataclass(frozen=True)
class Interval:
    """Both ends are included."""

    low: float
    high: float
    integer: bool = False
    log: bool = False


@dataclass(frozen=True)
class Dimension:
    # The left side of the override, such as `+optimizer.lr` or `db@backup`.
    key: str
    values: Sequence[Any] | Interval
    # Whether neighbouring values are alike, as in a range.
    ordered: bool = False
    # It is active only if each of the named dimensions has one of the given values.
    when: tuple[tuple[str, tuple[Any, ...]], ...] = ()

    @property
    def name(self) -> str:
        """Its name in the `param_space`. Tune reads a slash as nesting."""
        name = self.key.replace("/", "|")
        return f"{name}_" if name == "scaling_config" else name

    def active(self, point: Point) -> bool:
        return all(name in point and point[name] in allowed for name, allowed in self.when)

    def nearest(self, value: Any) -> Any:
        """`value` as a plain value of this dimension: samplers and PBT don't keep to the ends."""
        value = value.item() if hasattr(value, "item") else value
        values = self.values
        if isinstance(values, Interval):
            inside = min(max(value, values.low), values.high)
            return round(inside) if values.integer else float(inside)
        if isinstance(values, range):
            rising = values if values.step > 0 else values[::-1]
            return rising[min(max(int((value - rising[0]) // rising.step), 0), len(rising) - 1)]
        return value

    def examples(self, most: int) -> Sequence[Any]:
        """Up to `most` values, the two ends among them."""
        values = self.values
        if isinstance(values, Interval):
            return [self.nearest(values.low), self.nearest(values.high)]
        return values if len(values) <= most else [*values[: most - 1], values[-1]]


@dataclass(frozen=True)
class Space:
    # Fixed overrides and dimensions, in the order in which a trial gets them.
    entries: tuple[str | Dimension, ...]
    # The dimensions again, each after those that it depends on.
    dimensions: tuple[Dimension, ...]

    @property
    def fixed(self) -> list[str]:
        return [entry for entry in self.entries if isinstance(entry, str)]

    def overrides(self, point: Point) -> list[str]:
        return [
            entry if isinstance(entry, str) else f"{entry.key}={point[entry.name]}"
            for entry in self.entries
            if isinstance(entry, str) or entry.name in point
        ]

    def build(self, choose: Callable[[Dimension], Any]) -> Point:
        """A point, asking `choose` for the value of each dimension that is active."""
        point: Point = {}
        for dimension in self.dimensions:
            if dimension.active(point):
                point[dimension.name] = dimension.nearest(choose(dimension))
        return point

    def grid(self, values_of: Listing | None = None) -> Iterator[Point]:
        """Lazily, in the order of Hydra's basic sweeper."""
        return _grid(self.dimensions, {}, values_of or _listed)

    def size(self) -> int | None:
        """The number of points, counted without listing them; None if there is an interval."""
        if any(isinstance(dimension.values, Interval) for dimension in self.dimensions):
            return None
        deciding = {name for dimension in self.dimensions for name, _ in dimension.when}
        parents = [dimension for dimension in self.dimensions if dimension.name in deciding]
        leaves = [dimension for dimension in self.dimensions if dimension.name not in deciding]
        return sum(
            math.prod(len(_listed(leaf)) for leaf in leaves if leaf.active(point))
            for point in _grid(parents, {}, _listed)
        )


def _listed(dimension: Dimension) -> Sequence[Any]:
    assert not isinstance(dimension.values, Interval)
    return dimension.values


def _grid(dimensions: Sequence[Dimension], point: Point, values_of: Listing) -> Iterator[Point]:
    if not dimensions:
        yield point
    elif not dimensions[0].active(point):
        yield from _grid(dimensions[1:], point, values_of)
    else:
        for value in values_of(dimensions[0]):
            yield from _grid(dimensions[1:], {**point, dimensions[0].name: value}, values_of)
