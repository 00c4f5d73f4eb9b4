"""A sweep as it was asked for, checked before anything starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import DictConfig

from hetero.config.cluster import Request
from hetero.config.methods import Method
from hetero.config.settings import MAX_TRIALS, Settings, read_setting
from hetero.config.space.checks import Checks
from hetero.config.space.composing import ABSENT, Composer, configured, read
from hetero.config.space.dimensions import Interval, Point, Space
from hetero.config.space.grammar import read_space
from hetero.config.space.points import Wanted
from hetero.config.space.searches import SearchPlan, first_point, plan_searches
from hetero.config.space.warm_start import best_points
from hetero.config.space.where import Where
from hetero.errors import UsageError


@dataclass(frozen=True)
class Study:
    settings: Settings
    space: Space
    composer: Composer
    searches: tuple[SearchPlan, ...]
    # Every kind of `resources` that the checks came across.
    requests: tuple[Request, ...]
    # The keys that were ??? at any of the points that the checks tried.
    missing: tuple[str, ...] = ()
    # The best points of the sweeps in `warm_start`, as they were at the first launch.
    warm: Sequence[Wanted] = ()
    # What else the checks have found at those points.
    warnings: tuple[str, ...] = ()

    @property
    def n_trials(self) -> int:
        """With the repeats."""
        return sum(search.n_trials(self.settings) for search in self.searches)

    def compose(self, point: Point) -> DictConfig:
        return self.composer.compose(self.space.overrides(point))


def read_study(
    master: DictConfig,
    arguments: list[str],
    composer: Composer,
    sampler: str | None = None,
    warm: Sequence[Wanted] | None = None,
) -> Study:
    """At a later launch, `sampler` and `warm` are what `auto` and `warm_start` came to."""

    def early(name: str) -> Any:
        """The settings are those of a point's config, but these keys decide what the points are."""
        return read_setting(name, read(master, f"hydra.sweeper.{name}"))

    space = read_space(
        read(master, "hydra.sweeper.params"),
        arguments,
        seed=early("seed"),
        loader=composer.loader,
        configured=lambda key: _configured(master, key),
        swept=early("for_each"),
    )
    texts = early("where")
    where = Where(texts, space, composer) if texts else None
    space = replace(space, where=where)
    checks = Checks(space, composer, first_point(space, texts))
    settings = _with_sampler(checks.settings, space, sampler)
    requests = checks.requests()
    warm = best_points(settings) if warm is None else warm
    searches = plan_searches(space, settings, warm)
    if where:
        where.strict = False
    study = Study(
        settings, space, composer, searches, requests, checks.missing, warm, tuple(checks.warnings)
    )
    if study.n_trials > MAX_TRIALS:
        raise UsageError(
            f"With its repeats the sweep has {study.n_trials:,} trials, but it can have at most "
            f"{MAX_TRIALS:,}. Lower repeats, or set repeat_top."
        )
    return study


def _configured(master: DictConfig, key: str) -> Any:
    value = configured(master, key)
    if value is ABSENT:
        raise UsageError(f"A condition in params names '{key}', but the config has no such key.")
    return value


def _with_sampler(settings: Settings, space: Space, earlier: str | None) -> Settings:
    if settings.sampler.name != "auto":
        return settings
    is_finite = not any(isinstance(entry.values, Interval) for entry in space.dimensions)
    proposes = settings.scheduler.name == "freeze_thaw"
    whole_grid = is_finite and settings.n_trials is None and not proposes
    name = earlier if earlier in ("grid", "random") else "grid" if whole_grid else "random"
    return replace(settings, sampler=Method(name))
