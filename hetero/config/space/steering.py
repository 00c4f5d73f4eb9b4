"""What `hetero steer` has changed about a sweep, and the searches that follow from it.

It lies over the launch's own settings, and is no part of the sweep's identity. So the original
command and `--extend` still describe the same sweep.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.errors import HydraException

from hetero.config.settings import Settings, read_setting
from hetero.config.space.dimensions import Point, Space, Wanted, params_of, tries
from hetero.config.space.searches import (
    SearchPlan,
    checked_point,
    count_points,
    has_point,
    has_points,
    none_meets,
    with_room,
)
from hetero.config.space.study import Study, check_size
from hetero.config.space.where import Where
from hetero.errors import UsageError
from hetero.record.overrides import key_of, parse
from hetero.record.state import SweepState
from hetero.text import all_of

SWEEPER = "hydra.sweeper."
_NUMBERS = ("n_trials", "n_jobs", "time_budget")
# Each change adds to these, and an empty one takes back what steering has added.
_LISTS = ("where", "enqueue")
STEERABLE = (*_NUMBERS, *_LISTS)
# A new condition is computed at so many random points of each search, to find its errors.
_TRIED_POINTS = 64
# By search: the point of each of its trials, without the repeats.
Drawn = Mapping[int, Sequence[Point]]


@dataclass(frozen=True)
class Steering:
    """The changes that hold. The journal has them in this form."""

    numbers: Mapping[str, Any] = field(default_factory=dict)
    # The launch's own values of those settings.
    replaced: Mapping[str, Any] = field(default_factory=dict)
    where: Sequence[str] = ()
    enqueue: Sequence[Wanted] = ()

    @classmethod
    def of(cls, state: SweepState) -> "Steering":
        return cls(**(state.launch.steering or {}))

    def __bool__(self) -> bool:
        return bool(self.numbers or self.where or self.enqueue)

    def changed(self, study: Study, changes: Mapping[str, Any]) -> "Steering":
        """Adds the changes, and refuses conditions and points that a launch would refuse."""
        numbers = {name: changes[name] for name in _NUMBERS if name in changes}
        replaced = {name: getattr(study.settings, name) for name in numbers}
        where = _added(self.where, changes.get("where"))
        spaces = Steering(where=where).spaces(study, strict=True)
        if changes.get("where"):
            Where((), study.space, study.composer).check_typed(changes["where"])
            _check_where(spaces, [*study.settings.where, *where])
        points = changes.get("enqueue")
        if points:
            try:
                points = [checked_point(study.space, spaces, point) for point in points]
            except UsageError as error:
                narrowed = f" Steering has set where to: {all_of(where)}." if where else ""
                raise UsageError(f"{error}{narrowed}") from None
        return Steering(
            {**self.numbers, **numbers},
            {**self.replaced, **replaced},
            where,
            _added(self.enqueue, points),
        )

    def at_launch(self, settings: Settings, typed: Collection[str]) -> "Steering":
        """What still holds at a later launch. `typed` are the overrides of `hetero resume`.

        A number holds until a launch is given one, or has another than steering has replaced.
        """
        given = set(map(_setting, typed))
        replaced = {
            name: value
            for name, value in self.replaced.items()
            if name not in given and getattr(settings, name) == value
        }
        emptied: dict[str, Any] = {_setting(line): () for line in typed if self.is_lifted_by(line)}
        numbers = {name: self.numbers[name] for name in replaced}
        return replace(self, numbers=numbers, replaced=replaced, **emptied)

    def is_lifted_by(self, override: str) -> bool:
        """Whether it only takes back what steering has added to a list, and leaves the launch's."""
        name = _setting(override)
        is_empty = override.partition("=")[2] in ("[]", "null", "")
        return name in _LISTS and is_empty and bool(getattr(self, name))

    def check_allows(self, study: Study, added: Sequence[Wanted]) -> None:
        """Refuses an extension whose `added` values `where` would keep from running."""
        spaces = self.spaces(study)
        for wanted in added:
            was_possible = any(has_point(search.space, wanted) for search in study.searches)
            if was_possible and not any(has_point(space, wanted) for space in spaces):
                values = " ".join(f"{key}={value}" for key, value in wanted.items())
                raise UsageError(
                    f"The extension adds {values}, which would never run: the sweep was steered, "
                    f"so that new points must meet {all_of(self.where)}. To lift that, add "
                    f"'{SWEEPER}where=[]'. Nothing was changed."
                )

    def applied(self, study: Study, drawn: Drawn) -> Study:
        """The launch's study with these changes. It keeps its searches, in their order."""
        if not self:
            return study
        settings = replace(study.settings, **self.numbers)
        searches = study.searches
        if "n_trials" in self.numbers or self.where or self.enqueue:
            spaces = self.spaces(study)
            searches = tuple(
                self._plan(search, settings, spaces[index], drawn.get(index, ()))
                for index, search in enumerate(searches)
            )
        steered = replace(study, settings=settings, searches=searches)
        check_size(steered)
        return steered

    def spaces(self, study: Study, strict: bool = False) -> list[Space]:
        """Each search's space, with these conditions on top of the launch's."""
        if not self.where:
            return [search.space for search in study.searches]
        where = Where([*study.settings.where, *self.where], study.space, study.composer)
        where.strict = strict
        return [replace(search.space, where=where) for search in study.searches]

    def _plan(
        self, search: SearchPlan, settings: Settings, space: Space, drawn: Sequence[Point]
    ) -> SearchPlan:
        if not has_points(space):
            # It keeps its wider space, since a sampler would look for a point without end.
            return replace(search, n_points=len(drawn), enqueued=(), warm=())
        n_points = count_points(settings, search.space)
        size = space.size()
        # A sampler that learns repeats points, and so would end with some untried.
        tries_each_once = settings.sampler.name in ("grid", "random") or size == 1
        if self.where and size is not None and tries_each_once:
            outside = sum(not space.allows(point) for point in drawn)
            n_points = min(n_points, outside + size)
        enqueued = _added(search.enqueued, self.enqueue or None)
        plan = replace(
            search,
            space=space,
            n_points=n_points,
            enqueued=tuple(wanted for wanted in enqueued if has_point(space, wanted)),
            warm=tuple(wanted for wanted in search.warm if has_point(space, wanted)),
        )
        return with_room(plan, [params_of(space, point) for point in drawn])


