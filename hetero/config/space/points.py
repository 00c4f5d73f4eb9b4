"""From a point to the values that the config gets, and from such values back to a point."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hetero.config.space.dimensions import Dimension, Interval, Point, Space
from hetero.config.space.overrides import among, bare, parse, value_of

# Values as the config gets them, by their keys without `+`.
Wanted = Mapping[str, Any]


def params_of(space: Space, point: Point) -> dict[str, Any]:
    """The point's swept keys with their values as the config gets them."""
    params: dict[str, Any] = {}
    for entry in space.swept:
        if entry.name in point and (not entry.variant or entry.active(point)):
            params.update(params_in(entry, point[entry.name]))
    return params


def params_in(dimension: Dimension, option: Any) -> dict[str, Any]:
    if not dimension.together:
        return {dimension.key: value_of(option)}
    overrides = map(parse, dimension.overrides(option))
    return {override.get_key_element(): override.value() for override in overrides}


def plain(params: Mapping[str, Any]) -> dict[str, Any]:
    return {bare(key): value for key, value in params.items()}


def has(params: Mapping[str, Any], wanted: Wanted) -> bool:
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
        return [option for option in values if has(params_in(dimension, option), wanted)]
    [number] = wanted.values()
    is_number = type(number) in (int, float) and math.isfinite(number)
    return [dimension.nearest(number)] if is_number and dimension.nearest(number) == number else []


def tries(space: Space, wanted: Wanted, seed: object) -> Iterator[Point | None]:
    """Without end: `locate`, with the other keys drawn at random."""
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
