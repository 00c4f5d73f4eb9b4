"""One pass over the training set, and one over the validation set."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import hetero
from hetero.training import clipping, parallel
from hetero.training.errors import ExperimentError
from hetero.training.samples import Samples


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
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
            loss_sum += _backward(model, samples, batch, context)
        else:
            loss_sum += _clipped_backward(model, samples, batch, clip, context)
        optimizer.step()
    return parallel.total(loss_sum, context)[0] / len(samples)


@torch.no_grad()
def validate(
    model: nn.Module, samples: Samples, batch_size: int, context: hetero.Context
) -> tuple[float, float]:
    """The mean loss and the accuracy, with each sample counted once."""
    model.eval()
    parallel.share_buffers(model, context)
    sums = torch.zeros(2, dtype=torch.float64, device=context.device)
    for batch in torch.arange(len(samples)).split(batch_size):
        mine = parallel.shard(batch, context)
        if len(mine):
            scores, y = _predict(model, *samples.batch(mine), context.device)
            sums[0] += cross_entropy(scores, y, reduction="sum")
            sums[1] += (scores.argmax(dim=1) == y).sum()
    loss, correct = parallel.total(sums, context)
    return loss / len(samples), correct / len(samples)


def _backward(
    model: nn.Module, samples: Samples, batch: torch.Tensor, context: hetero.Context
) -> torch.Tensor:
    """Set the gradients of the global batch, and return the summed loss of this rank's part."""
    mine = parallel.shard(batch, context)
    # A rank with no samples must still join the backward pass, so it runs some at no weight.
    weight = 1 if len(mine) else 0
    scores, y = _predict(model, *samples.batch(mine if weight else batch[:2]), context.device)
    loss = cross_entropy(scores, y, reduction="sum") * weight
    # DDP averages over ranks; this turns that into the mean over samples for uneven shards.
    (loss * (context.world_size / len(batch))).backward()
    return loss.detach()


@torch.no_grad()
def _clipped_backward(
    model: nn.Module, samples: Samples, batch: torch.Tensor, clip: float, context: hetero.Context
) -> torch.Tensor:
    """As `_backward`, with each sample's gradient clipped."""
    mine = parallel.shard(batch, context)
    x, y = samples.batch(mine if len(mine) else batch[:2])
    x, own = x.to(context.device), slice(len(mine))
    scores, y = _predict(model, x, y, context.device)
    clipping.set_gradients(model, x[own], y[own], clip, len(batch), context)
    return cross_entropy(scores[own], y[own], reduction="sum")


def _predict(
    model: nn.Module, x: torch.Tensor, y: torch.Tensor, device: str
) -> tuple[torch.Tensor, torch.Tensor]:
    scores = model(x.to(device))
    # On a GPU, the loss would answer this with a device-side assert that names nothing.
    if y.max() >= scores.shape[1]:
        raise ExperimentError(
            f"The data has the label {int(y.max())}, but the model scores only "
            f"{scores.shape[1]} classes, counted from 0. Widen its last layer."
        )
    return scores, y.to(device)
