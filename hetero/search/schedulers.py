"""Builds the Tune scheduler that the settings name, and says what it needs from trials."""

import math
from dataclasses import dataclass
from typing import Any

from ray.tune import schedulers
from ray.tune.schedulers import TrialScheduler
from ray.tune.search.sample import Categorical

from hetero.config.methods import build
from hetero.config.settings import Settings
from hetero.config.space.dimensions import Interval
from hetero.config.space.param_space import ParamSpace
from hetero.errors import UsageError, suggestion
from hetero.record.overrides import bare
from hetero.search import tune_internals
from hetero.search.interface import STEP_KEY

_ENDLESS = 10**9
# Or the median rule would pause a trial whenever another waits, which takes checkpoints.
_NO_YIELDING: dict[str, Any] = {"min_time_slice": math.inf}


@dataclass(frozen=True)
class Scheduling:
    """A Tune scheduler, with what it needs from trials."""

    scheduler: TrialScheduler
    # The steps at which it decides, so that a trial waits only there. None: at any step.
    rungs: tuple[int, ...] | None
    # It is PBT, or was given by `_target_`: it may clone trials, and draw random numbers.
    may_clone: bool = False

    @property
    def pauses(self) -> bool:
        """Whether it pauses trials, and so can't work without checkpoints."""
        return self.whole_population or self.in_brackets

    @property
    def in_brackets(self) -> bool:
        return isinstance(self.scheduler, schedulers.HyperBandScheduler)

    @property
    def whole_population(self) -> bool:
        return isinstance(self.scheduler, schedulers.PopulationBasedTraining)


def build_scheduling(
    settings: Settings, space: ParamSpace, step: str = STEP_KEY, metric: str | None = None
) -> Scheduling:
    """Builds the scheduler, and refuses one that hetero can't drive.

    `step` and `metric` are the keys of the results that the scheduler will be shown.
    """
    method = settings.scheduler
    max_t = settings.max_t
    if method.name == "fifo":
        return Scheduling(schedulers.FIFOScheduler(), ())
    options = {name: value for name, value in method.options.items() if name != "max_t"}
    scheduler: TrialScheduler
    rungs = None
    if method.name == "asha":
        # Tune's default would stop a trial in its last report, before the code that follows it.
        scheduler = schedulers.ASHAScheduler(
            step, max_t=max_t or _ENDLESS, stop_last_trials=False, **options
        )
        rungs = _rungs(options["grace_period"], options["reduction_factor"], max_t or _ENDLESS)
    elif method.name == "median":
        scheduler = schedulers.MedianStoppingRule(step, **_NO_YIELDING, **options)
    elif method.name == "hyperband":
        scheduler = schedulers.HyperBandScheduler(
            STEP_KEY, stop_last_trials=False, **method.options
        )
    elif method.name == "pbt":
        scheduler = _population_based(options, space)
    else:
        defaults = {"time_attr": step, "log_config": False, **_NO_YIELDING}
        given = {k: v for k, v in method.options.items() if (k, v) != ("time_attr", STEP_KEY)}
        scheduler = build("scheduler", str(method.target), given, **defaults)
        if not isinstance(scheduler, TrialScheduler):
            raise UsageError(f"scheduler {method.target} is not a Tune TrialScheduler.")
        if isinstance(scheduler, schedulers.ResourceChangingScheduler):
            scheduler = tune_internals.base_of(scheduler)  # the queue sizes the trials
    objective = settings.objective
    mode = objective.directions[0][:3]  # Tune says min and max
    if not scheduler.set_search_properties(metric or objective.metrics[0], mode):
        raise UsageError(
            f"scheduler {method.target} has a metric or a mode of its own. Remove them from its "
            "options: they come from hydra.sweeper.metric and direction."
        )
    tune_internals.check(scheduler)
    return Scheduling(scheduler, rungs, may_clone=method.name in ("pbt", "target"))


def _rungs(first: int, factor: float, max_t: int) -> tuple[int, ...] | None:
    count = int(math.log(max_t / first, factor)) + 2
    if count >= 1000:
        return None
    return tuple(math.ceil(first * factor**k) for k in range(count))


def _population_based(options: dict[str, Any], space: ParamSpace) -> TrialScheduler:
    """Builds PBT.

    By default only float intervals change: a checkpoint rarely survives another layer size.
    """
    swept = space.grammar.swept
    known = list(dict.fromkeys(bare(dimension.key) for dimension in swept))
    changing = [d for d in swept if isinstance(d.values, Interval) and not d.values.integer]
    if "mutate" in options:
        keys = list(map(bare, options.pop("mutate")))
        for key in keys:
            if key not in known:
                raise UsageError(
                    f"scheduler.mutate names '{key}', but the swept keys are: "
                    f"{', '.join(known)}.{suggestion(key, known)}"
                )
        changing = [dimension for key in keys for dimension in swept if bare(dimension.key) == key]
    if not changing:
        raise UsageError(
            "scheduler pbt has nothing to change: no swept key is an interval(). Sweep one, or "
            "list the swept keys that may change during training in scheduler.mutate."
        )
    mutations: dict[str, Any] = {}
    for dimension in changing:
        if dimension.name in space.grammar.pinned:
            raise UsageError(f"scheduler.mutate names {dimension.key}, which for_each keeps apart.")
        if dimension.label in space.domains:
            domain = space.domains[dimension.label]
            # PBT steps through a list, and multiplies a domain's values.
            steps = domain.categories if isinstance(domain, Categorical) else None
            mutations[dimension.label] = steps or domain
    if not mutations:  # in this one search
        return schedulers.FIFOScheduler()
    return schedulers.PopulationBasedTraining(
        STEP_KEY, hyperparam_mutations=mutations, log_config=False, require_attrs=False, **options
    )
