"""Finds what keeps a `fit` from going on exactly from a checkpoint. Each find is a reason."""

import itertools
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader, IterableDataset

from hetero.integrations.digests import digest
from hetero.integrations.lightning.parts import callbacks_of, loaders_of

SEVERAL_FITS = "The task calls fit more than once, and a checkpoint holds only one of them"

_CALLBACKS = {
    "BatchSizeFinder": "would search again, and may find another size",
    "LearningRateFinder": "would search again, from the trained weights",
    "ModelPruning": "keeps neither its masks nor the first weights in a checkpoint",
    "StochasticWeightAveraging": "comes back from a checkpoint with other learning rates",
}


def in_settings(trainer: Any, every: str) -> str | None:
    """What shows before `fit` begins."""
    for name, fault in _CALLBACKS.items():
        # A `Tuner` searches in a call of its own, which begins with the untrained weights.
        is_repeatable = name == "LearningRateFinder" and is_tuning(trainer)
        if callbacks_of(trainer, name) and not is_repeatable:
            return f"Lightning's {name} {fault}"
    reloads = trainer.reload_dataloaders_every_n_epochs
    has_steps_within_epochs = every == "validation" and (
        trainer.val_check_interval != 1.0 or isinstance(trainer.val_check_interval, int)
    )
    if reloads > 1 or (reloads and has_steps_within_epochs):
        return (
            f"With reload_dataloaders_every_n_epochs={reloads}, a restart would make the loaders "
            "at another time"
        )
    return None


def is_tuning(trainer: Any) -> bool:
    """Whether this call of `fit` is a `Tuner`'s, and ends when that has its answer."""
    finders = callbacks_of(trainer, "BatchSizeFinder", "LearningRateFinder")
    return any(finder._early_exit for finder in finders)


def in_loaders(loop: Any) -> str | None:
    """What shows once a loop has its data loaders."""
    for loader in loaders_of(loop):
        if isinstance(loader, Iterator) and not hasattr(loader, "__dict__"):
            return "The batches come from an iterator, whose place can't be saved"
        is_persistent = isinstance(loader, DataLoader) and loader.persistent_workers
        if is_persistent and not hasattr(loader, "load_state_dict") and _workers_have_state(loader):
            return (
                "Persistent loader workers draw random numbers or keep a place, which no "
                "checkpoint can hold (with persistent_workers=False they begin each epoch anew)"
            )
    return None


def structure(trainer: Any) -> dict[str, object]:
    """What a restart builds anew. A checkpoint fits only while training leaves it alone."""
    module = trainer.lightning_module
    tensors = itertools.chain(module.named_parameters(), module.named_buffers())
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return {
        "The model's layers": {name: _kind(each) for name, each in module.named_modules()},
        "The model's parameters": {name for name, _ in tensors if _is_saved(module, name)},
        "The trainer's optimisers": list(trainer.optimizers),
        "The learning-rate schedulers": schedulers,
    }


def in_structure(trainer: Any, at_first: dict[str, object]) -> str | None:
    for name, now in structure(trainer).items():
        if now != at_first[name]:
            return f"{name} change during fit"
    return None


def _kind(module: torch.nn.Module) -> type:
    """A lazy module becomes another at its first batch, also after a restart."""
    return getattr(module, "cls_to_become", None) or type(module)


def _is_saved(module: Any, name: str) -> bool:
    owner, _, own = name.rpartition(".")
    return own not in module.get_submodule(owner)._non_persistent_buffers_set


def _workers_have_state(loader: DataLoader[Any]) -> bool:
    """Has a worker of its own load one batch twice, so that the task's data stay untouched."""
    if isinstance(loader.dataset, IterableDataset):
        return True
    probe = partial(_outcome, loader.collate_fn)
    batches: dict[str, Any] = {"batch_sampler": [[0], [0]]}
    if loader.batch_sampler is None:
        batches = {"sampler": [0, 0], "batch_size": None}
    twice = DataLoader(
        loader.dataset,
        num_workers=1,
        collate_fn=probe,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        generator=torch.Generator(),
        **batches,
    )
    try:
        first, second = twice
    except Exception:  # as where its keys aren't numbers
        return True
    return bool(first != second)


def _outcome(collate: Any, samples: Any) -> str:
    """In a loader's worker: the batch, and where the random generators stand after it."""
    batch = collate(samples)
    place = numpy.random.get_state(legacy=False)["state"]["pos"]
    generators = (random.getstate(), place, torch.get_rng_state().tolist())
    return repr((digest(batch), digest(getattr(batch, "__dict__", None)), generators))
