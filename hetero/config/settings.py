"""The keys of `hydra.sweeper`, each declared once as a field of `Settings`, and their reading."""

# ruff: noqa: RUF009 - `setting` declares a field, as `dataclasses.field` does

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hetero.config import values
from hetero.config.cluster import Cluster, Request, read_cluster
from hetero.config.keys import AtResume, Section, TunerCannot, setting
from hetero.config.methods import (
    Method,
    read_budget_key,
    read_sampler,
    read_scheduler,
    read_trackers,
)
from hetero.config.values import one_of, or_null
from hetero.errors import UsageError
from hetero.record.trial import Objective

MAX_TRIALS = 1_000_000

# Other tools' keys, with what to write here.
_INSTEAD = {
    "search_space": "write the space under params, in Hydra's override grammar",
    "custom_search_space": "use params, where an entry can have a condition (sweep: and when:)",
    "max_batch_size": "trials don't run in batches; n_jobs limits how many run at once",
    "parameters": "write the space under params, in Hydra's override grammar",
    "goal": "use direction",
    "num_samples": "use n_trials",
    "callbacks": "Tune's logger callbacks go under trackers",
    "mode": "use direction",
    "timeout": "use time_budget for the sweep, or trial_timeout for a trial",
}
_DIRECTIONS = {
    spelling: direction
    for direction in ("minimize", "maximize")
    for spelling in (direction, direction.replace("ze", "se"), direction[:3])
}


def _key_names(key: str, raw: Any) -> tuple[str, ...]:
    parts = (part for name in values.any_names(key, raw) for part in name.split(","))
    return tuple(dict.fromkeys(part.strip(" +") for part in parts))


def _points(key: str, raw: Any) -> tuple[dict[str, Any], ...]:
    points = raw if isinstance(raw, list) else [raw]
    if not all(isinstance(point, dict) and point for point in points):
        values.refuse(key, raw, "a list of points, such as [{optimizer.lr: 3e-4}]")
    return tuple(values.mapping(key, point) for point in points)


def _directions(key: str, raw: Any) -> tuple[str, ...]:
    return tuple(
        _DIRECTIONS.get(name.lower()) or values.choice(key, name, ("minimize", "maximize"))
        for name in values.any_names(key, raw)
    )


def _n_trials(key: str, raw: Any) -> int:
    n_trials = values.whole(key, raw, least=1)
    if n_trials > MAX_TRIALS:
        values.refuse(key, n_trials, f"at most {MAX_TRIALS:,}")
    return n_trials


def _n_jobs(key: str, raw: Any) -> int | None:
    """Optuna and joblib spell no limit as -1."""
    return None if raw == -1 else values.whole(key, raw, least=1)


def _seed(key: str, raw: Any) -> int:
    seed = values.whole(key, raw)
    if seed >= 1 << 31:
        values.refuse(key, seed, f"below {1 << 31}")
    return seed


def _rate(key: str, raw: Any) -> float:
    rate = values.number(key, raw)
    if rate > 1:
        values.refuse(key, rate, "between 0 and 1")
    return rate


def _prior(key: str, raw: Any) -> str:
    """YAML reads `off` and `no` as false."""
    named = None if raw is False else values.optional(one_of("defaults", "none"), key, raw)
    return named or "none"


