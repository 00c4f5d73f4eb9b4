"""`--extend`: finds each trial's place in the new space, and checks that its result counts."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from omegaconf import DictConfig

from hetero.config.settings import Settings
from hetero.config.space.composing import ABSENT, Composer, configured, leaves
from hetero.config.space.dimensions import (
    Dimension,
    Interval,
    Point,
    Space,
    options_with,
    params_of,
    plain,
)
from hetero.config.space.searches import SearchPlan, with_room
from hetero.config.space.study import Study
from hetero.config.space.twins import Exactly, narrowed, same
from hetero.errors import UsageError
from hetero.launch.environment import ACCEPT
from hetero.launch.identity import is_under
from hetero.record.events import Fields
from hetero.record.overrides import bare, pasteable
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.text import some_of

# The value that a trial's own config had for a key, or `ABSENT`.
Configured = Callable[[TrialState, str], Any]


def _cannot_extend(reason: str) -> UsageError:
    return UsageError(
        f"The sweep can't be extended like this: {reason}\n"
        "Nothing was changed. For another study, choose another hydra.sweep.dir."
    )


def restate(
    state: SweepState, space: Space, settings: Settings, configured: Configured
) -> list[Fields]:
    """The new `point`, `params` and `repeat_of` of each trial that now reads differently."""
    _check_repeats(state, settings)
    joins_repeats = settings.repeats > 1 and not settings.repeat_top
    changes: list[Fields] = []
    for trial in state.trials.values():
        point = _place(trial, space, configured, bool(state.launch.varies))
        params = params_of(space, point)
        first = trial.repeat_of
        if joins_repeats and first is None:
            first = trial.number
        if not same([point, params, first], [trial.point, trial.params, trial.repeat_of]):
            if trial.drawn:
                raise _cannot_extend(
                    f"PBT has changed trial {trial.number}, so it can gain no new key."
                )
            changes.append(
                {"trial": trial.number, "point": point, "params": params, "repeat_of": first}
            )
    return changes


def resumed(
    searches: Sequence[SearchPlan], state: SweepState, restated: Sequence[Fields] = ()
) -> tuple[SearchPlan, ...]:
    """Orders the searches as the journal does, each with room for all that it has to run."""
    changes = {change["trial"]: change for change in restated}
    names = sorted({name for search in searches for name in search.space.pinned})
    by_values = {repr(list(map(search.space.pinned.get, names))): search for search in searches}
    places: dict[int, str] = {}
    drawn: dict[int, list[dict[str, Any]]] = {}
    for trial in state.trials.values():
        first = trial.drawn or trial
        now = changes.get(trial.number) or {"point": first.point, "params": first.params}
        values = repr(list(map(now["point"].get, names)))
        if values not in by_values or places.setdefault(trial.search, values) != values:
            raise _cannot_extend("for_each would part trials that were tuned and pruned together.")
        if trial.repeat_of in (None, trial.number):
            drawn.setdefault(trial.search, []).append(now["params"])
    if len(set(places.values())) < len(places) or max(places, default=0) >= len(searches):
        raise _cannot_extend("for_each would join searches that were tuned apart.")
    taken = set(places.values())
    others = (search for values, search in by_values.items() if values not in taken)
    return tuple(
        with_room(by_values[places[n]], drawn[n]) if n in places else next(others)
        for n in range(len(searches))
    )


def drawn_points(
    state: SweepState, restated: Sequence[Fields] = (), without: Collection[int] = ()
) -> dict[int, list[Point]]:
    """By search: the points as they were drawn, without their repeats."""
    points = {change["trial"]: change["point"] for change in restated}
    drawn: dict[int, list[Point]] = {}
    for trial in state.trials.values():
        if trial.repeat_of in (None, trial.number) and trial.number not in without:
            point = points.get(trial.number, (trial.drawn or trial).point)
            drawn.setdefault(trial.search, []).append(point)
    return drawn


def _check_repeats(state: SweepState, settings: Settings) -> None:
    then = state.launch
    if settings.repeats < then.repeats or (settings.repeat_top or 0) < (then.repeat_top or 0):
        raise _cannot_extend(
            f"repeats was {then.repeats} and repeat_top {then.repeat_top or 'null'}. They can only "
            "be raised, since no run is taken back."
        )
    if settings.repeat_top and not then.repeat_top and then.repeats > 1:
        raise _cannot_extend(
            "every point has been repeated, so the seeds that repeat_top wants to be fresh have "
            "helped to choose the best."
        )
    repeats_all = settings.repeats > then.repeats and not settings.repeat_top
    if repeats_all and any(trial.status == Status.PRUNED for trial in state.trials.values()):
        raise _cannot_extend(
            "some points were pruned, so they can't have a mean over seeds. Set repeat_top too, "
            "to repeat only the best."
        )


def _place(trial: TrialState, space: Space, configured: Configured, is_variant: bool) -> Point:
    """The trial's point in the new space. Refuses a space that has none for it."""
    own = plain(trial.params)

    def choose(dimension: Dimension) -> Any:
        name = dimension.name
        options = dimension.values
        if not isinstance(options, Interval | range) and Exactly(trial.point.get(name)) in options:
            return trial.point[name]
        wanted = {
            k: own[k] if k in own else configured(trial, k) for k in map(bare, dimension.keys)
        }
        for key, value in wanted.items():
            if value is ABSENT:
                raise _cannot_extend(
                    f"trial {trial.number} ran without the key {key}, so it has no place among "
                    "that key's values. Give the key a condition (when) that leaves it out."
                )
        for option in options_with(dimension, _as_it_ran(space, dimension, wanted)):
            return option
        had = " ".join(f"{key}={value}" for key, value in wanted.items())
        raise _cannot_extend(
            f"trial {trial.number} has {had}, which the new space leaves out. Give the old values "
            "too, beside the new ones."
        )

    point = space.build(choose)
    dropped = own.keys() - plain(params_of(space, point)).keys()
    # The variant `base` gives a key up to a new variant that has its very value.
    if dropped and not is_variant:
        key = min(dropped)
        raise _cannot_extend(
            f"trial {trial.number} has {key}={own[key]}, which is no longer swept there."
        )
    if not space.allows(point):
        raise _cannot_extend(f"trial {trial.number} doesn't meet the new where.")
    return point


