"""A sweep's searches: one for each combination of `for_each`.

Each has its space, its budget, and the points from `enqueue` and `warm_start` that run first.
"""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hetero.config.settings import MAX_TRIALS, Settings
from hetero.config.space.dimensions import (
    Dimension,
    Interval,
    Point,
    Space,
    Wanted,
    has,
    options_with,
    params_of,
    plain,
    tries,
)
from hetero.config.space.grammar import flat
from hetero.config.space.priors import Prior
from hetero.config.space.twins import all_narrowed
from hetero.config.space.warm_start import POINTS_PER_FOLDER, WarmStart
from hetero.errors import UsageError, suggestion
from hetero.record.overrides import among, bare
from hetero.text import all_of, some_of

DEFAULT_TRIALS = 20
MAX_SEARCHES = 10_000
# A point that so many random draws don't find counts as one that isn't there.
_MOST_TRIES = 20_000
_MOST_SECONDS = 3
# A point that nobody has asked for gets fewer.
_FEW_TRIES = 100


@dataclass(frozen=True)
class SearchPlan:
    """What one search is to run: how many points, from which space, and which of them first."""

    space: Space
    n_points: int
    # The values of the points that run first: those that the user names, and then the config's own
    # and the best of earlier sweeps.
    enqueued: tuple[Wanted, ...] = ()
    warm: tuple[Wanted, ...] = ()
    prior: Prior = field(default_factory=Prior)
    # The folders of `warm_start` that points in `warm` are from.
    warm_from: tuple[str, ...] = ()

    @property
    def given(self) -> dict[str, Any]:
        """Its values of the `for_each` keys."""
        return params_of(self.space, self.space.pinned)

    def n_trials(self, settings: Settings) -> int:
        """The number of its trials, with the repeats."""
        repeats = settings.repeats
        top = settings.repeat_top
        points = self.n_points
        if top:
            return points + repeats * min(top, points)
        return points * repeats