def read_changes(overrides: Sequence[str]) -> dict[str, Any]:
    """The checked value of each setting that the overrides name. Nothing in them is resolved."""
    changes: dict[str, Any] = {}
    for line in overrides:
        key, equals, text = line.partition("=")
        name = key.lstrip("+").removeprefix(SWEEPER)
        if name in STEERABLE and not key.lstrip("+").startswith(SWEEPER):
            raise UsageError(f"'{key}' is no setting. Write {SWEEPER}{name}={text}.")
        if name not in STEERABLE or not equals:
            raise UsageError(
                f"'{line}' can't be steered. In a running sweep, only these keys of hydra.sweeper "
                f"can be given a value: {', '.join(STEERABLE)}. For others, stop the sweep and "
                "use hetero resume."
            )
        if name in _NUMBERS and text.startswith("+"):
            raise UsageError(f"{name} is the new total, and not what is added. Give it without +.")
        value = read_setting(name, _value(name, text))
        is_another = name in _LISTS and value
        changes[name] = (*changes.get(name, ()), *value) if is_another else value
    return changes


def _setting(override: str) -> str:
    return key_of(override).removeprefix(SWEEPER)


def _value(name: str, text: str) -> Any:
    try:
        override = parse(f"{name}={text}")
    except HydraException:
        return text  # such as a condition, whose quotes the shell has taken
    if override.is_sweep_override():
        raise UsageError(f"{SWEEPER}{name}={text} has several values. Give one, or a list in [].")
    return override.value()


def _added(earlier: Sequence[Any], new: Sequence[Any] | None) -> tuple[Any, ...]:
    if new is None:
        return tuple(earlier)
    found: list[Any] = list(earlier) if new else []
    for entry in new:
        if entry not in found:
            found.append(entry)
    return tuple(found)


def _check_where(spaces: Sequence[Space], conditions: Sequence[str]) -> None:
    for space in spaces:
        list(itertools.islice(tries(space, {}, 0), _TRIED_POINTS))
    if not any(map(has_points, spaces)):
        raise none_meets(conditions)
