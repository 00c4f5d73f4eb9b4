"""The values that a config has for its swept keys, and the point of a space nearest to them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from omegaconf import DictConfig

from hetero.config.space.composing import ABSENT, Composer, configured, is_interpolated
from hetero.config.space.dimensions import (
    Dimension,
    Interval,
    Point,
    Space,
    Wanted,
    plain,
)
from hetero.config.space.twins import all_narrowed, narrowed
from hetero.errors import UsageError
from hetero.record.overrides import among, bare, parse
from hetero.record.scores import finite
from hetero.secrets import active_secrets
from hetero.worker.resolver import before_placement

# Of one config group, so many options are composed to find a key that the default one lacks.
_MOST_OPTIONS = 32


class Defaults:
    """Finds each search's own values: those of the config with only its fixed overrides."""

    def __init__(self, space: Space, composer: Composer) -> None:
        self._space = space
        self._composer = composer
        keys = list(map(bare, space.keys))
        self._groups = {
            dimension.name
            for dimension in space.swept
            if any(composer.is_group(parse(f"{key}=0").key_or_group) for key in dimension.keys)
        }
        # The dimensions that can change another key's value other than by an interpolation.
        self._shaping = self._groups | {
            dimension.name
            for dimension in space.swept
            if any(key.startswith(f"{bare(own)}.") for key in keys for own in dimension.keys)
        }
        self._config = lru_cache(maxsize=2 * _MOST_OPTIONS)(self._compose)
        self._literals: dict[tuple[tuple[str, ...], str], Any] = {}

    def of(self, search: Space) -> Wanted:
        """By key, for those that have a value which says where to look in that search."""
        found: dict[str, Any] = {}
        for key in _chosen_keys(search):
            dimensions = [one for one in search.dimensions if key in map(bare, one.keys)]
            own = self._own_value(search, key, dimensions)
            hints = (_as_hint(search, dimension, key, own) for dimension in dimensions)
            hint = next((hint for hint in hints if hint is not ABSENT), ABSENT)
            if hint is not ABSENT and active_secrets().mask_all(hint) == hint:
                found[key] = hint
        return found

    def _own_value(self, search: Space, key: str, dimensions: list[Dimension]) -> Any:
        """Under the config's own options of the swept groups, if the key is swept under those.

        Otherwise it is the value on which the options agree under which it is swept.
        """
        groups = [one for one in search.dimensions if one.name in self._groups]
        groups = [one for one in groups if key not in map(bare, one.keys)]
        own = {group.name: self._own_option(search, group) for group in groups}
        if ABSENT not in own.values() and _may_apply(dimensions, own):
            value = self._value(search.pinned, key)
            if value is not ABSENT:
                return value
        start = {g.name: g.examples(2)[0] if own[g.name] is ABSENT else own[g.name] for g in groups}
        values = [
            self._value({**search.pinned, **options}, key)
            for options in _with_each_option(groups, start)
            if _may_apply(dimensions, options)
        ]
        values = [value for value in values if value is not ABSENT]
        return values[0] if len(set(map(repr, values))) == 1 else ABSENT

    def _own_option(self, search: Space, group: Dimension) -> Any:
        """The value of a dimension that leaves the config as it is, or `ABSENT`."""
        own = {key: self._value(search.pinned, key) for key in map(bare, group.keys)}
        for option in group.examples(_MOST_OPTIONS**2):
            params = plain(group.params(option))
            if all(among(value, [own[key]]) for key, value in params.items()):
                return option
        return ABSENT

    def _value(self, point: Point, key: str) -> Any:
        """The key's value where only these dimensions are set. Most searches share one config."""
        shaping = {name: value for name, value in point.items() if name in self._shaping}
        overrides = self._overrides(shaping)
        if (overrides, key) not in self._literals:
            config = self._config(overrides)
            is_literal = config is not None and not is_interpolated(config, key)
            self._literals[overrides, key] = [_read(config, key)] if is_literal else []
        known = self._literals[overrides, key]
        return known[0] if known else _read(self._config(self._overrides(point)), key)

    def _overrides(self, point: Point) -> tuple[str, ...]:
        return tuple(self._space.overrides(point))

    def _compose(self, overrides: tuple[str, ...]) -> DictConfig | None:
        """None where it takes a swept override, as for a mandatory config group."""
        with suppress(UsageError):
            return self._composer.compose(overrides)
        return None


def _chosen_keys(search: Space) -> list[str]:
    return list(dict.fromkeys(bare(key) for one in search.dimensions for key in one.keys))