def plan_searches(
    space: Space, settings: Settings, warm: WarmStart | None = None
) -> tuple[SearchPlan, ...]:
    """A search for each combination of `for_each` in which a point meets `where`."""
    spaces = [part for part in space.split(_outer_names(space, settings)) if has_points(part)]
    if not spaces:
        raise none_meets(settings.where)
    enqueued = [checked_point(space, spaces, point) for point in settings.enqueue]
    plans = []
    for part in spaces:
        own = tuple(w for w in enqueued if has_point(part, w))
        n_points = count_points(settings, part)
        # The sampler keeps at least half of the budget.
        room = min(max(1, n_points // 2), n_points - len(own))
        most = max(0, min(room, POINTS_PER_FOLDER * len(settings.warm_start)))
        plan = SearchPlan(part, n_points, own)
        plans.append(_with_best_points(plan, warm, most) if warm else plan)
    return tuple(plans)


def with_first(plan: SearchPlan, wanted: Wanted) -> SearchPlan:
    """Puts a point at the head of `warm`, if it is new, has room and meets `where`."""
    space = plan.space
    given = (*plan.enqueued, *plan.warm)
    if not wanted or len(given) >= plan.n_points or any(has(point, wanted) for point in given):
        return plan
    if all(point is None for point in itertools.islice(tries(space, wanted, 0), _FEW_TRIES)):
        return plan
    return replace(plan, warm=(wanted, *plan.warm))


def with_room(plan: SearchPlan, drawn: Sequence[Wanted]) -> SearchPlan:
    """Adds points to its budget, so that one enqueued later runs also if that is spent."""
    waiting = sum(not any(has(params, wanted) for params in drawn) for wanted in plan.enqueued)
    return replace(plan, n_points=max(plan.n_points, len(drawn) + waiting))


def first_point(space: Space, where: Sequence[str]) -> Point:
    """A point that meets `where`: if it can be, that with the first value of each dimension."""
    if space.allows(space.example({})):
        return space.example({})
    point = next(space.deciding_points(), None) if space.is_counted() else _find(space, {})
    if point is None:
        raise none_meets(where)
    return space.example(point)


def none_meets(where: Sequence[str]) -> UsageError:
    return UsageError(
        f"No point was found that meets hydra.sweeper.where: {all_of(where)}. "
        "Loosen the conditions, or change the space."
    )


def _outer_names(space: Space, settings: Settings) -> list[str]:
    outer: list[Dimension] = []
    for key in settings.for_each:
        found = [dimension for dimension in space.dimensions if bare(dimension.key) == key]
        if not found:
            raise _not_swept(space, key)
        if any(isinstance(dimension.values, Interval) for dimension in found):
            raise UsageError(
                f"for_each names {key}, which is an interval. Give it a list of values."
            )
        outer += found
    names = list(dict.fromkeys(dimension.name for dimension in outer))
    for dimension in outer:
        unnamed = dimension.parents - set(names)
        if unnamed:
            raise UsageError(
                f"for_each names {dimension.key}, which depends on {min(unnamed)}. Name that too."
            )
    sizes = {dimension.name: len(dimension.examples(MAX_SEARCHES + 1)) for dimension in outer}
    if math.prod(sizes.values()) > MAX_SEARCHES:
        raise UsageError(f"for_each gives more than {MAX_SEARCHES:,} searches. Name fewer keys.")
    return names


def _not_swept(space: Space, key: str) -> UsageError:
    for dimension in space.dimensions:
        if key in map(bare, dimension.together):
            return UsageError(
                f"for_each names {key}, which changes together with other keys. Name "
                f"{dimension.key} in its place."
            )
    swept = list(dict.fromkeys(bare(dimension.key) for dimension in space.dimensions))
    return UsageError(
        f"for_each names '{key}', which is not swept. Give it values, as in {key}=a,b. "
        f"The swept keys are: {some_of(swept, 30) or 'none'}.{suggestion(key, swept)}"
    )


def has_points(space: Space) -> bool:
    if space.where is None:
        return True
    return space.size() != 0 and (space.is_counted() or has_point(space, {}))


def has_point(space: Space, wanted: Wanted) -> bool:
    takes_all = all(_takes(space, key, value) for key, value in wanted.items())
    return takes_all and _find(space, wanted) is not None


def _find(space: Space, wanted: Wanted) -> Point | None:
    if space.where and space.where.rules_out({**params_of(space, space.pinned), **wanted}):
        return None
    deadline = time.monotonic() + _MOST_SECONDS
    most = _MOST_TRIES if space.dimensions else 1
    for point in itertools.islice(tries(space, wanted, 0), most):
        if point is not None or time.monotonic() > deadline:
            return point
    return None


def _takes(space: Space, key: str, value: Any) -> bool:
    pinned = plain(params_of(space, space.pinned))
    if key in pinned:
        return among(pinned[key], [value])
    own = (dimension for dimension in space.dimensions if key in map(bare, dimension.keys))
    return any(options_with(dimension, {key: value}) for dimension in own)


def checked_point(whole: Space, spaces: Sequence[Space], point: dict[str, Any]) -> Wanted:
    swept = list(map(bare, whole.keys))
    wanted = dict[str, Any]()
    for key, value in plain(point).items():
        wanted.update({key: value} if key in swept else flat({key: value}))
    wanted = all_narrowed(whole.twins, wanted)
    for key, value in wanted.items():
        if key not in swept:
            raise UsageError(
                f"enqueue has a point with '{key}', which is not swept. "
                f"The swept keys are: {some_of(swept, 30) or 'none'}.{suggestion(key, swept)}"
            )
        if not _takes(whole, key, value):
            raise UsageError(
                f"enqueue has a point with {key}={value!r}, which is outside the values that are "
                f"swept. Change the point, or widen the space."
            )
    if not any(has_point(space, wanted) for space in spaces):
        raise UsageError(
            f"enqueue has the point {wanted}, but the space has none with all of those values "
            "that meets each when and where."
        )
    return wanted


def _with_best_points(plan: SearchPlan, warm: WarmStart, most: int) -> SearchPlan:
    """Of the points from the most similar searches, what lies inside this space."""
    space = plan.space
    pinned = plain(params_of(space, space.pinned))
    found = list[Wanted]()
    folders = []
    for point, folder in warm.points_for(space):
        if len(found) == most:
            break
        wanted = all_narrowed(space.twins, point)
        inside = {k: v for k, v in wanted.items() if k not in pinned and _takes(space, k, v)}
        if inside and inside not in found and has_point(space, inside):
            found.append(inside)
            folders.append(folder)
    return replace(plan, warm=tuple(found), warm_from=tuple(dict.fromkeys(folders)))


def count_points(settings: Settings, space: Space) -> int:
    size = space.size()
    wanted = settings.n_trials
    if size is None:
        if settings.sampler.name == "grid":
            key = next(d.key for d in space.dimensions if isinstance(d.values, Interval))
            raise UsageError(
                f"sampler is grid, but {key} is an interval, which has no list of values. "
                "Use range() or a list for it, or sampler random."
            )
        return wanted or DEFAULT_TRIALS
    if wanted is None and size > MAX_TRIALS:
        raise UsageError(
            f"The grid has {size:,} points, but a sweep can have at most {MAX_TRIALS:,} trials. "
            "Set hydra.sweeper.n_trials to sample some of them."
        )
    if wanted is None or size == 1:  # with nothing to tune, another trial would be the same
        return size
    return min(size, wanted) if settings.sampler.name == "grid" else wanted
