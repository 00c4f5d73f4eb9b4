"""The configs that the kept results were made with, against today's."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from omegaconf import DictConfig

from hetero.config.space.composing import Composer, configured, leaves
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch.growth.extension import refusal
from hetero.launch.identity import is_under
from hetero.record.events import Fields
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.text import some_of


class KeptConfigs:
    def __init__(self, composer_of: Callable[[int], Composer], changeable: Sequence[str]) -> None:
        """`composer_of` takes the number of a code. The `changeable` keys may differ."""
        self._composer_of = composer_of
        self._changeable = tuple(changeable)
        self._compose = lru_cache(maxsize=1)(self._compose_anew)

    def value(self, trial: TrialState, key: str) -> Any:
        return configured(self._config(trial), key)

    def check(
        self, state: SweepState, study: Study, restated: Sequence[Fields], void: Collection[int]
    ) -> None:
        """A key that is new in today's configs is fine. One with another value is not."""
        points = {change["trial"]: change["point"] for change in restated}
        for trial in _one_of_each_kind(state, void):
            today = study.compose(points.get(trial.number, trial.point))
            for key, then, now in self._differences(trial, today):
                raise refusal(
                    f"trial {trial.number} ran with {key}={then!r}, but today's configs give "
                    f"it {now!r}, so old and new results couldn't be compared. Undo that "
                    "edit, or add --rerun for the trials that it concerns."
                )

    def warnings(self, state: SweepState, code: int, again: Collection[int]) -> list[str]:
        """For a launch that runs some trials `again` on the copy `code`, and keeps the others."""
        found: dict[str, None] = {}
        for trial in _one_of_each_kind(state, again):
            if trial.code != code:
                try:
                    today = self._compose(code, tuple(trial.overrides))
                except UsageError:
                    found[f"the overrides of trial {trial.number} no longer compose"] = None
                    continue
                for key, then, now in self._differences(trial, today):
                    found[f"{key} was {then!r} and is {now!r}"] = None
        if not found:
            return []
        named = some_of(list(found), 30)
        return [
            f"The trials that stay ran with other configs than today's: {named}. "
            "Old and new results are ranked together all the same. For a clean comparison, "
            "--rerun those trials too."
        ]

    def _differences(self, trial: TrialState, today: DictConfig) -> Iterator[tuple[str, Any, Any]]:
        now = leaves(today)
        for key, then in leaves(self._config(trial)).items():
            differs = key in now and then != now[key] and repr(then) != repr(now[key])
            if differs and not is_under(key, self._changeable):
                yield key, then, now[key]

    def _config(self, trial: TrialState) -> DictConfig:
        return self._compose(trial.code, tuple(trial.overrides))

    def _compose_anew(self, code: int, overrides: tuple[str, ...]) -> DictConfig:
        return self._composer_of(code).compose(overrides)


def _one_of_each_kind(state: SweepState, void: Collection[int]) -> list[TrialState]:
    """Numbers are overrides, which no edit of a file reaches. So one trial stands for many."""
    kinds = {
        repr((t.code, [v for v in t.point.values() if isinstance(v, str)], list(t.point))): t
        for t in state.trials.values()
        if t.number not in void and (t.steps or t.values)
    }
    return list(kinds.values())
