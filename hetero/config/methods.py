"""`sampler`, `scheduler` and `trackers`: reading them, and building one from its `_target_`."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from hetero.config import values
from hetero.errors import UsageError

# Each name with its options. None: they are the sampler's own, and it checks them.
SAMPLERS: dict[str, tuple[str, ...] | None] = {
    "auto": (),
    "grid": (),
    "random": ("seed",),
    "tpe": None,
}
SCHEDULERS: dict[str, tuple[str, ...] | None] = {
    "fifo": ("max_t",),
    "asha": ("max_t", "grace_period", "reduction_factor", "budget_key"),
    "median": ("max_t", "grace_period", "min_samples_required", "budget_key"),
    "hyperband": ("max_t", "reduction_factor", "budget_key"),
    "freeze_thaw": ("max_t", "grace_period", "max_paused", "budget_key"),
    "pbt": (
        "max_t",
        "perturbation_interval",
        "burn_in_period",
        "quantile_fraction",
        "resample_probability",
        "mutate",
    ),
}
TRACKERS: dict[str, tuple[str, ...] | None] = dict.fromkeys(("tensorboard", "mlflow", "wandb"))
_SCHEDULER_DEFAULTS: dict[str, dict[str, Any]] = {
    "asha": {"grace_period": 1, "reduction_factor": 3},
    "median": {"grace_period": 1, "min_samples_required": 3},
    "hyperband": {"max_t": 81, "reduction_factor": 3},
    "freeze_thaw": {"max_paused": 32},
    "pbt": {"perturbation_interval": 5},
}


@dataclass(frozen=True)
class Method:
    """A sampler, scheduler or tracker: one of hetero's names, or `target` with a class to build."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    target: str | None = None


def read_sampler(key: str, raw: Any) -> Method:
    if isinstance(raw, dict) and not {"name", "_target_"} & set(raw):
        raw = {"name": "tpe", **raw}  # as in a config written for Hydra's Optuna sweeper
    method = _method(key, raw or "auto", SAMPLERS)
    if method.target == "optuna.samplers.GridSampler":
        return Method("grid")
    if method.target is None and "seed" in method.options:
        method.options["seed"] = values.whole("sampler.seed", method.options["seed"])
    return method


def read_scheduler(key: str, raw: Any) -> Method:
    """The scheduler with its defaults. `budget_key` is hetero's own: checked, but left out."""
    raw = raw or "fifo"
    budget_key = read_budget_key(raw)
    if budget_key is not None:
        _check_takes_budgets(raw)
    method = _method(key, raw, SCHEDULERS)
    method.options.pop("budget_key", None)
    method = _with_defaults(method)
    if budget_key is not None and "max_t" not in method.options:
        raise UsageError(
            f"scheduler.budget_key needs max_t: the value of {budget_key} in a whole run."
        )
    return method


def read_budget_key(scheduler: Any) -> str | None:
    given = scheduler.get("budget_key") if isinstance(scheduler, dict) else None
    return values.optional(values.text, "scheduler.budget_key", given)


def _check_takes_budgets(raw: dict[str, Any]) -> None:
    name = str(raw.get("_target_") or raw.get("name"))
    if name == "pbt" or "Population" in name or name.endswith(".PB2"):
        raise UsageError(
            "scheduler.budget_key can't be used with population-based training, where a trial goes "
            "on from another's checkpoint. Use asha, hyperband, median or freeze_thaw."
        )
    if name == "fifo":
        raise UsageError(
            "scheduler.budget_key is set, but scheduler fifo prunes nothing. Use asha, hyperband, "
            "median or freeze_thaw."
        )


def _with_defaults(method: Method) -> Method:
    if method.target:
        return method
    options = dict(_SCHEDULER_DEFAULTS.get(method.name, {}))
    options.update({name: _scheduler_option(name, v) for name, v in method.options.items()})
    if options.get("grace_period", 0) > options.get("max_t", float("inf")):
        rule = f"at most max_t ({options['max_t']})"
        values.refuse("scheduler.grace_period", options["grace_period"], rule)
    return Method(method.name, options)


def read_trackers(raw: Any) -> tuple[Method, ...]:
    """Reads a list of trackers, or a mapping, whose names let an override reach or remove one."""
    if isinstance(raw, str) or (isinstance(raw, dict) and "_target_" in raw):
        raw = [raw]
    named = dict(enumerate(raw)) if isinstance(raw, list) else values.mapping("trackers", raw)
    trackers = []
    for name, entry in named.items():
        if isinstance(entry, dict) and str(name).lower() in TRACKERS:
            entry = {"name": name, **entry}
        if entry is not None:
            trackers.append(_method(f"trackers.{name}", entry, TRACKERS))
    return tuple(trackers)


def _scheduler_option(name: str, value: Any) -> Any:
    key = f"scheduler.{name}"
    if name == "mutate":
        return list(values.names(key, value))
    if name == "reduction_factor":
        return values.number(key, value, least=1, above=True)
    if name in ("quantile_fraction", "resample_probability"):
        most = 0.5 if name == "quantile_fraction" else 1
        share = values.number(key, value)
        if share > most:
            values.refuse(key, value, f"between 0 and {most}")
        return share
    return values.whole(key, value, least=0 if name == "burn_in_period" else 1)


def _method(key: str, raw: Any, known: dict[str, tuple[str, ...] | None]) -> Method:
    if isinstance(raw, str):
        raw = {"_target_" if "." in raw else "name": raw}
    keys = {name: item for name, item in values.mapping(key, raw).items() if item is not None}
    if "_target_" in keys:
        keys.pop("name", None)
        target = values.text(f"{key}._target_", keys.pop("_target_"))
        return Method("target", keys, target)
    if "name" not in keys:
        raise UsageError(
            f"{key} needs a name (one of: {', '.join(known)}) or a _target_. On the command line, "
            "give the name and the options together: "
            f"'hydra.sweeper.{key}={{name:NAME,KEY:VALUE}}'."
        )
    name = values.choice(key, keys.pop("name"), known)
    allowed = known[name]
    if allowed is not None:
        keys = values.section(f"{key} {name}", keys, allowed)
    return Method(name, keys)


def build(key: str, target: str, options: dict[str, Any], **defaults: Any) -> Any:
    """Builds the sampler, scheduler or tracker that a config names by `_target_`.

    `defaults` are passed where the target takes them and `options` doesn't have them.
    """
    from hydra.utils import get_object  # the settings are also read where Hydra isn't needed

    try:
        factory = get_object(target)
        accepted = inspect.signature(factory).parameters
        arguments = {name: value for name, value in defaults.items() if name in accepted}
        for name, value in options.items():
            if not name.startswith("_"):
                arguments[name] = _nested(f"{key}.{name}", value)
        return factory(*_nested(key, options.get("_args_", [])), **arguments)
    except UsageError:
        raise
    except Exception as error:
        missing = isinstance(error, ImportError) and "optuna" in target
        hint = "\nOptuna comes with hetero's extra 'optuna'." if missing else ""
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{key} {target} can't be built: {reason}{hint}") from None


def _nested(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_nested(key, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(key, value["_target_"], value)
    return {name: _nested(f"{key}.{name}", item) for name, item in value.items()}
