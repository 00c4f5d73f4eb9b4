"""Data parallelism. With one worker, none of it does anything."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import hetero


@contextmanager
def process_group(context: hetero.Context) -> Iterator[None]:
    """Join the other workers for the length of the block, unless the script has done so."""
    if context.world_size == 1 or dist.is_initialized():
        yield
        return
    dist.init_process_group(context.backend, rank=context.rank, world_size=context.world_size)
    finished = False
    try:
        yield
        finished = True
    finally:
        # Only rank 0 is told to stop, and NCCL's orderly shutdown would wait for the others.
        abort = getattr(dist.distributed_c10d, "_abort_process_group", None)
        if not finished and context.backend == "nccl" and abort is not None:
            abort()
        else:
            dist.destroy_process_group()


def replicate(model: nn.Module, example: torch.Tensor, context: hetero.Context) -> nn.Module:
    """`model`, with its gradients averaged over the workers."""
    if context.world_size == 1:
        return model
    replica = DistributedDataParallel(model)
    # DDP regroups the gradients after its first backward pass, which changes the order in which
    # they are summed. Spending that pass here makes a resumed run round as an unbroken one does.
    buffers = [buffer.clone() for buffer in model.buffers()]
    replica.train()(example.to(context.device)).sum().backward()
    model.zero_grad()
    for buffer, before in zip(model.buffers(), buffers, strict=True):
        buffer.detach().copy_(before)
    # A traceback can keep the replica alive after its group is destroyed. If DDP's reducer then
    # lets go of a gloo group last, it joins the group's threads while it holds the GIL, which one
    # of them may be waiting for. Attributes are freed in order, and this one releases the GIL.
    vars(replica)["_group_freed_last"] = replica.process_group
    return replica


def shard(indices: torch.Tensor, context: hetero.Context) -> torch.Tensor:
    """This rank's part of `indices`. Nothing is padded or dropped, so a part may be empty."""
    return indices.tensor_split(context.world_size)[context.rank]


def total(values: torch.Tensor, context: hetero.Context) -> list[float]:
    """The sum of `values` over the ranks."""
    if context.world_size > 1:
        dist.all_reduce(values)
    return values.tolist()


def add_up(tensors: list[torch.Tensor], context: hetero.Context) -> None:
    """Replace each tensor by its sum over the ranks, in one exchange."""
    if context.world_size > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def share_buffers(model: nn.Module, context: hetero.Context) -> None:
    """Give all ranks the batch-norm statistics of rank 0, which are the ones that get saved."""
    if context.world_size > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, src=0)
