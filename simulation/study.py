"""A simulated sweep's study, and how `--extend` and `--rerun` change it between launches."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from hetero.config.settings import Settings, read_settings
from hetero.config.space.composing import ABSENT, Composer
from hetero.config.space.dimensions import Space
from hetero.config.space.grammar import read_space
from hetero.config.space.searches import SearchPlan, plan_searches
from hetero.config.space.steering import Steering
from hetero.config.space.study import Study
from hetero.launch import extend
from hetero.launch.manifests import describe_searches
from hetero.launch.rerun import Rerun, select
from hetero.record.state import SweepState


@functools.cache
def _space(x: str, models: str) -> Space:
    return read_space({}, [f"x={x}", f"model={models}"])


class _NoConfigs:
    """All that `where` asks of a composer, as long as it names only swept keys."""

    def is_group(self, key: str) -> bool:
        return False

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        return OmegaConf.create({"hydra": {"runtime": {"choices": {}}}})


@dataclass(frozen=True)
class SimulatedStudy:
    """A sweep's settings and its space, which has the keys `x` and `model`."""

    # The keys of `hydra.sweeper`.
    keys: dict[str, Any]
    x: str
    models: str = "a,b"

    @functools.cached_property
    def settings(self) -> Settings:
        return read_settings(self.keys)

    @property
    def space(self) -> Space:
        return _space(self.x, self.models)

    def with_keys(self, **keys: Any) -> "SimulatedStudy":
        return replace(self, keys={**self.keys, **keys})


@dataclass(frozen=True)
class SimulatedPlan:
    """What the driver's preparation works out for one launch."""

    study: SimulatedStudy
    unsteered: Study
    steering: Steering
    steered: Study
    rerun: Rerun
    restated: tuple[Any, ...]

    @property
    def searches(self) -> tuple[SearchPlan, ...]:
        return self.steered.searches

    def launched(self) -> dict[str, Any]:
        settings = self.study.settings
        return {
            "keys": ["x", "model"],
            "n_trials": sum(search.n_trials(settings) for search in self.searches),
            "max_t": None if settings.budget_key else settings.max_t,
            "budget_key": settings.budget_key,
            "repeats": settings.repeats,
            "repeat_top": settings.repeat_top,
            "searches": describe_searches(self.searches, settings),
            "steering": asdict(self.steering) if self.steering else None,
            "restated": self.restated,
            "rerunning": tuple(trial.number for trial in self.rerun.again),
            "withdrawn": tuple(trial.number for trial in self.rerun.withdrawn),
        }


def plan(
    study: SimulatedStudy, state: SweepState, change: str = "", typed: Sequence[str] = ()
) -> SimulatedPlan:
    """Plans a launch. Raises the `UsageError` that `hetero resume` would give for that change."""
    flag, _, what = change.partition(" ")
    again = select(state, [what] if flag == "rerun" else [])
    restated = []
    if flag == "extend":
        study = _extended(study, what)
        restated = extend.restate(state, study.space, study.settings, lambda trial, key: ABSENT)
    searches = extend.resumed(plan_searches(study.space, study.settings), state, restated)
    unsteered = Study(study.settings, study.space, cast(Composer, _NoConfigs()), searches, ())
    steering = Steering.of(state).at_launch(study.settings, typed)
    steered = steering.applied(unsteered, extend.drawn_points(state, restated))
    return SimulatedPlan(study, unsteered, steering, steered, again, tuple(restated))


def _extended(study: SimulatedStudy, what: str) -> SimulatedStudy:
    settings = study.settings
    if what == "models":
        return replace(study, models="c,a,b")
    if what == "repeats":
        return study.with_keys(repeats=settings.repeats + 1)
    return study.with_keys(n_trials=(settings.n_trials or 0) + 3)
