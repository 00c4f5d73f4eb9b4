"""The rank of a process among those that a task has started, as by torchrun or `mp.spawn`."""

import os
import sys
from dataclasses import replace

from hetero.internals.torch import spawned_as
from hetero.worker.context import Context


def torchrun_id() -> str | None:
    return os.environ.get("TORCHELASTIC_RUN_ID")


def placed(trial: Context, trial_run: str | None) -> Context:
    """`trial` itself for a process that is no rank of its own. `trial_run` is its `torchrun_id`."""
    rank, world_size = _own_rank(trial)
    is_launched = spawned_as() is not None or torchrun_id() not in (None, trial_run)
    if (rank, world_size) == (trial.rank, trial.world_size) and not (
        is_launched and world_size > 1
    ):
        return trial
    on_cards = trial.accelerator == "gpu"
    return replace(
        trial,
        rank=rank,
        local_rank=rank,
        world_size=world_size,
        local_world_size=world_size,
        nodes=1,
        cpus=max(1, trial.cpus // world_size),
        device=f"cuda:{rank % len(trial.cards)}" if on_cards else "cpu",
        backend="nccl" if on_cards and len(trial.cards) >= world_size else "gloo",
    )


def _own_rank(trial: Context) -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank = int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", trial.rank)))
    world_size = int(os.environ.get("WORLD_SIZE", trial.world_size))
    index = spawned_as()
    if index is None or rank != trial.rank:
        return rank, max(world_size, rank + 1)
    # `spawn` doesn't tell its processes how many they are.
    return index, max(world_size if world_size > 1 else trial.workers, index + 1)
