"""The space of `hetero vary`: each winner as it is, and with each change.

Every pair of a variant and a winner is a search of its own, with one point. So no variant is ranked
against another, and each keeps its checkpoints.
"""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.errors import HydraException
from omegaconf import DictConfig

from hetero.config.settings import Settings
from hetero.config.space.composing import ABSENT, Composer, configured, leaves
from hetero.config.space.dimensions import Dimension, Interval, Space, plain
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import MAX_SEARCHES, SearchPlan
from hetero.config.space.twins import same
from hetero.errors import UsageError
from hetero.record.checkpoints.weights import Weights
from hetero.record.overrides import bare, key_of, parse
from hetero.record.trial import BASE, VARIANT, Choice
from hetero.text import some_of

# The overrides that make one variant, as they were typed. `base` has none.
Variant = Sequence[str]
_JSON_KINDS = (int, float, str, list, dict, type(None))


@dataclass(frozen=True)
class Winner:
    """A point to vary."""

    # The values that tell it from the other winners, such as those of its search.
    given: dict[str, Any]
    overrides: list[str]


@dataclass(frozen=True)
class VariantRun:
    """What a variant's run has from the winner's run of the same seed, if there was one."""

    seeded_as: int | None = None
    weights: Weights | None = None


@dataclass(frozen=True)
class VariantPlan(SearchPlan):
    """The search of one variant of one winner."""

    names: dict[str, Any] = field(default_factory=dict)
    choice: Choice = field(default_factory=Choice)
    # Its place among the winners.
    winner: int = 0
    # By seed.
    runs: Mapping[int, VariantRun] = field(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        return self.names

    def n_trials(self, settings: Settings) -> int:
        return len(self.runs)


@dataclass(frozen=True)
class _Variants(Dimension):
    """The one dimension. A value names a search, whose overrides are more than its params."""

    choices: Mapping[str, Choice] = field(default_factory=dict)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for one in self.choices.values() for key in one.params))

    def overrides(self, value: Any) -> list[str]:
        return list(self.choices[value].overrides)

    def params(self, option: Any) -> dict[str, Any]:
        return dict(self.choices[option].params)


def variants_of(changes: Sequence[str], each: bool, composer: Composer) -> list[list[str]]:
    """One for each value of each change with `each`, and else one for each combination."""
    values = [_values_of(line, composer) for line in changes]
    size = sum(map(len, values)) if each else math.prod(map(len, values))
    if size > MAX_SEARCHES:
        raise UsageError(f"These overrides give {size:,} variants. The most is {MAX_SEARCHES:,}.")
    if each:
        return [[line] for lines in values for line in lines]
    return list(map(list, itertools.product(*values)))


def _values_of(line: str, composer: Composer) -> list[str]:
    """An override for each value that the line gives its key."""
    [entry] = read_space({}, [line], loader=composer.loader).entries
    if isinstance(entry, str):
        return [line]
    if isinstance(entry.values, Interval) or len(entry.values) > MAX_SEARCHES:
        raise UsageError(
            f"'{line}' has too many values to run each. List some, as in {entry.key}=0.1,0.2."
        )
    spelled = [f"{entry.key}={value}" for value in entry.values]
    typed = [f"{entry.key}={text.strip()}" for text in line.partition("=")[2].split(",")]
    with suppress(HydraException):  # a comma may be a part of a value, as in a list
        if same([parse(one).value() for one in typed], [parse(one).value() for one in spelled]):
            return typed
    return spelled


