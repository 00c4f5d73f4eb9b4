"""What makes two launches the same sweep."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.config.space.overrides import parse
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.events import Fields

MAY_DIFFER = (
    "engine",
    "cluster",
    "resources",
    "n_trials",
    "n_jobs",
    "move",
    "preload",
    "trackers",
    "storage",
    "retries",
    "trial_timeout",
    "time_budget",
    "max_failure_rate",
    "checkpoint_every",
    "keep_checkpoints",
)
_MAY_GROW = ("repeats", "repeat_top", "for_each", "where", "enqueue", "order of swept keys")


def changeable_keys(config: DictConfig) -> tuple[str, ...]:
    """The app's own keys and config groups that feed the settings which may differ."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    raw = json.dumps([sweeper.get(key) for key in MAY_DIFFER], default=str)
    fed = re.findall(r"\$\{\s*(?:oc\.select:\s*)?([\w.]+)\s*[,}]", raw)
    wholly = [key.partition(".")[0] for key in fed if key.partition(".")[0] in MAY_DIFFER]
    return tuple(dict.fromkeys(fed + wholly))


def identity(study: Study, config: DictConfig) -> dict[str, Any]:
    settings = study.settings
    changeable = changeable_keys(config)
    found: dict[str, Any] = {
        "app": f"{config.hydra.job.name} with the config {config.hydra.job.config_name}",
        "metric": settings.objective.metrics,
        "direction": settings.objective.directions,
        "score": settings.objective.score,
        "seed": settings.seed,
        "repeats": settings.repeats,
        "repeat_top": settings.repeat_top,
        "sampler": asdict(settings.sampler),
        "scheduler": asdict(settings.scheduler),
        "order of swept keys": [dimension.key for dimension in study.space.dimensions],
    }
    # Format 1 has none of these.
    for name in ("for_each", "where", "enqueue", "warm_start", "budget_key"):
        found.update({name: getattr(settings, name)} if getattr(settings, name) else {})
    for entry in study.space.entries:
        if isinstance(entry, Dimension):
            earlier = f"{found[f'override {entry.key}']}; " if entry.variant > 1 else ""
            found[f"override {entry.key}"] = earlier + _describe(entry)
        elif not is_under(parse(entry).key_or_group, changeable):
            found[f"override {parse(entry).get_key_element()}"] = entry.partition("=")[2]
    read_back: dict[str, Any] = json.loads(json.dumps(found, default=str))
    return read_back


def check_same(folder: object, then: Fields, now: Fields) -> None:
    differences = _differences(then, now, ())
    if differences:
        raise UsageError(
            f"{folder} holds a different sweep:\n" + "\n".join(differences) + "\n"
            f"To resume, only these may differ: {', '.join(MAY_DIFFER)}.\n"
            "To add values or seeds, use hetero resume --extend. For a new sweep, choose another "
            "hydra.sweep.dir."
        )


def check_extension(then: Fields, now: Fields, space: Space) -> None:
    """All but the swept keys, whose values are checked against the trials themselves."""
    swept = [*then["order of swept keys"], *now["order of swept keys"], *space.keys]
    free = [*_MAY_GROW, *(f"override {key}" for key in swept)]
    differences = _differences(then, now, free)
    if differences:
        raise UsageError(
            "The sweep can't be extended like this, since its results were made otherwise:\n"
            + "\n".join(differences)
            + "\nTo compare both values of a key, give both. For another study, choose another "
            "hydra.sweep.dir."
        )


def _differences(then: Fields, now: Fields, free: Collection[str]) -> list[str]:
    return [
        f"  {key}: was {_show(then, key)}, is {_show(now, key)}"
        for key in {**then, **now}
        if then.get(key) != now.get(key) and key not in free
    ]


def is_under(key: str, parents: tuple[str, ...]) -> bool:
    return any(re.match(rf"{re.escape(parent)}($|[./])", key) for parent in parents)


def _describe(dimension: Dimension) -> str:
    values = dimension.values
    if isinstance(values, Interval):
        text = f"{'log ' * values.log}interval({values.low},{values.high})"
    else:
        text = repr(values) if isinstance(values, range) else ",".join(map(str, values))
    text += "".join(f" when {name} in {list(allowed)}" for name, allowed in dimension.when)
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return text if len(text) <= 500 else f"{text[:200]}... ({digest})"


def _show(found: Fields, key: str) -> str:
    value = found.get(key, "not given")
    if isinstance(value, dict):
        return f"{value['target'] or value['name']} {value['options'] or ''}".strip()
    return str(value)