@dataclass(frozen=True, kw_only=True)
class Settings(Section):
    """A sweep's settings, checked and in one spelling. Times are in seconds."""

    engine: str = setting("queue", one_of("queue", "tuner"), AtResume.MAY_DIFFER)

    # The space. `params` is read into a `Space`, which is what a resume compares.
    params = setting(None, None, AtResume.IGNORED)
    for_each: tuple[str, ...] = setting(
        [], _key_names, AtResume.MAY_GROW, tuner=TunerCannot("hold several searches")
    )
    where: tuple[str, ...] = setting([], values.any_names, AtResume.MAY_GROW)
    enqueue: tuple[dict[str, Any], ...] = setting([], _points, AtResume.MAY_GROW)
    warm_start: tuple[str, ...] = setting(None, values.any_names, AtResume.SAME)
    prior: str = setting("defaults", _prior, AtResume.SAME)

    # These three are read into `objective`.
    metric = setting(None, values.any_names, AtResume.SAME)
    direction = setting(None, _directions, AtResume.SAME)
    score = setting(None, or_null(one_of("last", "best")), AtResume.SAME)

    # The environment variables and config keys that may have changed at this launch.
    accept_changes: tuple[str, ...] = setting([], _key_names, AtResume.IGNORED)

    # The search.
    n_trials: int | None = setting(None, or_null(_n_trials), AtResume.MAY_DIFFER)
    n_jobs: int | None = setting(None, or_null(_n_jobs), AtResume.MAY_DIFFER)
    seed: int = setting(0, _seed, AtResume.SAME)
    repeats: int = setting(1, partial(values.whole, least=1), AtResume.MAY_GROW)
    repeat_top: int | None = setting(None, or_null(values.whole, least=1), AtResume.MAY_GROW)
    sampler: Method = setting("auto", read_sampler, AtResume.SAME)
    scheduler: Method = setting("fifo", read_scheduler, AtResume.SAME)

    # Where and how trials run. `resources` is read from each trial's own config.
    cluster: Cluster = setting(Cluster, lambda key, raw: read_cluster(raw), AtResume.MAY_DIFFER)
    resources = setting(Request, None, AtResume.MAY_DIFFER)
    move: bool = setting(True, values.flag, AtResume.MAY_DIFFER)
    retries: int = setting(
        0, values.whole, AtResume.MAY_DIFFER, tuner=TunerCannot("run a trial again")
    )
    trial_timeout: float | None = setting(
        None, or_null(values.duration), AtResume.MAY_DIFFER, tuner=TunerCannot("time a trial out")
    )
    time_budget: float | None = setting(None, or_null(values.duration), AtResume.MAY_DIFFER)
    max_failure_rate: float = setting(0, _rate, AtResume.MAY_DIFFER)
    checkpoint_every: float = setting(
        "5m", partial(values.duration, above=False), AtResume.MAY_DIFFER
    )
    keep_checkpoints: int = setting(3, values.whole, AtResume.MAY_DIFFER)
    preload: tuple[str, ...] = setting("auto", values.names, AtResume.MAY_DIFFER)

    # What is shown, and where else the results go.
    trackers: tuple[Method, ...] = setting(
        None, lambda key, raw: read_trackers(raw), AtResume.MAY_DIFFER
    )
    dry_run: bool = setting(False, values.flag, AtResume.IGNORED)
    speeds_from: str | None = setting(None, or_null(values.text), AtResume.IGNORED)
    study_name: str | None = setting(None, or_null(values.text), AtResume.IGNORED)
    storage: str | None = setting(None, or_null(values.text), AtResume.MAY_DIFFER)

    # Not keys themselves.
    objective: Objective = field(default_factory=Objective)
    # False if `direction` is null, and the objective is minimized for want of one.
    has_direction: bool = field(default=False, compare=False)
    max_t: int | None = None
    # The config key that sets how long a run is, for a scheduler that judges whole runs.
    budget_key: str | None = None


def read_settings(raw: dict[str, Any]) -> Settings:
    """Reads all of `hydra.sweeper` but `params` and `resources`, which describe the trials."""
    hydras_own = [name for name in map(str, raw) if name.startswith("_") and name.endswith("_")]
    given = values.section("hydra.sweeper", raw, (*Settings.KEYS, *hydras_own), _INSTEAD)
    if "prior" in raw and raw["prior"] is None:  # any other key has its default then
        given = {**given, "prior": "none"}
    read = Settings.read_keys(given)
    directions = read.pop("direction")
    objective = _objective(read.pop("metric"), directions, read.pop("score"))
    max_t = read["scheduler"].options.get("max_t")
    settings = Settings(
        **read,
        objective=objective,
        has_direction=bool(directions),
        max_t=values.optional(values.whole, "scheduler.max_t", max_t, least=1),
        budget_key=read_budget_key(given.get("scheduler")),
    )
    _check_together(settings)
    return settings


def read_setting(name: str, raw: Any) -> Any:
    """The checked value of one key, for whoever needs it without the others."""
    return Settings.KEYS[name].read(name, raw)


def _objective(
    metrics: tuple[str, ...], directions: tuple[str, ...], score: str | None
) -> Objective:
    directions = directions or ("minimize",) * max(1, len(metrics))
    if metrics and len(metrics) != len(directions):
        raise UsageError(
            f"metric has {len(metrics)} entries and direction {len(directions)}. "
            "Give one direction for each objective."
        )
    return Objective(metrics, directions, score)


def _check_together(settings: Settings) -> None:
    objective = settings.objective
    scheduler = settings.scheduler
    if settings.budget_key and len(objective.directions) != 1:
        raise UsageError(
            f"scheduler.budget_key compares runs by one value, but direction has "
            f"{len(objective.directions)}. Keep one objective, or use scheduler fifo."
        )
    if scheduler.name != "fifo" and len(objective.metrics) != 1 and not settings.budget_key:
        raise UsageError(
            f"scheduler {scheduler.target or scheduler.name} compares trials by one reported "
            f"metric, but metric is {list(objective.metrics) or 'null'}. Set hydra.sweeper.metric "
            "to one name that the task passes to hetero.report, or use scheduler fifo. For a task "
            "that only returns a value, name the key that sets its length in scheduler.budget_key."
        )
    if settings.repeat_top and settings.repeats < 2:
        raise UsageError(
            "repeat_top is set, but repeats is 1. Set it to the number of seeds to run."
        )
    if settings.repeats > 1 and (scheduler.name == "pbt" or "Population" in str(scheduler.target)):
        raise UsageError(
            "repeats can't be used with population-based training, where a trial has no one point "
            "to repeat. Run the whole sweep with several values of hydra.sweeper.seed instead."
        )
    if settings.speeds_from and not settings.dry_run:
        raise UsageError(
            "speeds_from is for the plan's estimate, so add hydra.sweeper.dry_run=true. A running "
            "sweep measures its own speeds."
        )
    if objective.score == "best" and len(objective.metrics) != 1:
        raise UsageError("score is 'best', which needs metric to name one reported metric.")