def _with_each_option(groups: list[Dimension], start: Point) -> Iterator[Point]:
    for group in groups:
        for option in group.examples(_MOST_OPTIONS):
            yield {**start, group.name: option}


def _may_apply(dimensions: list[Dimension], options: Point) -> bool:
    """Whether one of them can be active beside these values of other dimensions."""
    return any(
        all(options[name] in allowed for name, allowed in dimension.when if name in options)
        for dimension in dimensions
    )


def _read(config: DictConfig | None, key: str) -> Any:
    """`ABSENT` too where it can't be resolved before a trial runs."""
    with suppress(UsageError), before_placement():
        return ABSENT if config is None else configured(config, key)
    return ABSENT


def _as_hint(search: Space, dimension: Dimension, key: str, own: Any) -> Any:
    """The swept value that `own` is, or else `own` if it is a number beside swept numbers."""
    if own is ABSENT or len(dimension.examples(2)) < 2:
        return ABSENT
    if not isinstance(dimension.values, Interval | range):
        column = _column(dimension, key)
        if len(set(map(repr, column))) < 2:
            return ABSENT
        for value in column:
            if _is_same(search, key, value, own):
                return value
        if sum(map(_is_number, column)) < 2:
            return ABSENT
    if isinstance(own, str):  # a number in quotes
        with suppress(ValueError):
            own = float(own)
    return own if _is_number(own) else ABSENT


def default_point(space: Space, defaults: Wanted) -> Wanted:
    """The nearest values that the space has. It leaves out a key whose condition may not hold."""
    point = dict(space.pinned)
    wanted: dict[str, Any] = {}
    # The dimensions whose values are left to the sampler.
    free: set[str] = set()
    for dimension in space.dimensions:
        if dimension.parents & free:
            free.add(dimension.name)
        if dimension.name in free or not dimension.active(point):
            continue
        own = {key: defaults[key] for key in map(bare, dimension.keys) if key in defaults}
        options = _nearest(space, dimension, own)
        if len(options) == 1:
            point[dimension.name] = options[0]
        else:
            free.add(dimension.name)
        # Rows of `together` that are equally near leave their other keys to the sampler.
        rows = [plain(dimension.params(option)) for option in options]
        if own and rows:
            same = (key for key in rows[0] if len({repr(r.get(key, ABSENT)) for r in rows}) == 1)
            wanted.update({key: rows[0][key] for key in same})
    return all_narrowed(space.twins, wanted)


def _nearest(space: Space, dimension: Dimension, own: Wanted) -> Sequence[Any]:
    """The dimension's values that are nearest to the config's. None may be near at all."""
    values = dimension.values
    if not own:
        examples = dimension.examples(2)
        return examples if len(examples) == 1 else []
    if isinstance(values, Interval | range):
        [number] = own.values()
        if not _is_number(number):
            return []
        half_a_step = abs(values.step) / 2 if isinstance(values, range) else 0
        return [dimension.nearest(number + half_a_step)]
    distances = [0.0] * len(values)
    rows = [plain(dimension.params(option)) for option in values]
    for key, value in own.items():
        for index, distance in enumerate(_distances(space, key, value, rows)):
            distances[index] += distance
    least = min(distances)
    nearest = [one for one, far in zip(values, distances, strict=True) if far == least]
    if least >= len(own):
        return []
    return nearest if dimension.together else nearest[:1]


def _distances(space: Space, key: str, own: Any, rows: list[dict[str, Any]]) -> Iterator[float]:
    """For each row: 0 for the same value, under 1 between numbers, and else 1."""
    numbers = list(filter(_is_number, [own, *(row[key] for row in rows if key in row)]))
    scale = math.log if all(number > 0 for number in numbers) else float
    width = scale(max(numbers)) - scale(min(numbers)) if numbers else 0
    for row in rows:
        if key in row and _is_same(space, key, row[key], own):
            yield 0
        elif width and _is_number(own) and _is_number(row.get(key)):
            yield (1 + abs(scale(row[key]) - scale(own)) / width) / 3
        else:
            yield 1


def _column(dimension: Dimension, key: str) -> list[Any]:
    assert not isinstance(dimension.values, Interval)
    rows = (plain(dimension.params(option)) for option in dimension.values)
    return [row[key] for row in rows if key in row]


def _is_same(space: Space, key: str, swept: Any, own: Any) -> bool:
    if (swept is None) != (own is None):  # the text None is no null
        return False
    return among(swept, [narrowed(space.twins, key, own)])


def _is_number(value: Any) -> bool:
    return not isinstance(value, bool) and finite(value) is not None
