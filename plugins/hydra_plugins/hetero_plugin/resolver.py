"""Registers `${hetero:NAME}`."""

from typing import Any

from omegaconf import OmegaConf, __version__


def _resolve(name: str, *, _node_: Any) -> Any:
    from hetero.worker.resolver import resolve

    return resolve(str(name), _node_._get_full_key(None))


# OmegaConf 2.4 gave the new function the old one's name.
_old = __version__.startswith("2.3.")
_register: Any = getattr(OmegaConf, "register_new_resolver" if _old else "register_resolver")
_register("hetero", _resolve, replace=True)
