"""Refuses a new sweep whose `direction` wasn't chosen for its metric."""

import os
import re
from collections.abc import Collection, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.metric_names import is_loss, likely_direction
from hetero.config.settings import Settings
from hetero.config.space.composing import ABSENT, Layer
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.overrides import pasteable

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?([\w.]+)\s*[,}]")
_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")


def check_direction(study: Study) -> None:
    """Refuses a metric without a direction, or one that contradicts another metric's."""
    settings = study.settings
    _check_has_direction(settings)
    if not contradicted(settings):
        return
    layers = study.composer.layers(study.examples[0])
    chosen = _origins(layers, "hydra.sweeper.direction", counts_repeats=True)
    named = _origins(layers, "hydra.sweeper.metric", counts_repeats=False)
    last = max(chosen, default=len(layers) - 1)
    # The primary config is written before the files that it includes, also if it is merged last.
    follows = not layers[last].is_primary
    if not all(place in chosen or (place < last and follows) for place in named):
        raise _inherited_direction(settings, f"in {layers[last].name}")


def check_new_metric(settings: Settings, config: DictConfig, earlier: Collection[str]) -> None:
    """The same, where a command changes the metric of a sweep that had the `earlier` overrides."""
    _check_has_direction(settings)
    if contradicted(settings) and all(line in earlier for line in typed_directions(config)):
        raise _inherited_direction(settings, "in the sweep")


def typed_directions(config: DictConfig) -> list[str]:
    """The overrides that set the direction, or a key that is named as if it fed that."""
    overrides: Any = OmegaConf.to_container(config.hydra.overrides)
    lines = (*overrides["hydra"], *overrides["task"])
    return [line for line in lines if re.match(r"([^=]*[.+])?direction=", line)]


def _check_has_direction(settings: Settings) -> None:
    unclear = [name for name in settings.objective.metrics if not is_loss(name)]
    if unclear and not settings.has_direction:
        raise UsageError(
            f"hydra.sweeper.metric is {unclear[0]}, which isn't plainly a loss, and no direction "
            f"says whether higher or lower is better. Add\n  {_line(settings)}\n"
            "to the command, with maximize or minimize, or set direction beside metric in the "
            "config."
        )


def contradicted(settings: Settings) -> list[tuple[str, str]]:
    """The metrics whose names suggest the opposite of their directions, with those directions."""
    pairs = zip(settings.objective.metrics, settings.objective.directions, strict=False)
    return [(name, way) for name, way in pairs if likely_direction(name) not in (way, None)]


def _inherited_direction(settings: Settings, where: str) -> UsageError:
    name, direction = contradicted(settings)[0]
    better = "higher" if direction == "minimize" else "lower"
    return UsageError(
        f"hydra.sweeper.metric is {name}, whose name says that {better} is better. But direction "
        f"is {direction}, which was set {where} for another objective. Add\n  {_line(settings)}\n"
        f"to the command, or set direction beside metric. If {direction} is meant, say that there."
    )


def _line(settings: Settings) -> str:
    """The override with the directions that the names suggest."""
    objective = settings.objective
    directions = [
        likely_direction(name) or (own if settings.has_direction else "maximize")
        for name, own in zip(objective.metrics, objective.directions, strict=True)
    ]
    return pasteable("hydra.sweeper.direction", directions)


def _origins(
    layers: Sequence[Layer], key: str, counts_repeats: bool, path: tuple[str, ...] = ()
) -> set[int]:
    """The layers that give the key its value: its own, and those of what it interpolates.

    With `counts_repeats`, a layer that sets the same value once more takes it over.
    """
    value: Any = ABSENT
    found: set[int] = set()
    for place, layer in enumerate(layers):
        own = layer.values.get(key, ABSENT)
        if own is not ABSENT and (counts_repeats or own != value):
            value = own
            found = {place}
    if any(name in os.environ for name in _VARIABLE.findall(str(value))):
        found.add(len(layers) - 1)  # it is given with the command
    for other in _REFERENCE.findall(str(value)):
        if other.startswith("."):
            name = other.lstrip(".")
            other = ".".join([*key.split(".")[: len(name) - len(other)], name])
        if other not in path:
            found |= _origins(layers, other, counts_repeats, (*path, key))
    return found
