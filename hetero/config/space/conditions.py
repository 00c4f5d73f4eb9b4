"""Turns each `when` into a condition on a point, or settles it where its key isn't swept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hetero.config.space.dimensions import Condition, Dimension, Interval, Space
from hetero.config.space.overrides import among, bare, parse
from hetero.config.space.points import params_in
from hetero.errors import UsageError, suggestion

# A key's ranges, each with its `when`.
Ranges = Sequence[tuple[Dimension, dict[str, Any]]]


def with_conditions(entries: dict[str, str | Ranges], configured: Callable[[str], Any]) -> Space:
    """`entries` is by key. `configured` gives the value of a key that isn't among them."""
    settling = _Settling(entries, configured)
    final: list[str | Dimension] = []
    for key, entry in entries.items():
        final += [entry] if isinstance(entry, str) else settling.settle(key, ())
    ordered = (dimension for ranges in settling.settled.values() for dimension in ranges)
    return Space(tuple(final), tuple(ordered))


def check_group_conditions(key: str, when: dict[str, Any], loader: Any) -> None:
    """A mistyped option would look like a condition that this sweep happens never to meet."""
    for name, wanted in when.items():
        options = loader.get_group_options(bare(name).partition("@")[0])
        for option in wanted if isinstance(wanted, list) else [wanted]:
            if options and option is not None and str(option) not in options:
                raise UsageError(
                    f"The condition of {key} wants {name} to be '{option}', but that config group "
                    f"has: {', '.join(options)}.{suggestion(str(option), options)}"
                )


class _Settling:
    def __init__(self, entries: dict[str, str | Ranges], configured: Callable[[str], Any]) -> None:
        self._entries = entries
        self._configured = configured
        # By each key that is set, also as one of several: the entry that sets it.
        self._owners: dict[str, str] = {}
        for key, entry in entries.items():
            members = () if isinstance(entry, str) else (m for d, _ in entry for m in d.together)
            self._owners.update(dict.fromkeys(map(bare, (key, *members)), key))
        # By key, after those that it depends on: its ranges that can be active.
        self.settled: dict[str, list[Dimension]] = {}

    def settle(self, key: str, path: tuple[str, ...]) -> list[Dimension]:
        if bare(key) in path:
            circle = " -> ".join((*path, bare(key)))
            raise UsageError(f"The conditions in params form a circle: {circle}.")
        if key not in self.settled:
            ranges = self._entries[key]
            found = list[Dimension]()
            assert not isinstance(ranges, str)
            for dimension, when in ranges:
                condition = self._condition(bare(key), when, (*path, bare(key)))
                earlier = tuple(other.when for other in found)
                if condition is not None and all(earlier):
                    found.append(replace(dimension, when=condition, unless=earlier))
            numbered = [replace(entry, variant=n) for n, entry in enumerate(found, 1)]
            self.settled[key] = numbered if len(found) > 1 else found
        return self.settled[key]

    def _condition(self, key: str, when: dict[str, Any], path: tuple[str, ...]) -> Condition | None:
        """None if it can never hold."""
        parts = []
        possible = True
        for name, wanted in when.items():
            wanted = wanted if isinstance(wanted, list) else [wanted]
            owner = self._owners.get(bare(name))
            if owner is None:
                self._check_not_inside(key, name)
                possible &= among(self._configured(name), wanted)
            elif isinstance(entry := self._entries[owner], str):
                possible &= among(parse(entry).value(), wanted)
            else:
                ranges = self.settle(owner, path)
                allowed = [found for one in ranges for found in _allowed(key, one, name, wanted)]
                possible &= bool(allowed)
                parts.append((entry[0][0].name, tuple(dict.fromkeys(allowed))))
        return tuple(parts) if possible else None

    def _check_not_inside(self, key: str, name: str) -> None:
        """A key under a swept one has no single value that a condition could be checked against."""
        for outer, owner in self._owners.items():
            package = outer.rpartition("@")[2].replace("/", ".")
            if not isinstance(self._entries[owner], str) and name.startswith(f"{package}."):
                raise UsageError(
                    f"The condition of {key} is on {name}, which changes with the swept {outer}. "
                    f"Put the condition on {outer} itself."
                )


def _allowed(key: str, parent: Dimension, name: str, wanted: list[Any]) -> list[Any]:
    if isinstance(parent.values, Interval) or len(parent.values) > 10_000:
        raise UsageError(
            f"The condition of {key} is on {parent.key}, which is not a short list of values. "
            "A condition can only name a choice."
        )
    if bare(name) not in map(bare, parent.keys):
        raise UsageError(
            f"The condition of {key} is on {name}, which only names keys that change together. "
            f"Put it on one of them: {', '.join(parent.keys)}."
        )
    return [
        option
        for option in parent.values
        for own, value in params_in(parent, option).items()
        if bare(own) == bare(name) and among(value, wanted)
    ]
