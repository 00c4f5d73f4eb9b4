"""Keeps `1`, `1.0` and `true` apart, which Python takes as equal. Such values are twins.

Where a key has no twins, `0` still finds its value `0.0`, as whoever typed that would expect.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

# By key: the numbers that it has in more than one type.
Twins = Mapping[str, Collection[float]]


@dataclass(frozen=True, eq=False, repr=False)
class Exactly:
    """Stands for a value in comparisons, and equals none of its twins."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return same(self.value, other.value if isinstance(other, Exactly) else other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)

    def __str__(self) -> str:
        return str(self.value)


def same(one: Any, other: Any) -> bool:
    """Whether the values are equal, and of the same types throughout."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    return type(one) is type(other) and one == other


def twins_in(rows: Iterable[Mapping[str, Any]]) -> Twins:
    """The twins among the values that the rows give to each key."""
    types = defaultdict[tuple[str, float], set[type]](set)
    for row in rows:
        for key, value in row.items():
            if isinstance(value, int | float):
                types[key, value].add(type(value))
    twins = defaultdict[str, set[float]](set)
    for (key, number), found in types.items():
        if len(found) > 1:
            twins[key].add(number)
    return dict(twins)


def is_twin(twins: Twins, key: str, value: Any) -> bool:
    return isinstance(value, int | float) and value in twins.get(key, ())


def narrowed(twins: Twins, key: str, value: Any) -> Any:
    """What to compare the key's values with, to find this one and none of its twins."""
    return Exactly(value) if is_twin(twins, key, value) else value


def all_narrowed(twins: Twins, wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {key: narrowed(twins, key, value) for key, value in wanted.items()}
