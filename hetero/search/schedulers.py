"""Builds the Tune scheduler that the settings name, and says what it needs from trials."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from ray.tune import schedulers
from ray.tune.schedulers import TrialScheduler

from hetero.errors import Refusal, suggestion
from hetero.search.samplers import STEP
from hetero.settings.schema import Settings
from hetero.settings.targets import build
from hetero.space.dimensions import Interval, Space
from hetero.space.param_space import domain

_ENDLESS = 10**9


@dataclass(frozen=True)
class Scheduling:
    scheduler: TrialScheduler
    # The steps at which it decides, so that a trial waits only there. None: at any step.
    rungs: tuple[int, ...] | None
    max_t: int | None

    @property
    def pauses(self) -> bool:
        """It can't work without checkpoints."""
        return self.whole_population or self.in_brackets

    @property
    def in_brackets(self) -> bool:
        return isinstance(self.scheduler, schedulers.HyperBandScheduler)

    @property
    def whole_population(self) -> bool:
        return isinstance(self.scheduler, schedulers.PopulationBasedTraining)


def build_scheduling(settings: Settings, space: Space) -> Scheduling:
    method, max_t = settings.scheduler, settings.max_t
    if method.name == "fifo":
        return Scheduling(schedulers.FIFOScheduler(), (), max_t)
    options = {name: value for name, value in method.options.items() if name != "max_t"}
    scheduler: TrialScheduler
    rungs = None
    if method.name == "asha":
        # Tune's default would stop a trial in its last report, before the code that follows it.
        scheduler = schedulers.ASHAScheduler(
            STEP, max_t=max_t or _ENDLESS, stop_last_trials=False, **options
        )
        rungs = _rungs(options["grace_period"], options["reduction_factor"], max_t or _ENDLESS)
    elif method.name == "median":
        scheduler = schedulers.MedianStoppingRule(STEP, **options)
    elif method.name == "hyperband":
        scheduler = schedulers.HyperBandScheduler(STEP, stop_last_trials=False, **method.options)
    elif method.name == "pbt":
        # PBT advises reusing actors, which doesn't apply: trials here have none.
        warnings.filterwarnings("ignore", "Consider boosting PBT")
        scheduler = _population_based(options, space)
    else:
        scheduler = build("scheduler", str(method.target), method.options, time_attr=STEP)
        if not isinstance(scheduler, TrialScheduler):
            raise Refusal(f"scheduler {method.target} is not a Tune TrialScheduler.")
    objective = settings.objective
    if not scheduler.set_search_properties(objective.metrics[0], objective.directions[0][:3]):
        raise Refusal(
            f"scheduler {method.target} has a metric or a mode of its own. Remove them from its "
            "options: they come from hydra.sweeper.metric and direction."
        )
    return Scheduling(scheduler, rungs, max_t)


def _rungs(first: int, factor: float, max_t: int) -> tuple[int, ...] | None:
    count = int(math.log(max_t / first, factor)) + 2
    return tuple(math.ceil(first * factor**k) for k in range(count)) if count < 1000 else None


def _population_based(options: dict[str, Any], space: Space) -> TrialScheduler:
    """By default only float intervals change: a checkpoint rarely survives another layer size."""
    by_key = {dimension.key.lstrip("+"): dimension for dimension in space.dimensions}
    floats = [
        key
        for key, dimension in by_key.items()
        if isinstance(dimension.values, Interval) and not dimension.values.integer
    ]
    keys = [key.lstrip("+") for key in options.pop("mutate", floats)]
    if not keys:
        raise Refusal(
            "scheduler pbt has nothing to change: no swept key is an interval(). Sweep one, or "
            "list the swept keys that may change during training in scheduler.mutate."
        )
    mutations: dict[str, Any] = {}
    for key in keys:
        if key not in by_key:
            raise Refusal(
                f"scheduler.mutate names '{key}', but the swept keys are: "
                f"{', '.join(by_key)}.{suggestion(key, by_key)}"
            )
        dimension = by_key[key]
        listed = not isinstance(dimension.values, Interval | range)
        mutations[dimension.name] = dimension.values if listed else domain(dimension)
    return schedulers.PopulationBasedTraining(
        STEP, hyperparam_mutations=mutations, log_config=False, require_attrs=False, **options
    )
