"""The gradient of a batch in which no sample's own gradient is longer than a limit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import hetero
from hetero.integrations.gradients import per_sample_gradients
from hetero.training import parallel
from hetero.training.errors import ExperimentError

KEY = "trainer.clip_per_sample"
# How many numbers of per-sample gradients are held at once: 64 MiB of float32.
MAX_NUMBERS = 1 << 24


def read_limit(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ExperimentError(f"{KEY} is {value!r}; it must be a number above 0, or null.")
    return float(value)


def set_gradients(
    model: nn.Module,
    x: torch.Tensor,
    y: torch.Tensor,
    limit: float,
    global_batch: int,
    context: hetero.Context,
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = cross_entropy,
) -> None:
    """Set each `.grad` to the mean of the clipped gradients of all ranks' samples.

    `x` and `y` are this rank's part of the batch, which may be empty.
    """
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    sums = {name: torch.zeros_like(parameter) for name, parameter in trainable.items()}
    chunk = max(1, MAX_NUMBERS // sum(parameter.numel() for parameter in trainable.values()))
    for inputs, labels in zip(x.split(chunk), y.split(chunk), strict=True):
        try:
            gradients = per_sample_gradients(model, loss, inputs, labels)
        except ValueError as error:
            raise ExperimentError(f"{KEY} can't be used with this model. {error}") from None
        # The added axis is for a parameter that is a single number.
        parts = [each.unsqueeze(-1).flatten(1).norm(dim=1) for each in gradients.values()]
        scales = (limit / torch.stack(parts).norm(dim=0)).clamp(max=1)
        for name, each in gradients.items():
            sums[name] += torch.tensordot(scales.to(each.dtype), each, dims=1)
    parallel.add_up(list(sums.values()), context)
    for name, parameter in trainable.items():
        parameter.grad = sums[name].div_(global_batch)
