"""Registers `${hetero:NAME}`."""

from typing import Any

from omegaconf import OmegaConf


def _resolve(name: str, *, _node_: Any) -> Any:
    from hetero.worker.resolver import resolve

    return resolve(str(name), _node_._get_full_key(None))


OmegaConf.register_new_resolver("hetero", _resolve, replace=True)
