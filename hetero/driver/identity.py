"""What makes two launches the same sweep."""

import hashlib
import json
import re
from dataclasses import asdict
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.errors import Refusal
from hetero.space.dimensions import Dimension, Interval
from hetero.space.grammar import parse
from hetero.space.study import Study

MAY_DIFFER = (
    "engine",
    "cluster",
    "resources",
    "n_trials",
    "n_jobs",
    "move",
    "preload",
    "trackers",
    "retries",
    "trial_timeout",
    "time_budget",
    "max_failure_rate",
    "checkpoint_every",
    "keep_checkpoints",
)


def changeable_keys(config: DictConfig) -> tuple[str, ...]:
    """The app's own keys and config groups that feed the settings which may differ."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    raw = json.dumps([sweeper.get(key) for key in MAY_DIFFER], default=str)
    fed = re.findall(r"\$\{\s*(?:oc\.select:\s*)?([\w.]+)\s*[,}]", raw)
    wholly = [key.partition(".")[0] for key in fed if key.partition(".")[0] in MAY_DIFFER]
    return tuple(dict.fromkeys(fed + wholly))


def identity(study: Study, config: DictConfig) -> dict[str, Any]:
    settings, changeable = study.settings, changeable_keys(config)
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
    for entry in study.space.entries:
        if isinstance(entry, Dimension):
            found[f"override {entry.key}"] = _describe(entry)
        elif not _under(parse(entry).key_or_group, changeable):
            found[f"override {parse(entry).get_key_element()}"] = entry.partition("=")[2]
    read_back: dict[str, Any] = json.loads(json.dumps(found, default=str))
    return read_back


def check_same(folder: object, then: dict[str, Any], now: dict[str, Any]) -> None:
    differences = [
        f"  {key}: was {_show(then, key)}, is {_show(now, key)}"
        for key in {**then, **now}
        if then.get(key) != now.get(key)
    ]
    if differences:
        raise Refusal(
            f"{folder} holds a different sweep:\n" + "\n".join(differences) + "\n"
            f"To resume, only these may differ: {', '.join(MAY_DIFFER)}.\n"
            "For a new sweep, choose another hydra.sweep.dir."
        )


def _under(key: str, parents: tuple[str, ...]) -> bool:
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


def _show(found: dict[str, Any], key: str) -> str:
    value = found.get(key, "not given")
    if isinstance(value, dict):
        return f"{value['target'] or value['name']} {value['options'] or ''}".strip()
    return str(value)
