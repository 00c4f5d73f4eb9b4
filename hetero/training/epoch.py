"""One pass over the training set, with or without per-sample clipping, or over a held-out set."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import hetero
from hetero.integrations.gradients import per_sample_gradients
from hetero.training import parallel
from hetero.training.criteria import Criterion
from hetero.training.errors import ExperimentError
from hetero.training.samples import Samples

CLIP_KEY = "trainer.clip_per_sample"
# How many numbers of per-sample gradients are held at once: 64 MiB of float32.
MAX_NUMBERS = 1 << 24


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    criterion: Criterion,
    samples: Samples,
    batches: Iterable[torch.Tensor],
    clip: float | None,
    context: hetero.Context,
) -> float:
    """Make an update for each global batch of indices, and return the mean loss."""
    model.train()
    loss_sum = torch.zeros(1, dtype=torch.float64, device=context.device)
    for batch in batches:
        optimizer.zero_grad()
        if clip is None:
            loss_sum += _backward(model, criterion, samples, batch, context)
        else:
            loss_sum += _clipped_backward(model, criterion, samples, batch, clip, context)
        optimizer.step()
    return parallel.total(loss_sum, context)[0] / len(samples)


@torch.no_grad()
def evaluate(
    model: nn.Module,
    criterion: Criterion,
    samples: Samples,
    batch_size: int,
    context: hetero.Context,
) -> dict[str, float]:
    """The criterion's metrics, with each sample counted once."""
    model.eval()
    parallel.share_buffers(model, context)
    sums = torch.zeros(criterion.SUMS, dtype=torch.float64, device=context.device)
    for batch in torch.arange(len(samples)).split(batch_size):
        mine = parallel.shard(batch, context)
        if len(mine):
            scores, y = _predict(model, criterion, *samples.batch(mine), context.device)
            sums += torch.stack([each.double() for each in criterion.sums(scores, y)])
    return criterion.metrics(parallel.total(sums, context), len(samples))


def _backward(
    model: nn.Module,
    criterion: Criterion,
    samples: Samples,
    batch: torch.Tensor,
    context: hetero.Context,
) -> torch.Tensor:
    """Set the gradients of the global batch, and return the summed loss of this rank's part."""
    mine = parallel.shard(batch, context)
    # A rank with no samples must still join the backward pass, so it runs some at no weight.
    if len(mine):
        weight = 1
        x, y = samples.batch(mine)
    else:
        weight = 0
        x, y = samples.batch(batch[:2])
    scores, y = _predict(model, criterion, x, y, context.device)
    loss = criterion.loss(scores, y, "sum") * weight
    # DDP averages over ranks; this turns that into the mean over samples for uneven shards.
    (loss * (context.world_size / len(batch))).backward()
    return loss.detach()


@torch.no_grad()
def _clipped_backward(
    model: nn.Module,
    criterion: Criterion,
    samples: Samples,
    batch: torch.Tensor,
    clip: float,
    context: hetero.Context,
) -> torch.Tensor:
    """As `_backward`, with each sample's gradient clipped."""
    mine = parallel.shard(batch, context)
    x, y = samples.batch(mine if len(mine) else batch[:2])
    x = x.to(context.device)
    own = slice(len(mine))
    scores, y = _predict(model, criterion, x, y, context.device)
    set_clipped_gradients(model, x[own], y[own], clip, len(batch), context, criterion.loss)
    return criterion.loss(scores[own], y[own], "sum")


def _predict(
    model: nn.Module, criterion: Criterion, x: torch.Tensor, y: torch.Tensor, device: str
) -> tuple[torch.Tensor, torch.Tensor]:
    scores = model(x.to(device))
    criterion.check(scores, y)
    return scores, y.to(device)


def read_clip_limit(value: Any) -> float | None:
    """The longest that one sample's gradient may be. None for no clipping."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ExperimentError(f"{CLIP_KEY} is {value!r}; it must be a number above 0, or null.")
    return float(value)


def set_clipped_gradients(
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
            raise ExperimentError(f"{CLIP_KEY} can't be used with this model. {error}") from None
        # The added axis is for a parameter that is a single number.
        parts = [each.unsqueeze(-1).flatten(1).norm(dim=1) for each in gradients.values()]
        scales = (limit / torch.stack(parts).norm(dim=0)).clamp(max=1)
        for name, each in gradients.items():
            sums[name] += torch.tensordot(scales.to(each.dtype), each, dims=1)
    parallel.add_up(list(sums.values()), context)
    for name, parameter in trainable.items():
        parameter.grad = sums[name].div_(global_batch)
