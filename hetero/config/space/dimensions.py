"""A search space. A point maps each active dimension's name to a number or an override's text."""

import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from hetero.config.space.twins import Exactly, Twins
from hetero.record.overrides import among, bare, parse, value_of

Point = dict[str, Any]
Listing = Callable[["Dimension"], Sequence[Any]]
# It holds if each of the named dimensions has one of the given values.
Condition = tuple[tuple[str, tuple[Any, ...]], ...]
# Testing so many points against `where` takes about a second.
_MOST_TESTED = 50_000
# Values as the config gets them, by their keys without `+`.
Wanted = Mapping[str, Any]


@dataclass(frozen=True)
class Interval:
    """All numbers between two ends, which are included."""

    low: float
    high: float
    integer: bool = False
    log: bool = False


@dataclass(frozen=True)
class Dimension:
    """One swept key with its values, and the condition under which a point has it."""

    # The left side of the override, such as `+optimizer.lr` or `db@backup`.
    key: str
    values: Sequence[Any] | Interval
    # Whether neighbouring values are alike, as in a range.
    ordered: bool = False
    when: Condition = ()
    # Of a key with several ranges: its place among them, from 1, and the earlier ones' conditions.
    variant: int = 0
    unless: tuple[Condition, ...] = ()
    # The keys that change as one. `key` is then only a name, and a value is overrides in JSON.
    together: tuple[str, ...] = ()

    @cached_property
    def name(self) -> str:
        """Its name in a point. Tune reads a slash as nesting."""
        name = self.key.replace("/", "|")
        return f"{name}_" if name == "scaling_config" else name

    @cached_property
    def label(self) -> str:
        """Its name in the `param_space`, where each range of a key has an entry of its own."""
        return f"{self.name}#{self.variant}" if self.variant else self.name

    @property
    def keys(self) -> tuple[str, ...]:
        return self.together or (self.key,)

    @property
    def parents(self) -> set[str]:
        return {name for condition in (self.when, *self.unless) for name, _ in condition}

    def active(self, point: Point) -> bool:
        return _holds(self.when, point) and not any(_holds(other, point) for other in self.unless)

    def overrides(self, value: Any) -> list[str]:
        return list(json.loads(value)) if self.together else [f"{self.key}={value}"]

    def params(self, option: Any) -> dict[str, Any]:
        """The keys that one of its values sets, with their values as the config gets them."""
        if not self.together:
            return {self.key: value_of(option)}
        overrides = map(parse, self.overrides(option))
        return {override.get_key_element(): override.value() for override in overrides}

    def nearest(self, value: Any) -> Any:
        """`value` as a plain value of this dimension: samplers and PBT don't keep to the ends."""
        value = value.item() if hasattr(value, "item") else value
        values = self.values
        if isinstance(values, Interval):
            inside = min(max(value, values.low), values.high)
            return round(inside) if values.integer else float(inside)
        if isinstance(values, range):
            rising = values if values.step > 0 else values[::-1]
            index = int((value - rising[0]) // rising.step)
            return rising[min(max(index, 0), len(rising) - 1)]
        return value

    def examples(self, most: int) -> Sequence[Any]:
        """Up to `most` values, the two ends among them."""
        values = self.values
        if isinstance(values, Interval):
            return [self.nearest(values.low), self.nearest(values.high)]
        return values if len(values) <= most else [*values[: most - 1], values[-1]]


class Constraint(Protocol):
    """Rules out some of a space's points, as `where` does."""

    # The dimensions whose values it may depend on.
    names: set[str]

    def allows(self, point: Point) -> bool: ...

    def rules_out(self, params: Wanted) -> bool:
        """Whether no point with these values is allowed, whatever its others are."""


@dataclass(frozen=True)
class Space:
    """The overrides of all of a sweep's trials: those that are fixed, and those to choose."""

    # Fixed overrides and dimensions, in the order in which a trial gets them.
    entries: tuple[str | Dimension, ...]
    # The dimensions that are left to choose, each after those that it depends on.
    dimensions: tuple[Dimension, ...]
    # In one search of `for_each`: what all of its points have.
    pinned: Point = field(default_factory=dict)
    where: Constraint | None = None
    # By the keys without `+`. In a point, a float among them is text, so that it equals no other.
    twins: Twins = field(default_factory=dict)

    @property
    def fixed(self) -> list[str]:
        return [entry for entry in self.entries if isinstance(entry, str)]

    @cached_property
    def swept(self) -> list[Dimension]:
        """All dimensions, pinned or not, in the order of `entries`."""
        return [entry for entry in self.entries if isinstance(entry, Dimension)]

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for dimension in self.swept for key in dimension.keys))

    def overrides(self, point: Point) -> list[str]:
        lines: list[str] = []
        for entry in self.entries:
            if isinstance(entry, str):
                lines.append(entry)
            elif entry.name in point and (not entry.variant or entry.active(point)):
                lines += entry.overrides(point[entry.name])
        return lines

    def allows(self, point: Point) -> bool:
        return self.where is None or self.where.allows(point)

    def build(self, choose: Callable[[Dimension], Any]) -> Point:
        """A point, asking `choose` for the value of each dimension that is active."""
        point = dict(self.pinned)
        for dimension in self.dimensions:
            if dimension.active(point):
                point[dimension.name] = dimension.nearest(choose(dimension))
        return point

    def example(self, chosen: Point) -> Point:
        """The point with these values, and the first one of each other dimension."""
        return self.build(lambda entry: chosen.get(entry.name, entry.examples(2)[0]))

    def grid(self, values_of: Listing | None = None) -> Iterator[Point]:
        """Every point, lazily, in the order of Hydra's basic sweeper."""
        return filter(self.allows, _grid(self.dimensions, self.pinned, values_of or _listed))

    def size(self) -> int | None:
        """The number of points, counted without listing them; None if there is an interval.

        Where too many would have to be tested against `where`, that is left aside.
        """
        return self._size

    def split(self, names: Sequence[str]) -> Iterator["Space"]:
        """A space for each combination of those dimensions' values."""
        outer = [dimension for dimension in self.dimensions if dimension.name in names]
        for pinned in _grid(outer, {}, _listed):
            known = set(pinned)
            inner = []
            for entry in self.dimensions:
                if entry.name not in names and _may_be_active(entry, pinned, known, names):
                    inner.append(entry)
                    known.add(entry.name)
            yield replace(self, dimensions=tuple(inner), pinned=pinned)

    def is_counted(self) -> bool:
        """Whether `size` has tested the points against `where`."""
        if any(isinstance(dimension.values, Interval) for dimension in self.dimensions):
            return False
        names = self._deciding(with_where=True)
        tested = [dimension for dimension in self.dimensions if dimension.name in names]
        return math.prod(len(_listed(dimension)) for dimension in tested) <= _MOST_TESTED

    def deciding_points(self) -> Iterator[Point]:
        """In a finite space: the values of the dimensions on which others or `where` depend."""
        counted = self.is_counted()
        names = self._deciding(with_where=counted)
        points = _grid([d for d in self.dimensions if d.name in names], self.pinned, _listed)
        return filter(self.allows, points) if counted else points

    def _deciding(self, with_where: bool) -> set[str]:
        names = {name for dimension in self.dimensions for name in dimension.parents}
        if self.where and with_where:
            names |= self.where.names
        return names

    @cached_property
    def _size(self) -> int | None:
        if any(isinstance(dimension.values, Interval) for dimension in self.dimensions):
            return None
        names = self._deciding(with_where=self.is_counted())
        leaves = [dimension for dimension in self.dimensions if dimension.name not in names]
        return sum(
            math.prod(len(_listed(leaf)) for leaf in leaves if leaf.active(point))
            for point in self.deciding_points()
        )


