"""Finds the Lightning trainers in a config, and what they will refuse of a trial's size."""

import re
from collections.abc import Iterator

from omegaconf import DictConfig, OmegaConf

from hetero.config.cluster import Request
from hetero.config.space.composing import read
from hetero.errors import UsageError
from hetero.text import count

_TRAINER = re.compile(r"(lightning|pytorch_lightning)(\.\w+)*\.(Trainer|Fabric)")


def trainers(config: DictConfig) -> list[str]:
    """The keys of the config's Lightning trainers."""
    return list(_trainers(OmegaConf.to_container(config), ""))


def mismatch(config: DictConfig, request: Request) -> str | None:
    """What to set, if none of the config's trainers has devices that match the trial's workers.

    One is enough, since another may only test.
    """
    faults = [_mismatch(config, key, request) for key in trainers(config)]
    return faults[0] if request.runner == "ranks" and faults and all(faults) else None


def _mismatch(config: DictConfig, key: str, request: Request) -> str | None:
    """Only fixed numbers are looked at. Those from `${hetero:...}` follow the trial."""
    devices = _number(config, f"{key}.devices", absent=None)
    if devices is None:
        return None
    nodes = _number(config, f"{key}.num_nodes", absent=1) or max(1, request.workers // devices)
    if {devices * nodes} == {request.workers, request.max_workers or request.workers}:
        return None
    grows = f", and may grow to {request.max_workers}" if request.max_workers else ""
    return (
        f"{key} has devices={devices} and num_nodes={nodes}, but a trial has "
        f"{count(request.workers, 'worker')}{grows}. Lightning needs their product to equal "
        f"hydra.sweeper.resources.workers. Set that, or use {key}.devices: "
        "${hetero:local_world_size}."
    )


def _number(config: DictConfig, key: str, absent: int | None) -> int | None:
    try:
        value = read(config, key)
    except UsageError:
        return None
    if value is None:
        return absent
    if isinstance(value, list):
        value = len(value)
    return value if type(value) is int and value > 0 else None


def _trainers(node: object, key: str) -> Iterator[str]:
    if isinstance(node, dict) and _TRAINER.fullmatch(str(node.get("_target_"))):
        yield key[1:]
    elif isinstance(node, dict):
        for name, inner in node.items():
            if name != "hydra":
                yield from _trainers(inner, f"{key}.{name}")
