"""Builds the data, the model and the optimiser that a config names, on Hydra 1.3 and 1.4.

Each is checked before training starts.
"""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import hydra.utils
import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn

from hetero.integrations.restoring import remark
from hetero.training.criteria import Classification, Criterion, Regression
from hetero.training.data.encoding import learnt
from hetero.training.errors import ExperimentError, describe, true_or_false
from hetero.training.samples import Samples

log = logging.getLogger("hetero.training")


@dataclass(frozen=True)
class Data:
    """The sets that the config's data target has returned."""

    training: Samples
    validation: Samples
    test: Samples | None = None


def build_data(cfg: DictConfig) -> Data:
    load = _factory(cfg, "data")
    regression = true_or_false("data.regression", cfg.data.get("regression"))
    sets = load()
    target = cfg.data._target_
    if not isinstance(sets, tuple | list) or len(sets) not in (2, 3):
        raise ExperimentError(
            f"data: {target} returned {describe(sets)}; it must return a (train, validation) "
            "pair of data sets, or (train, validation, test)."
        )
    samples = [
        Samples(dataset, f"data: the {name} set from {target}", regression)
        for name, dataset in zip(("training", "validation", "test"), sets, strict=False)
    ]
    return Data(*samples)


def build_criterion(training: Samples) -> Criterion:
    if not training.regression:
        return Classification()
    return Regression(**learnt("target", lambda: vars(Regression.fitted_to(training.all_y()))))


def build_model(cfg: DictConfig, data: Data, device: str) -> nn.Module:
    """The config's model on `device`, given the facts of the data that its target asks for."""
    wanted = _open_parameters(cfg, "model")
    facts: dict[str, Any] = {}
    if "input_shape" in wanted:
        facts["input_shape"] = data.training.input_shape
    if "classes" in wanted:
        facts["classes"] = learnt("outputs", lambda: _count_outputs(data))
    model = _factory(cfg, "model")(**facts)
    target = cfg.model._target_
    if not isinstance(model, nn.Module):
        raise ExperimentError(
            f"model: {target} returned {describe(model)}; it must return a torch.nn.Module."
        )
    # This pass also gives lazy layers their weights, which the optimiser and DDP need.
    x, _ = data.training.batch(torch.tensor([0, 0]))
    with torch.no_grad():
        scores = model.to(device).eval()(x.to(device))
    if not isinstance(scores, torch.Tensor) or scores.ndim != 2 or len(scores) != len(x):
        needed = f"class scores of shape ({len(x)}, classes)"
        if data.training.regression:
            needed = f"predictions of shape ({len(x)}, 1)"
        raise ExperimentError(
            f"model: {target} turns a batch of shape {tuple(x.shape)} into {describe(scores)}; "
            f"it must return {needed}."
        )
    return model


def build_optimizer(cfg: DictConfig, model: nn.Module) -> torch.optim.Optimizer:
    optimizer = _factory(cfg, "optimizer")(model.parameters())
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ExperimentError(
            f"optimizer: {cfg.optimizer._target_} returned {describe(optimizer)}; "
            "it must return a torch.optim.Optimizer."
        )
    return optimizer


def _count_outputs(data: Data) -> int:
    """The width of the model's last layer. The test set has no say in it."""
    if data.training.regression:
        return 1
    trained = data.training.classes()
    validated = data.validation.classes()
    highest = max(trained | validated)
    if data.test is not None:
        highest_tested = max(data.test.classes())
        if highest_tested > highest:
            raise ExperimentError(
                f"{data.test.name} has the label {highest_tested}, but the training set's labels "
                f"end at {max(trained)}. Put samples of every class into the training set."
            )
    if validated - trained:
        warning = (
            f"{data.validation.name} has class {min(validated - trained)} (counted from 0), which "
            "the training set lacks, so the model can't learn it. Put samples of every class into "
            "the training set."
        )
        log.warning("%s", warning)
        remark(warning)
    return highest + 1


def _factory(cfg: DictConfig, key: str) -> Callable[..., Any]:
    """The target of `cfg[key]` with its configured arguments bound.

    Calling it ourselves keeps a tuple a tuple and the target's errors unwrapped. On Hydra 1.4 the
    result doesn't pickle, so call it and let it go.
    """
    node = _node(cfg, key)
    options: dict[str, Any] = {"_partial_": True, "_convert_": node.get("_convert_", "all")}
    if hasattr(hydra.utils, "execution_whitelist"):
        options["_execution_whitelist_"] = _whitelist(node)
    return hydra.utils.instantiate(node, **options)


def _open_parameters(cfg: DictConfig, key: str) -> set[str]:
    """The parameters that the target of `cfg[key]` names and that the config leaves unset."""
    node = _node(cfg, key)
    try:
        parameters = inspect.signature(hydra.utils.get_object(node._target_)).parameters.values()
    except (TypeError, ValueError):
        return set()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    given_by_position = positional[: len(node.get("_args_", ()))]
    given_by_name = map(str, node)
    return named - {*given_by_position, *given_by_name}


def _node(cfg: DictConfig, key: str) -> DictConfig:
    """The config of `key`, refused unless it has a `_target_` and all its values."""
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
    """Every `_target_` in `value`, at any depth."""
    if isinstance(value, dict):
        if isinstance(value.get("_target_"), str):
            yield value["_target_"]
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _targets(item)