def _holds(condition: Condition, point: Point) -> bool:
    return all(name in point and point[name] in allowed for name, allowed in condition)


def _may_be_active(entry: Dimension, pinned: Point, known: set[str], names: Sequence[str]) -> bool:
    settled = tuple(part for part in entry.when if part[0] in names)
    return (
        _holds(settled, pinned)
        and all(name in known for name, _ in entry.when)
        and not any(_holds(other, pinned) for other in entry.unless)
    )


def _listed(dimension: Dimension) -> Sequence[Any]:
    assert not isinstance(dimension.values, Interval)
    return dimension.values


def _grid(dimensions: Sequence[Dimension], point: Point, values_of: Listing) -> Iterator[Point]:
    if not dimensions:
        yield dict(point)
    elif not dimensions[0].active(point):
        yield from _grid(dimensions[1:], point, values_of)
    else:
        for value in values_of(dimensions[0]):
            yield from _grid(dimensions[1:], {**point, dimensions[0].name: value}, values_of)


def params_of(space: Space, point: Point) -> dict[str, Any]:
    """The point's swept keys with their values as the config gets them."""
    params: dict[str, Any] = {}
    for entry in space.swept:
        if entry.name in point and (not entry.variant or entry.active(point)):
            params.update(entry.params(point[entry.name]))
    return params


def plain(params: Mapping[str, Any]) -> dict[str, Any]:
    """The same values, by their keys without `+`."""
    return {bare(key): value for key, value in params.items()}


def has(params: Mapping[str, Any], wanted: Wanted) -> bool:
    """Whether `params` has all of the `wanted` values."""
    own = plain(params)
    return all(key in own and among(own[key], [value]) for key, value in wanted.items())


def locate(space: Space, wanted: Wanted, fill: Callable[[Dimension], Any]) -> Point | None:
    """The point with the `wanted` values, and those of `fill` for the rest, if there is one."""
    outside: list[Dimension] = []

    def choose(dimension: Dimension) -> Any:
        own = {key: wanted[key] for key in map(bare, dimension.keys) if key in wanted}
        found = options_with(dimension, own) if own else []
        if own and not found:
            outside.append(dimension)
        if len(found) == 1:
            return found[0]
        filled = fill(dimension)
        return found[0] if found and filled not in found else filled

    point = space.build(choose)
    fits = not outside and has(params_of(space, point), wanted) and space.allows(point)
    return point if fits else None


def options_with(dimension: Dimension, wanted: Wanted) -> list[Any]:
    """The values of the dimension that give its keys the `wanted` ones."""
    values = dimension.values
    if not isinstance(values, Interval | range):
        return [option for option in values if has(dimension.params(option), wanted)]
    [value] = wanted.values()
    number = value.value if isinstance(value, Exactly) else value
    if type(number) not in (int, float) or not math.isfinite(number):
        return []
    nearest = dimension.nearest(number)
    return [nearest] if nearest == value else []


def tries(space: Space, wanted: Wanted, seed: object) -> Iterator[Point | None]:
    """Tries `locate` without end, each time with the other keys drawn at random."""
    generator = random.Random(str(seed))
    while True:
        yield locate(space, wanted, lambda dimension: any_value(dimension, generator))


def any_value(dimension: Dimension, generator: random.Random) -> Any:
    values = dimension.values
    if not isinstance(values, Interval):
        return generator.choice(values)
    if values.log:
        return math.exp(generator.uniform(math.log(values.low), math.log(values.high)))
    return generator.uniform(values.low, values.high)
