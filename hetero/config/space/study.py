"""A sweep as it was asked for, checked before anything starts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.cluster import Request, read_request
from hetero.config.methods import Method
from hetero.config.settings import MAX_TRIALS, Settings, read_settings
from hetero.config.space import lightning
from hetero.config.space.composing import (
    ABSENT,
    Composer,
    configured,
    is_interpolated,
    missing_keys,
    number_job,
    read,
)
from hetero.config.space.dimensions import Dimension, Interval, Point, Space
from hetero.config.space.grammar import flat
from hetero.config.space.searches import SearchPlan, plan_searches
from hetero.config.space.shape import Shape, read_shape
from hetero.config.space.warm_start import WarmStart, read_warm_start
from hetero.errors import UsageError, suggestion
from hetero.record.overrides import bare, parse

# Checking a point takes some milliseconds, and a new combination of config groups far more.
_MAX_EXAMPLES = 32
_MAX_COMBINATIONS = 256
# What to write in place of a setting that differs between points.
_PER_POINT = {
    "params": (
        "Write one params for all, in which when: says where an entry applies. To have a key "
        "follow a swept one, escape the interpolation, as in \\${lr}."
    ),
    "where": "Write one where for all, with conditions such as model != 'mlp' or lr < 0.1.",
}


@dataclass(frozen=True)
class Study:
    """A sweep's checked settings, its space and searches, and what composes its trials' configs."""

    settings: Settings
    space: Space
    composer: Composer
    searches: tuple[SearchPlan, ...]
    # Every kind of `resources` that the checks came across.
    requests: tuple[Request, ...]
    # The keys that were ??? at any of the points that the checks tried.
    missing: tuple[str, ...] = ()
    warm: WarmStart = field(default_factory=WarmStart)
    # What else the checks have found at those points.
    warnings: tuple[str, ...] = ()
    # The overrides of the first point, and of others that bring config files or interpolations.
    examples: tuple[tuple[str, ...], ...] = ()

    @property
    def n_trials(self) -> int:
        """The number of trials of all searches, with the repeats."""
        return sum(search.n_trials(self.settings) for search in self.searches)

    def compose(self, point: Point) -> DictConfig:
        return self.composer.compose(self.space.overrides(point))


def read_study(
    master: DictConfig,
    arguments: list[str],
    composer: Composer,
    sampler: str | None = None,
    warm: WarmStart | None = None,
    before_format_3: bool = False,
) -> Study:
    """Reads a sweep from its config and command line, and refuses what can't be run.

    At a later launch, `sampler` and `warm` are what `auto` and `warm_start` came to at the first.
    A sweep that began `before_format_3` keeps its points, so its space is read as it was then.
    """
    shape = read_shape(master, arguments, composer, before_format_3)
    space = shape.space
    checks = _Checks(shape, composer, before_format_3)
    settings = _with_sampler(checks.settings, space, sampler)
    requests = checks.check_points()
    warm = read_warm_start(settings, checks.fixed) if warm is None else warm
    searches = plan_searches(space, settings, warm)
    if shape.where:
        shape.where.strict = False
    study = Study(
        settings,
        space,
        composer,
        searches,
        requests,
        checks.missing,
        warm,
        tuple(checks.warnings),
        tuple(checks.examples),
    )
    check_size(study)
    return study


def check_size(study: Study) -> None:
    if study.n_trials > MAX_TRIALS:
        raise UsageError(
            f"With its repeats the sweep has {study.n_trials:,} trials, but it can have at most "
            f"{MAX_TRIALS:,}. Lower repeats, or set repeat_top."
        )


def _with_sampler(settings: Settings, space: Space, earlier: str | None) -> Settings:
    if settings.sampler.name != "auto":
        return settings
    if earlier in ("grid", "random"):
        return replace(settings, sampler=Method(earlier))
    is_finite = not any(isinstance(entry.values, Interval) for entry in space.dimensions)
    proposes = settings.scheduler.name == "freeze_thaw"
    whole_grid = is_finite and settings.n_trials is None and not proposes
    return replace(settings, sampler=Method("grid" if whole_grid else "random"))


def request_of(config: DictConfig, plugin: str = "sweeper") -> Request:
    return read_request(read(config, f"hydra.{plugin}.resources"))


class _Checks:
    """Composes enough of a space's points to find what is wrong with it, before anything starts.

    Those are every value of every dimension, and all combinations of the dimensions that matter.
    """

    def __init__(self, shape: Shape, composer: Composer, before_format_3: bool) -> None:
        space = shape.space
        self._shape = shape
        self._space = space
        self._before_format_3 = before_format_3
        self._composer = composer
        self._first = shape.first
        self._missing: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.examples: dict[tuple[str, ...], None] = {}
        self._config = config = composer.compose(space.overrides(self._first))
        self.settings = settings_of(config)
        self._raw = _sweep_keys(config)
        number_job(config, 0)

    @property
    def missing(self) -> tuple[str, ...]:
        """The keys that were ???, but for swept ones: a condition may leave those unset."""
        swept = set(map(bare, self._space.keys))
        return tuple(key for key in self._missing if key not in swept)

    def fixed(self, key: str) -> Any:
        """The config's value or option. `ABSENT` if the key is swept, or may follow one that is."""
        if key in map(bare, self._space.keys) or is_interpolated(self._config, key):
            return ABSENT
        return configured(self._config, key)

    def check_points(self) -> tuple[Request, ...]:
        """Checks the points, and gives each kind of `resources` that they have."""
        found = self._check_point(self._first)
        interacting: list[Dimension] = []
        for dimension in self._space.dimensions:
            seen = [
                r
                for point in self._variations(dimension)
                for r in self._check_point(point, dimension)
            ]
            if len(set(seen)) > 1 or self._sets_a_group(dimension):
                interacting.append(dimension)
            found += seen
        if len(interacting) > 1:
            names = [dimension.name for dimension in interacting]
            product = itertools.product(*(d.examples(_MAX_EXAMPLES) for d in interacting))
            for combination in itertools.islice(product, _MAX_COMBINATIONS):
                point = self._space.example(dict(zip(names, combination, strict=True)))
                found += self._check_point(point)
        return tuple(dict.fromkeys(found))

    def _variations(self, dimension: Dimension) -> Iterator[Point]:
        for parents in itertools.islice(self._activating(dimension), _MAX_EXAMPLES):
            for value in dimension.examples(_MAX_EXAMPLES):
                yield self._space.example({**parents, dimension.name: value})

    def _activating(self, dimension: Dimension) -> Iterator[Point]:
        """The values of other dimensions under which this one is active."""
        inherited: Point = {}
        for parent in self._space.dimensions:
            if parent.name in dict(dimension.when):
                inherited.update(next(self._activating(parent)))
        for combination in itertools.product(*(allowed for _, allowed in dimension.when)):
            yield {**inherited, **dict(zip(dict(dimension.when), combination, strict=True))}

    def _sets_a_group(self, dimension: Dimension) -> bool:
        return any(
            self._composer.is_group(parse(f"{key}=0").key_or_group) for key in dimension.keys
        )

    def _check_point(self, point: Point, varied: Dimension | None = None) -> list[Request]:
        """Gives its request, or none if `where` keeps it from running: then it needn't compose."""
        if not self._space.allows(point):
            return []
        overrides = self._space.overrides(point)
        config = self._composer.compose(overrides)
        if not varied or self._sets_a_group(varied) or "${" in str(point.get(varied.name)):
            self._missing.update(dict.fromkeys(missing_keys(config)))
            self.examples[tuple(overrides)] = None
        self._check_shared(config, varied.key if varied else "these keys")
        self._check_budget_key(config)
        request = request_of(config)
        mismatch = lightning.mismatch(config, request)
        if mismatch and not self._before_format_3:
            raise UsageError(mismatch)
        if mismatch:
            self.warnings[mismatch] = None
        return [request]

    def _check_shared(self, config: DictConfig, swept: str) -> None:
        """Refuses a point whose config has another value for what all trials share."""
        name = self._changed_setting(config)
        if name:
            advice = _PER_POINT.get(name, "Run a sweep for each value.")
            raise UsageError(
                f"Sweeping {swept} would change the sweep's own {name} (hydra.sweeper), but all "
                f"trials of a sweep share one. {advice} Of the sweeper's keys, only resources may "
                "differ between trials."
            )
        key = None if self._before_format_3 else self._shape.changed_condition(config)
        if key:
            raise UsageError(
                f"A condition in params is on {key}, which changes with the sweep of {swept}. Put "
                "the condition on the swept key itself."
            )

    def _check_budget_key(self, config: DictConfig) -> None:
        key = self.settings.budget_key
        if key is None:
            return
        if key in map(bare, self._space.keys):
            raise UsageError(
                f"scheduler.budget_key is {key}, which is swept too. The scheduler sets that key, "
                "so take it out of the space, and give its largest value as max_t."
            )
        value = configured(config, key)
        if value is ABSENT and key not in missing_keys(config):
            known = [name for name, _ in flat(OmegaConf.to_container(config))]  # type: ignore[arg-type]
            raise UsageError(
                f"scheduler.budget_key is '{key}', but the config has no such key."
                f"{suggestion(key, known)}"
            )
        if value is not ABSENT and value is not None and type(value) not in (int, float):
            raise UsageError(
                f"scheduler.budget_key is {key}, whose value {value!r} is no number. Name the key "
                "that sets how long a run is, such as the number of epochs."
            )

    def _changed_setting(self, config: DictConfig) -> str | None:
        name = None if self._before_format_3 else self._shape.difference(config)
        if name:
            return name
        if _sweep_keys(config) == self._raw:
            return None
        other = settings_of(config)
        names = (one.name for one in fields(Settings) if one.compare)
        return next((n for n in names if getattr(other, n) != getattr(self.settings, n)), None)


def _sweep_keys(config: DictConfig) -> dict[str, Any]:
    keys = [key for key in config.hydra.sweeper if key not in ("params", "resources")]
    return {key: read(config, f"hydra.sweeper.{key}") for key in keys}


def settings_of(config: DictConfig) -> Settings:
    return read_settings(_sweep_keys(config))
