"""Starts the global random generators alike for each run of a script's top."""

import functools
import random
import secrets
import sys
from typing import Any

from hetero.worker.script import imports

# Torch's CPU generator reads only a seed's low 32 bits. The others tell ours from the script's.
_OUR_SEED = 0x4E7E20 << 32

# A seed for each of "random", "numpy" and "torch".
Seeds = dict[str, int]


@functools.cache
def drivers_seeds() -> Seeds:
    """The seeds that this process began with, where it can tell. A rank then draws what it did."""
    seeds = {name: secrets.randbits(32) for name in ("random", "numpy", "torch")}
    if "numpy" in sys.modules:
        seeds["numpy"] = getattr(_start_of(sys.modules["numpy"]), "entropy", seeds["numpy"])
    if "torch" in sys.modules:
        seeds["torch"] = sys.modules["torch"].initial_seed() % 2**32
    return seeds


def with_unknown_start() -> list[str]:
    """The sources of chance that all ranks start alike, but not as the driver's began."""
    if "numpy" in sys.modules and not _start_of(sys.modules["numpy"]):
        return ["random", "set", "numpy.random"]
    return ["random", "set"]


def seed_all(seed: int) -> None:
    """Seeds the global generators, whose states all forks would otherwise share."""
    random.seed(seed)
    imports.when_imported("numpy", lambda numpy: numpy.random.seed(seed))
    imports.when_imported("torch", lambda torch: torch.manual_seed(seed))


def start_alike(seeds: Seeds) -> None:
    """Before the top: seeds each generator so that a seed of the top's can be told afterwards."""

    def start_numpy(numpy: Any) -> None:
        numpy.random.set_bit_generator(numpy.random.MT19937(seeds["numpy"]))

    # The state of `random` doesn't show whether it was seeded again, so this steps aside if it is.
    def seed(*arguments: Any, **keywords: Any) -> None:
        random.seed = original
        original(*arguments, **keywords)

    original = random.seed
    original(seeds["random"])
    random.seed = seed
    imports.when_imported("numpy", start_numpy)
    imports.when_imported("torch", lambda torch: torch.manual_seed(_OUR_SEED + seeds["torch"]))


def top_has_seeded_random() -> bool:
    return random.seed.__module__ != __name__


def start_own_streams(seed: int) -> None:
    """After the top: gives the trial's seed to each generator that the top has not seeded."""

    def seed_numpy(numpy: Any) -> None:
        if _start_of(numpy):
            numpy.random.seed(seed)

    def seed_torch(torch: Any) -> None:
        if torch.initial_seed() >> 32 == _OUR_SEED >> 32 or not was_imported:
            torch.manual_seed(seed)

    was_imported = "torch" in sys.modules
    if not top_has_seeded_random():
        random.seed(seed)
    imports.when_imported("numpy", seed_numpy)
    imports.when_imported("torch", seed_torch)


def _start_of(numpy: Any) -> Any:
    """The `SeedSequence` of NumPy's global generator. `numpy.random.seed` leaves it None."""
    return numpy.random.get_bit_generator().seed_seq
