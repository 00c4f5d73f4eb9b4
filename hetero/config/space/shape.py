"""The keys of `hydra.sweeper` from which the space is read, and the config that they come from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.settings import read_setting
from hetero.config.space.composing import ABSENT, Composer, configured, read
from hetero.config.space.dimensions import Space
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import first_point
from hetero.config.space.spellings import check_spellings
from hetero.config.space.where import Where
from hetero.errors import UsageError
from hetero.record.overrides import bare, parse

_MAX_OPTIONS = 32


class Shape:
    """A space as one config describes it, with a first point that meets `where`."""

    def __init__(
        self,
        config: DictConfig,
        arguments: Sequence[str],
        composer: Composer,
        before_format_3: bool,
    ) -> None:
        self._config = config
        self._composer = composer
        self._raw_params = _raw_params(config)
        self._params = read(config, "hydra.sweeper.params")
        self._settings = _shaping_settings(config)
        # The keys that a `when` names and that aren't swept, with their values.
        self._conditions: dict[str, Any] = {}
        space = read_space(
            self._params,
            arguments,
            seed=self._settings["seed"],
            loader=composer.loader,
            configured=self._condition,
            swept=self._settings["for_each"],
            has_twins=not before_format_3,
        )
        if not before_format_3:
            typed = {bare(parse(line).get_key_element()) for line in arguments}
            check_spellings(self._params, lambda key: self._held(space, key), typed)
        texts = self._settings["where"]
        self.where = Where(texts, space, composer) if texts else None
        self.space = replace(space, where=self.where)
        self.first = first_point(self.space, texts)

    def difference(self, config: DictConfig) -> str | None:
        """The setting for which a point's config would give another space, if there is one."""
        if _raw_params(config) != self._raw_params:
            return "params"
        if "${" in str(self._raw_params):
            with suppress(UsageError):  # an entry that doesn't apply to this point
                if read(config, "hydra.sweeper.params") != self._params:
                    return "params"
        settings = _shaping_settings(config)
        return next((name for name in settings if settings[name] != self._settings[name]), None)

    def changed_condition(self, config: DictConfig) -> str | None:
        """A key that a `when` takes as fixed, and to which a point's config gives another value."""
        for key, value in self._conditions.items():
            if configured(config, key) not in (value, ABSENT):
                return key
        return None

    def _condition(self, key: str) -> Any:
        value = configured(self._config, key)
        if value is ABSENT:
            raise UsageError(
                f"A condition in params names '{key}', but the config has no such key."
            )
        self._conditions[key] = value
        return value

    def _held(self, space: Space, key: str) -> list[Any]:
        """The key's values in this config, and under each option of a group that the space sets."""
        found = []
        for config in (self._config, *self._with_each_option(space)):
            with suppress(UsageError):
                found.append(configured(config, key))
        return [value for value in found if value is not ABSENT]

    def _with_each_option(self, space: Space) -> Iterator[DictConfig]:
        swept = (
            line
            for dimension in space.swept
            for option in dimension.examples(_MAX_OPTIONS)
            for line in dimension.overrides(option)
        )
        fixed = list(filter(self._chooses_an_option, space.fixed))
        for more in ([], *([line] for line in swept if self._chooses_an_option(line))):
            with suppress(UsageError):  # the checks of the points say why
                yield self._composer.compose([*fixed, *more])

    def _chooses_an_option(self, line: str) -> bool:
        override = parse(line)
        is_one = not isinstance(override.value(), list)
        return is_one and self._composer.is_group(override.key_or_group)


def read_shape(
    master: DictConfig, arguments: Sequence[str], composer: Composer, before_format_3: bool
) -> Shape:
    """Reads the space from the sweep's own config, and again if its trials' configs give another.

    Hydra composes the former without the config groups that are swept or that `params` chooses.
    """
    shape = Shape(master, arguments, composer, before_format_3)
    if before_format_3:
        return shape
    config = composer.compose(shape.space.overrides(shape.first))
    if shape.difference(config) or shape.changed_condition(config):
        return Shape(config, arguments, composer, before_format_3)
    return shape


def _shaping_settings(config: DictConfig) -> dict[str, Any]:
    names = ("seed", "for_each", "where")
    return {name: read_setting(name, read(config, f"hydra.sweeper.{name}")) for name in names}


def _raw_params(config: DictConfig) -> Any:
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    return sweeper.get("params") or None
