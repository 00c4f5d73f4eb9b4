"""Randomness as a function of seed, epoch and rank.

No generator's state outlives an epoch, so a checkpoint holds none and fits any device and any
number of workers.
"""

import random

import numpy as np
import torch

_SETUP, _ORDER, _EPOCH, _TEST = range(4)


def seed_setup(seed: int) -> None:
    """Seed the global generators alike on all ranks."""
    _seed_globals(_derive(seed, _SETUP))


def seed_epoch(seed: int, epoch: int, rank: int) -> None:
    """Seed dropout and augmentation, differently on each rank."""
    _seed_globals(_derive(seed, _EPOCH, epoch, rank))


def seed_test(rank: int) -> None:
    """Seed a test set's random transforms alike in all trials."""
    _seed_globals(_derive(0, _TEST, rank))


def sample_order(seed: int, epoch: int, size: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(_derive(seed, _ORDER, epoch))
    return torch.randperm(size, generator=generator)


def _derive(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0])


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
