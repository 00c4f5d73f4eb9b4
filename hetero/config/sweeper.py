"""Reads `hydra.sweeper` as a whole."""

from typing import Any

from hetero.config import values
from hetero.config.cluster import read_cluster
from hetero.config.methods import read_sampler, read_scheduler, read_trackers
from hetero.config.schema import Settings
from hetero.errors import UsageError
from hetero.record.trial import Objective
from hydra_plugins.hetero_plugin.config import SWEEPER

MAX_TRIALS = 1_000_000
AUTO_PRELOAD = ("numpy", "torch", "torch._dynamo")

INSTEAD = {
    "search_space": "write the space under params, in Hydra's override grammar",
    "custom_search_space": "use params, where an entry can have a condition (sweep: and when:)",
    "max_batch_size": "trials don't run in batches; n_jobs limits how many run at once",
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


def read_settings(raw: dict[str, Any]) -> Settings:
    """All but `params` and `resources`, which describe the trials and are read elsewhere."""
    given = values.section("hydra.sweeper", raw, _public(SWEEPER) + _private(raw), INSTEAD)
    keys = {**SWEEPER, **{key: value for key, value in given.items() if value is not None}}

    def read(reader: Any, key: str, **limits: Any) -> Any:
        return values.optional(reader, key, keys[key], **limits)

    scheduler, budget_key = read_scheduler(keys["scheduler"])
    settings = Settings(
        engine=values.choice("engine", keys["engine"], ("queue", "tuner")),
        objective=_objective(keys),
        n_trials=read(values.whole, "n_trials", least=1),
        n_jobs=read_n_jobs(keys["n_jobs"]),
        seed=values.whole("seed", keys["seed"]),
        repeats=values.whole("repeats", keys["repeats"], least=1),
        repeat_top=read(values.whole, "repeat_top", least=1),
        sampler=read_sampler(keys["sampler"]),
        scheduler=scheduler,
        max_t=values.optional(
            values.whole, "scheduler.max_t", scheduler.options.get("max_t"), least=1
        ),
        budget_key=budget_key,
        cluster=read_cluster(keys["cluster"]),
        move=values.flag("move", keys["move"]),
        retries=values.whole("retries", keys["retries"]),
        trial_timeout=read(values.duration, "trial_timeout"),
        time_budget=read(values.duration, "time_budget"),
        max_failure_rate=values.number("max_failure_rate", keys["max_failure_rate"]),
        checkpoint_every=values.duration("checkpoint_every", keys["checkpoint_every"], above=False),
        keep_checkpoints=values.whole("keep_checkpoints", keys["keep_checkpoints"]),
        preload=read_preload(keys["preload"]),
        dry_run=values.flag("dry_run", keys["dry_run"]),
        speeds_from=read(values.text, "speeds_from"),
        trackers=read_trackers(keys["trackers"]),
        study_name=read(values.text, "study_name"),
        storage=read(values.text, "storage"),
        for_each=read_for_each(keys["for_each"]),
        enqueue=_enqueued(keys["enqueue"]),
        warm_start=read(values.names, "warm_start") or (),
        where=read(values.names, "where") or (),
    )
    _check_together(settings)
    return settings


def read_n_jobs(raw: Any) -> int | None:
    """Optuna and joblib spell no limit as -1."""
    return None if raw == -1 else values.optional(values.whole, "n_jobs", raw, least=1)


def read_for_each(raw: Any) -> tuple[str, ...]:
    names = values.optional(values.names, "for_each", raw) or ()
    return tuple(dict.fromkeys(key.strip(" +") for name in names for key in name.split(",")))


def _enqueued(raw: Any) -> tuple[dict[str, Any], ...]:
    points = raw if isinstance(raw, list) else [raw]
    if not all(isinstance(point, dict) and point for point in points):
        values.refuse("enqueue", raw, "a list of points, such as [{optimizer.lr: 3e-4}]")
    return tuple(values.mapping("enqueue", point) for point in points)


def read_preload(raw: Any) -> tuple[str, ...]:
    modules = values.names("preload", "auto" if raw is None else raw)
    return tuple(m for name in modules for m in (AUTO_PRELOAD if name == "auto" else (name,)))


def _public(keys: dict[str, Any]) -> tuple[str, ...]:
    return tuple(key for key in keys if not key.startswith("_") and key != "defaults")


def _private(raw: dict[str, Any]) -> tuple[str, ...]:
    """Hydra's own keys, such as `_target_`."""
    return tuple(key for key in map(str, raw) if key.startswith("_") and key.endswith("_"))


def _objective(keys: dict[str, Any]) -> Objective:
    metrics = values.optional(values.names, "metric", keys["metric"]) or ()
    directions = tuple(
        _DIRECTIONS.get(name.lower()) or values.choice("direction", name, ("minimize", "maximize"))
        for name in values.names("direction", keys["direction"])
    )
    if not directions or (metrics and len(metrics) != len(directions)):
        raise UsageError(
            f"metric has {len(metrics)} entries and direction {len(directions)}. "
            "Give one direction for each objective."
        )
    return Objective(metrics, directions, values.choice("score", keys["score"], ("last", "best")))


def _check_together(settings: Settings) -> None:
    objective = settings.objective
    scheduler = settings.scheduler
    if settings.max_failure_rate > 1:
        values.refuse("max_failure_rate", settings.max_failure_rate, "between 0 and 1")
    if (settings.n_trials or 0) > MAX_TRIALS:
        values.refuse("n_trials", settings.n_trials, f"at most {MAX_TRIALS:,}")
    if settings.seed >= 1 << 31:
        values.refuse("seed", settings.seed, f"below {1 << 31}")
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
