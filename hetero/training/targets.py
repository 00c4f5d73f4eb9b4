"""From a config's `_target_` to a function, on Hydra 1.3 and 1.4."""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import hydra.utils
from omegaconf import DictConfig, OmegaConf

from hetero.training.errors import ExperimentError


def factory(cfg: DictConfig, key: str) -> Callable[..., Any]:
    """The target of `cfg[key]` with its configured arguments bound.

    Calling it ourselves keeps a tuple a tuple and the target's errors unwrapped. On Hydra 1.4 the
    result doesn't pickle, so call it and let it go.
    """
    node = _node(cfg, key)
    options: dict[str, Any] = {"_partial_": True, "_convert_": node.get("_convert_", "all")}
    if hasattr(hydra.utils, "execution_whitelist"):
        options["_execution_whitelist_"] = _whitelist(node)
    return hydra.utils.instantiate(node, **options)


def open_parameters(cfg: DictConfig, key: str) -> set[str]:
    """The parameters that the target of `cfg[key]` names and that the config leaves unset."""
    node = _node(cfg, key)
    try:
        parameters = inspect.signature(hydra.utils.get_object(node._target_)).parameters.values()
    except (TypeError, ValueError):
        return set()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named - set(positional[: len(node.get("_args_", ()))]) - set(map(str, node))


def _node(cfg: DictConfig, key: str) -> DictConfig:
    node = cfg.get(key)
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise ExperimentError(
            f"{key} is {node!r}; it needs a _target_ that names a class or a function, "
            f"as in the files of conf/{key}/."
        )
    # Hydra drops missing values from a partial, and the target's TypeError wouldn't name the key.
    for name in node:
        if OmegaConf.is_missing(node, name):
            missing = f"{key}.{name!s}"
            raise ExperimentError(f"{missing} has no value. Add {missing}=... to the command.")
    return node


def _whitelist(node: DictConfig) -> list[str]:
    """What Hydra 1.4 may call. The config is the user's own, so it may name any package.

    Hydra still refuses what no whitelist can allow, such as `os.system`. It also checks the class
    of a callable result, and a function may return a module from any package that it imported.
    """
    targets = list(_targets(OmegaConf.to_container(node, resolve=True, throw_on_missing=True)))
    for target in targets:
        hydra.utils.get_object(target)
    packages = {name.partition(".")[0] for name in list(sys.modules)}
    return targets + [f"{package}.*" for package in sorted(packages) if package.isidentifier()]


def _targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("_target_"), str):
            yield value["_target_"]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _targets(item)
