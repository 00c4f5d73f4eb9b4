"""What makes two launches the same sweep."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.keys import AtResume
from hetero.config.settings import Settings
from hetero.config.space.dimensions import Dimension, Interval, Space, Wanted, plain
from hetero.config.space.grammar import flat
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.events import Fields
from hetero.record.overrides import parse
from hetero.record.trial import Objective


def _keys_that(*kinds: AtResume) -> tuple[str, ...]:
    return tuple(name for name, key in Settings.KEYS.items() if key.at_resume in kinds)


MAY_DIFFER = _keys_that(AtResume.MAY_DIFFER)
_MOST_NAMED = 500
_KEY_ORDER = "order of swept keys"
# Of a sweep from `hetero vary`: the overrides as they were typed, and those of each variant.
CHANGES = "changes"
VARIANTS = "variants"
# Every manifest has these. Any other key is left out while it has its default, so that the manifest
# of a release without that key still describes the same sweep.
_IN_FORMAT_1 = (
    "metric",
    "direction",
    "score",
    "seed",
    "repeats",
    "repeat_top",
    "sampler",
    "scheduler",
)


def changeable_keys(config: DictConfig) -> tuple[str, ...]:
    """The app's own keys and config groups that feed the settings which may differ."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper)
    raw = json.dumps([sweeper.get(key) for key in MAY_DIFFER], default=str)
    fed = re.findall(r"\$\{\s*(?:oc\.select:\s*)?([\w.]+)\s*[,}]", raw)
    wholly = [key.partition(".")[0] for key in fed if key.partition(".")[0] in MAY_DIFFER]
    return tuple(dict.fromkeys(fed + wholly))


def identity(study: Study, config: DictConfig) -> dict[str, Any]:
    """What a later launch must agree with, as the manifest stores it."""
    settings = study.settings
    changeable = changeable_keys(config)
    values = asdict(settings) | {
        "metric": settings.objective.metrics,
        "direction": settings.objective.directions,
        "score": settings.objective.score,
    }
    found: dict[str, Any] = {
        "app": f"{config.hydra.job.name} with the config {config.hydra.job.config_name}",
        **{name: values[name] for name in _IN_FORMAT_1},
        _KEY_ORDER: [dimension.key for dimension in study.space.dimensions],
    }
    for name in (*_keys_that(AtResume.SAME, AtResume.MAY_GROW), "budget_key"):
        if name not in _IN_FORMAT_1 and getattr(settings, name) != getattr(Settings, name):
            found[name] = values[name]
    for entry in study.space.entries:
        if isinstance(entry, Dimension):
            earlier = f"{found[f'override {entry.key}']}; " if entry.variant > 1 else ""
            found[f"override {entry.key}"] = earlier + _describe(entry)
        elif not is_under(parse(entry).key_or_group, changeable):
            found[f"override {parse(entry).get_key_element()}"] = entry.partition("=")[2]
    read_back: dict[str, Any] = json.loads(json.dumps(found, default=str))
    return read_back


def check_same(folder: object, then: Fields, now: Fields) -> None:
    """Refuses to resume a folder whose identity is another."""
    differences = _differences(then, now, ())
    if differences:
        raise UsageError(
            f"{folder} holds a different sweep:\n" + "\n".join(differences) + "\n"
            f"To resume, only these may differ: {', '.join(MAY_DIFFER)}.\n"
            "To add values or seeds, use hetero resume --extend. For a new sweep, choose another "
            "hydra.sweep.dir."
        )


def with_objective(found: Fields, objective: Objective) -> dict[str, Any]:
    """The identity with that objective's direction and score, which a resume may change."""
    if len(objective.directions) != len(found["direction"]):
        return dict(found)
    return {**found, "direction": list(objective.directions), "score": objective.score}


def check_not_ranked_again(folder: object, then: Fields, now: Fields, acted: str) -> None:
    """Refuses another direction or score, in a sweep where something has `acted` on the old."""
    if (then["direction"], then["score"]) != (now["direction"], now["score"]):
        raise UsageError(
            f"{folder} holds a different sweep:\n" + "\n".join(_differences(then, now, ())) + "\n"
            f"It can't be ranked again, since {acted} by the old objective. For a new sweep, "
            "choose another hydra.sweep.dir."
        )


def check_extension(then: Fields, now: Fields, space: Space) -> None:
    """Refuses an extension that changes more than may grow.

    The swept keys are left aside: their values are checked against the trials themselves.
    """
    swept = [*then[_KEY_ORDER], *now[_KEY_ORDER], *space.keys]
    free = [*_keys_that(AtResume.MAY_GROW), _KEY_ORDER, CHANGES, VARIANTS]
    free += [f"override {key}" for key in swept]
    differences = _differences(then, now, free)
    if differences:
        raise UsageError(
            "The sweep can't be extended like this, since its results were made otherwise:\n"
            + "\n".join(differences)
            + "\nTo compare both values of a key, give both. For another study, choose another "
            "hydra.sweep.dir."
        )


def added_values(then: Fields, now: Fields, study: Study) -> list[Wanted]:
    """What an extension names for the first time: values in a key's list, and enqueued points."""
    added: list[Wanted] = []
    for dimension in study.space.swept:
        name = f"override {dimension.key}"
        before = str(then.get(name, ""))
        is_listed = not isinstance(dimension.values, Interval | range) and "... (" not in before
        if is_listed and before != now[name]:
            known = f",{before},".replace(" when ", ",").replace("; ", ",")
            options = (
                option for option in dimension.examples(_MOST_NAMED) if f",{option}," not in known
            )
            added += [plain(dimension.params(option)) for option in options]
    points = (point for point in now.get("enqueue", ()) if point not in then.get("enqueue", ()))
    return added + [plain(dict(flat(point))) for point in points]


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
        text = f"interval({values.low},{values.high})"
        if values.log:
            text = f"log {text}"
    elif isinstance(values, range):
        text = repr(values)
    else:
        text = ",".join(map(str, values))
    text += "".join(f" when {name} in {list(allowed)}" for name, allowed in dimension.when)
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return text if len(text) <= 500 else f"{text[:200]}... ({digest})"


def _show(found: Fields, key: str) -> str:
    value = found.get(key, "its default" if key in Settings.KEYS else "not given")
    if isinstance(value, dict) and "target" in value:
        return f"{value['target'] or value['name']} {value['options'] or ''}".strip()
    return "null" if value is None else str(value)
