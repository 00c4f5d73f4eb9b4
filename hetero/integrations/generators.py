"""The states of the random generators that a training process draws from."""

import random
from collections.abc import Sequence
from typing import Any

import numpy
import torch

# Checkpoints hold these, so they have no class of hetero's.
States = dict[str, Any]


def states(own: Sequence[torch.Generator] = ()) -> States:
    """`own` are generators beside the global ones."""
    return {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(),
        "cpu": torch.get_rng_state(),
        # Of the process's own card. To ask for another's would take memory there.
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "own": [generator.get_state() for generator in own],
    }


def restore(saved: States, own: Sequence[torch.Generator] = ()) -> None:
    random.setstate(saved["python"])
    numpy.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["cpu"])
    if saved["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(saved["cuda"])
    for generator, state in zip(own, saved["own"], strict=False):
        generator.set_state(state)
