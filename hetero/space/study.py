"""A sweep as it was asked for, checked before anything starts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.errors import Refusal
from hetero.settings import values
from hetero.settings.cluster import read_request
from hetero.settings.schema import Method, Request, Settings
from hetero.settings.sweeper import MAX_TRIALS, read_settings
from hetero.space.composing import Composer, number_job, read
from hetero.space.dimensions import Dimension, Interval, Point, Space
from hetero.space.grammar import parse, read_space

DEFAULT_TRIALS = 20
# Checking a point takes some milliseconds, and a new combination of config groups far more.
_MAX_EXAMPLES = 32
_MAX_COMBINATIONS = 256


@dataclass(frozen=True)
class Study:
    settings: Settings
    space: Space
    composer: Composer
    n_points: int
    # Every kind of `resources` that the checks came across.
    requests: tuple[Request, ...]

    @property
    def n_trials(self) -> int:
        """With the repeats."""
        repeats, top = self.settings.repeats, self.settings.repeat_top
        return self.n_points + repeats * min(top, self.n_points) if top else self.n_points * repeats

    def compose(self, point: Point) -> DictConfig:
        return self.composer.compose(self.space.overrides(point))


def request_of(config: DictConfig, plugin: str = "sweeper") -> Request:
    return read_request(read(config, f"hydra.{plugin}.resources"))


def read_study(
    master: DictConfig, arguments: list[str], composer: Composer, sampler: str | None = None
) -> Study:
    """`sampler` is what `auto` came to at the first launch, if this is a later one."""
    space = read_space(
        read(master, "hydra.sweeper.params"),
        arguments,
        seed=values.whole("seed", read(master, "hydra.sweeper.seed") or 0),
        loader=composer.loader,
        configured=lambda key: _configured(master, key),
    )
    checks = _Checks(space, composer)
    settings = _with_sampler(checks.settings, space, sampler)
    study = Study(settings, space, composer, _count(settings, space), checks.requests())
    if study.n_trials > MAX_TRIALS:
        raise Refusal(
            f"With its repeats the sweep has {study.n_trials:,} trials, but it can have at most "
            f"{MAX_TRIALS:,}. Lower repeats, or set repeat_top."
        )
    return study


def _configured(master: DictConfig, key: str) -> Any:
    choices: Any = OmegaConf.to_container(master.hydra.runtime.choices)
    value = choices[key] if key in choices else OmegaConf.select(master, key, default=...)
    if value is ...:
        raise Refusal(f"A condition in params names '{key}', but the config has no such key.")
    return value


def _with_sampler(settings: Settings, space: Space, earlier: str | None) -> Settings:
    if settings.sampler.name != "auto":
        return settings
    whole_grid = space.size() is not None and settings.n_trials is None
    name = earlier if earlier in ("grid", "random") else "grid" if whole_grid else "random"
    return replace(settings, sampler=Method(name))


def _count(settings: Settings, space: Space) -> int:
    size, wanted = space.size(), settings.n_trials
    if size is None:
        if settings.sampler.name == "grid":
            key = next(d.key for d in space.dimensions if isinstance(d.values, Interval))
            raise Refusal(
                f"sampler is grid, but {key} is an interval, which has no list of values. "
                "Use range() or a list for it, or sampler random."
            )
        return wanted or DEFAULT_TRIALS
    if wanted is None and size > MAX_TRIALS:
        raise Refusal(
            f"The grid has {size:,} points, but a sweep can have at most {MAX_TRIALS:,} trials. "
            "Set hydra.sweeper.n_trials to sample some of them."
        )
    return min(size, wanted or size) if settings.sampler.name == "grid" else wanted or size


class _Checks:
    """Composes every value of every dimension, and all combinations of those that matter."""

    def __init__(self, space: Space, composer: Composer) -> None:
        self._space, self._composer = space, composer
        self._first = self._point({})
        config = composer.compose(space.overrides(self._first))
        self.settings = settings_of(config)
        self._raw, self._params = _sweep_keys(config), _params(config)
        number_job(config, 0)

    def requests(self) -> tuple[Request, ...]:
        found: list[Request] = [self._request(self._first)]
        interacting: list[Dimension] = []
        for dimension in self._space.dimensions:
            seen = [self._request(point, dimension) for point in self._variations(dimension)]
            if len(set(seen)) > 1 or self._composer.is_group(
                parse(f"{dimension.key}=0").key_or_group
            ):
                interacting.append(dimension)
            found += seen
        if len(interacting) > 1:
            names = [dimension.name for dimension in interacting]
            product = itertools.product(*(d.examples(_MAX_EXAMPLES) for d in interacting))
            for combination in itertools.islice(product, _MAX_COMBINATIONS):
                found.append(self._request(self._point(dict(zip(names, combination, strict=True)))))
        return tuple(dict.fromkeys(found))

    def _variations(self, dimension: Dimension) -> Iterator[Point]:
        for parents in itertools.islice(self._activating(dimension), _MAX_EXAMPLES):
            for value in dimension.examples(_MAX_EXAMPLES):
                yield self._point({**parents, dimension.name: value})

    def _activating(self, dimension: Dimension) -> Iterator[Point]:
        """The values of other dimensions under which this one is active."""
        inherited: Point = {}
        for parent in self._space.dimensions:
            if parent.name in dict(dimension.when):
                inherited.update(next(self._activating(parent)))
        for combination in itertools.product(*(allowed for _, allowed in dimension.when)):
            yield {**inherited, **dict(zip(dict(dimension.when), combination, strict=True))}

    def _point(self, chosen: Point) -> Point:
        return self._space.build(lambda d: chosen.get(d.name, d.examples(2)[0]))

    def _request(self, point: Point, varied: Dimension | None = None) -> Request:
        config = self._composer.compose(self._space.overrides(point))
        if name := self._changed_setting(config):
            raise Refusal(
                f"Sweeping {varied.key if varied else 'these keys'} would change the sweep's own "
                f"{name} (hydra.sweeper), but all trials of a sweep share one. Run a sweep for "
                "each value. Of the sweeper's keys, only resources may differ between trials."
            )
        return request_of(config)

    def _changed_setting(self, config: DictConfig) -> str | None:
        if _params(config) != self._params:
            return "params"
        if _sweep_keys(config) == self._raw:
            return None
        other = settings_of(config)
        names = (field.name for field in fields(Settings))
        return next((n for n in names if getattr(other, n) != getattr(self.settings, n)), None)


def _params(config: DictConfig) -> Any:
    """Unresolved, since an entry may be derived from a swept key."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    return sweeper.get("params") or None


def _sweep_keys(config: DictConfig) -> dict[str, Any]:
    keys = [key for key in config.hydra.sweeper if key not in ("params", "resources")]
    return {key: read(config, f"hydra.sweeper.{key}") for key in keys}


def settings_of(config: DictConfig) -> Settings:
    return read_settings(_sweep_keys(config))
