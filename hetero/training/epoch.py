"""One pass over the training set, and one over the validation set."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import hetero
from hetero.training import parallel
from hetero.training.errors import ExperimentError
from hetero.training.samples import Samples


def fit(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    samples: Samples,
    batches: Iterable[torch.Tensor],
    context: hetero.Context,
) -> float:
    """Make an update for each global batch of indices, and return the mean loss."""
    model.train()
    loss_sum = torch.zeros(1, dtype=torch.float64, device=context.device)
    for batch in batches:
        mine = parallel.shard(batch, context)
        # A rank with no samples must still join the backward pass, so it runs some at no weight.
        weight = 1 if len(mine) else 0
        scores, y = _predict(model, samples, mine if weight else batch[:2], context.device)
        loss = cross_entropy(scores, y, reduction="sum") * weight
        optimizer.zero_grad()
        # DDP averages over ranks; this turns that into the mean over samples for uneven shards.
        (loss * (context.world_size / len(batch))).backward()
        optimizer.step()
        loss_sum += loss.detach()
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
            scores, y = _predict(model, samples, mine, context.device)
            sums[0] += cross_entropy(scores, y, reduction="sum")
            sums[1] += (scores.argmax(dim=1) == y).sum()
    loss, correct = parallel.total(sums, context)
    return loss / len(samples), correct / len(samples)


def _predict(
    model: nn.Module, samples: Samples, indices: torch.Tensor, device: str
) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = samples.batch(indices)
    scores = model(x.to(device))
    # On a GPU, the loss would answer this with a device-side assert that names nothing.
    if y.max() >= scores.shape[1]:
        raise ExperimentError(
            f"The data has the label {int(y.max())}, but the model scores only "
            f"{scores.shape[1]} classes, counted from 0. Widen its last layer."
        )
    return scores, y.to(device)
