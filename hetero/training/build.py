"""The data, the model and the optimiser that a config names, checked before training starts."""

from typing import Any

import torch
from omegaconf import DictConfig
from torch import nn

from hetero.training.errors import ExperimentError, describe
from hetero.training.samples import Samples
from hetero.training.targets import factory, open_parameters


def build_data(cfg: DictConfig) -> tuple[Samples, Samples]:
    pair = factory(cfg, "data")()
    target = cfg.data._target_
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ExperimentError(
            f"data: {target} returned {describe(pair)}; "
            "it must return a (train, validation) pair of data sets."
        )
    return (
        Samples(pair[0], f"data: the training set from {target}"),
        Samples(pair[1], f"data: the validation set from {target}"),
    )


def build_model(cfg: DictConfig, training: Samples, validation: Samples, device: str) -> nn.Module:
    wanted = open_parameters(cfg, "model")
    facts: dict[str, Any] = {}
    if "input_shape" in wanted:
        facts["input_shape"] = training.input_shape
    if "classes" in wanted:
        facts["classes"] = max(training.count_classes(), validation.count_classes())
    model = factory(cfg, "model")(**facts)
    target = cfg.model._target_
    if not isinstance(model, nn.Module):
        raise ExperimentError(
            f"model: {target} returned {describe(model)}; it must return a torch.nn.Module."
        )
    # This pass also gives lazy layers their weights, which the optimiser and DDP need.
    x, _ = training.batch(torch.tensor([0, 0]))
    with torch.no_grad():
        scores = model.to(device).eval()(x.to(device))
    if not isinstance(scores, torch.Tensor) or scores.ndim != 2 or len(scores) != len(x):
        raise ExperimentError(
            f"model: {target} turns a batch of shape {tuple(x.shape)} into {describe(scores)}; "
            f"it must return class scores of shape ({len(x)}, classes)."
        )
    return model


def build_optimizer(cfg: DictConfig, model: nn.Module) -> torch.optim.Optimizer:
    optimizer = factory(cfg, "optimizer")(model.parameters())
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ExperimentError(
            f"optimizer: {cfg.optimizer._target_} returned {describe(optimizer)}; "
            "it must return a torch.optim.Optimizer."
        )
    return optimizer