class VariedSpace:
    """Makes the variants of the winners, and checks that their configs compose."""

    def __init__(
        self, winners: Sequence[Winner], variants: Sequence[Variant], composer: Composer
    ) -> None:
        if len(winners) * (len(variants) + 1) > MAX_SEARCHES:
            raise UsageError(f"The winners have more than {MAX_SEARCHES:,} variants in all.")
        self._winners = winners
        self._composer = composer
        self.warnings: dict[str, None] = {}
        # For each variant: its overrides for each winner that it applies to, by the winner's place.
        found = [(variant, self._apply_to_all(variant)) for variant in variants]
        rows = []
        for index, winner in enumerate(winners):
            own = [variant for variant, applied in found if index in applied]
            rows.append((index, BASE, self._base_values(winner, own), winner.overrides))
        for variant, applied in found:
            name = " ".join(variant)
            rows += [(index, name, _values(variant), applied[index]) for index in applied]
        plans = [self._plan(*row) for row in rows]
        choices = {plan.choice.point[VARIANT]: plan.choice for plan in plans}
        dimension = _Variants(VARIANT, list(choices), choices=choices)
        self.space = Space((dimension,), (dimension,))
        # They have no runs yet.
        self.plans = [
            replace(plan, space=Space((dimension,), (), pinned=plan.choice.point)) for plan in plans
        ]

    def _plan(
        self, winner: int, name: str, values: dict[str, Any], overrides: list[str]
    ) -> VariantPlan:
        """A key of the origin's `for_each` keeps the value that says whose winner it is."""
        names = {VARIANT: name, **self._winners[winner].given}
        params = names | {key: value for key, value in values.items() if key not in plain(names)}
        choice = Choice({VARIANT: json.dumps(names, ensure_ascii=False)}, params, overrides)
        return VariantPlan(Space((), ()), 1, names=names, choice=choice, winner=winner)

    def _apply_to_all(self, variant: Variant) -> dict[int, list[str]]:
        """One that fits no winner is refused. A key that only some methods have is no mistake."""
        applied = {}
        errors = {}
        for index, winner in enumerate(self._winners):
            try:
                applied[index] = self._apply(variant, winner)
            except UsageError as error:
                errors[_describe(winner)] = str(error).partition("\n")[2]
        name = " ".join(variant)
        if not applied:
            raise UsageError(
                f"The winner can't be varied by {name}:\n{next(iter(errors.values()))}"
            )
        if errors:
            cause = next(iter(errors.values())).partition("\n")[0]
            self.warnings[f"{name} is left out for {some_of(list(errors))}. {cause}"] = None
        return applied

    def _apply(self, variant: Variant, winner: Winner) -> list[str]:
        by_key = {key_of(line): line for line in winner.overrides}
        for line in variant:
            was_added = by_key.get(key_of(line), "").startswith("+")
            if was_added and line.startswith("~"):
                del by_key[key_of(line)]
            else:
                by_key[key_of(line)] = f"+{bare(line)}" if was_added and line[0] != "+" else line
        overrides = list(by_key.values())
        if any(map(self._is_group, variant)):
            overrides = self._without_lost_keys(overrides, variant)
        self._composer.compose(overrides)
        return overrides

    def _without_lost_keys(self, overrides: list[str], variant: Variant) -> list[str]:
        """Another option of a config group may lack keys that were tuned for the winner's."""
        groups = list(filter(self._is_group, overrides))
        as_written = self._composer.compose(groups)
        changed = set(map(key_of, variant))
        kept = list(groups)
        for line in overrides:
            if line in groups:
                continue
            try:
                self._composer.compose([*kept, line])
                kept.append(line)
            except UsageError:
                if key_of(line) in changed:
                    raise
                name = " ".join(variant)
                self.warnings[
                    f"{name} runs without the winner's {key_of(line)}, a key that it lacks."
                ] = None
        self._warn_of_overridden(as_written, kept, variant)
        return [line for line in overrides if line in kept]

    def _warn_of_overridden(self, config: DictConfig, kept: list[str], variant: Variant) -> None:
        """A tuned width would make a larger model as small as the winner."""
        options = tuple(
            f"{key_of(line).replace('/', '.')}." for line in variant if self._is_group(line)
        )
        own = leaves(config)
        for line in kept:
            key = key_of(line)
            is_inherited = key.startswith(options) and key not in map(key_of, variant)
            if is_inherited and key in own and own[key] != parse(line).value():
                self.warnings[
                    f"{' '.join(variant)} runs with the winner's {key}, and not with its own "
                    f"{own[key]}. To have that, add {key}={own[key]} to the variant."
                ] = None

    def _is_group(self, line: str) -> bool:
        return self._composer.is_group(parse(line).key_or_group)

    def _base_values(self, winner: Winner, variants: Sequence[Variant]) -> dict[str, Any]:
        """The winner's own value of each key that a variant changes alone: its place on that line.

        Where a variant has that very value, it takes the place, so that no run counts twice.
        """
        config = self._composer.compose(winner.overrides)
        alone = [_values(variant) for variant in variants if len(variant) == 1]
        found = {}
        for key in dict.fromkeys(key for values in alone for key in values):
            with suppress(UsageError):  # it can only be resolved in a trial
                value = configured(config, key)
                is_taken = any(values.get(key, ABSENT) == value for values in alone)
                if isinstance(value, _JSON_KINDS) and not is_taken:
                    found[key] = value
        return found


def _values(variant: Variant) -> dict[str, Any]:
    overrides = (override for override in map(parse, variant) if not override.is_delete())
    return {bare(override.get_key_element()): override.value() for override in overrides}


def _describe(winner: Winner) -> str:
    return " ".join(f"{key}={value}" for key, value in winner.given.items())