def _as_it_ran(space: Space, dimension: Dimension, values: dict[str, Any]) -> dict[str, Any]:
    """What to look for among the dimension's values. A run with 1 doesn't stand for one with 1.0.

    An interval takes either, and none of a thing is none as a count and as a share.
    """
    if isinstance(dimension.values, Interval):
        return values
    return {
        key: narrowed(space.twins, key, value) if _is_zero(value) else Exactly(value)
        for key, value in values.items()
    }


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0


class KeptConfigs:
    """Compares the configs that the kept results were made with against today's."""

    def __init__(self, composer_of: Callable[[int], Composer], changeable: Sequence[str]) -> None:
        """`composer_of` takes the number of a code. The `changeable` keys may differ."""
        self._composer_of = composer_of
        self._changeable = tuple(changeable)
        self._compose = lru_cache(maxsize=1)(self._compose_anew)

    def value(self, trial: TrialState, key: str) -> Any:
        """The value that the trial's own config had for the key, or `ABSENT`."""
        return configured(self._config(trial), key)

    def check(
        self, state: SweepState, study: Study, restated: Sequence[Fields], void: Collection[int]
    ) -> None:
        """Refuses today's configs if they give a kept trial another value. A new key is fine."""
        points = {change["trial"]: change["point"] for change in restated}
        for trial in _one_of_each_kind(state, void):
            today = study.compose(points.get(trial.number, trial.point))
            for key, then, now in self._differences(trial, today):
                if then == now and key in map(bare, study.space.keys):
                    continue  # `restate` has found its place
                raise _cannot_extend(
                    f"trial {trial.number} ran with {key}={then!r}, but today's configs give "
                    f"it {now!r}, so old and new results couldn't be compared. Undo that "
                    "edit, or add --rerun for the trials that it concerns."
                )

    def check_staying(
        self, state: SweepState, code: int, again: Collection[int], accepted: Collection[str]
    ) -> list[str]:
        """Refuses to run some trials `again` on the copy `code`, if that has other config values.

        Gives the warnings that are left where those keys are `accepted`.
        """
        found: dict[str, None] = {}
        keys: dict[str, None] = {}
        for trial in _one_of_each_kind(state, again):
            if trial.code != code:
                try:
                    today = self._compose(code, tuple(trial.overrides))
                except UsageError:
                    found[f"the overrides of trial {trial.number} no longer compose"] = None
                    continue
                for key, then, now in self._differences(trial, today):
                    found[f"{key} was {then!r} and is {now!r}"] = None
                    keys[key] = None
        if not found:
            return []
        text = (
            f"The trials that stay ran with other configs than today's: {some_of(list(found), 30)}."
        )
        if not all(is_under(key, tuple(accepted)) for key in keys):
            raise UsageError(
                f"{text} Old and new results couldn't be compared. Undo that edit, or --rerun "
                "those trials too. To rank them together all the same, add, before any --rerun,\n"
                f"  {pasteable(ACCEPT, list(keys))}"
            )
        return [
            f"{text} Old and new results are ranked together all the same. For a clean "
            "comparison, --rerun those trials too."
        ]

    def _differences(self, trial: TrialState, today: DictConfig) -> Iterator[tuple[str, Any, Any]]:
        now = leaves(today)
        for key, then in leaves(self._config(trial)).items():
            new = now.get(key, then)
            is_same = repr(then) == repr(new) or (_is_zero(then) and _is_zero(new))
            if not is_same and not is_under(key, self._changeable):
                yield key, then, new

    def _config(self, trial: TrialState) -> DictConfig:
        return self._compose(trial.code, tuple(trial.overrides))

    def _compose_anew(self, code: int, overrides: tuple[str, ...]) -> DictConfig:
        return self._composer_of(code).compose(overrides)


def _one_of_each_kind(state: SweepState, void: Collection[int]) -> list[TrialState]:
    """One trial for each copy of the code, set of keys and choice of config groups.

    Numbers are overrides, which no edit of a file reaches. So one trial stands for many.
    """
    kinds = {}
    for trial in state.trials.values():
        if trial.number not in void and (trial.steps or trial.values):
            words = [value for value in trial.point.values() if isinstance(value, str)]
            kinds[repr((trial.code, words, list(trial.point)))] = trial
    return list(kinds.values())
