"""The seed of a rank's global generators."""

import hashlib
import random

from hetero.worker.script import imports


def rng_seed(seed: int, trial: int, rank: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {trial} {rank}".encode()).digest()[:4], "big")


def seed_generators(seed: int) -> None:
    """Forks would otherwise all share the template's generator states."""
    random.seed(seed)
    imports.when_imported("numpy", lambda numpy: numpy.random.seed(seed))
    imports.when_imported("torch", lambda torch: torch.manual_seed(seed))
