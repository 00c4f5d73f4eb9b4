"""What a task can know about its trial and its placement."""

from __future__ import annotations

import os
import pickle
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Context:
    """One worker's view of its trial. hetero builds it; get it from `get_context()`."""

    trial: int = 0
    seed: int = 0
    folder: Path = Path()
    group: str = "local"
    device: str = "cpu"
    accelerator: str = "cpu"
    cpus: int = 1
    rank: int = 0
    local_rank: int = 0
    world_size: int = 1
    local_world_size: int = 1
    nodes: int = 1
    backend: str = "gloo"
    checkpoint: Path | None = None
    step: int = 0
    _scaling_config: bytes | None = field(default=None, repr=False)

    @property
    def scaling_config(self) -> Any:
        """The `ray.train.ScalingConfig` that placed this trial; None in a plain run."""
        # It stays pickled until asked for, because loading it imports Ray.
        return pickle.loads(self._scaling_config) if self._scaling_config else None


_current: Context | None = None


def get_context() -> Context:
    """The context of the running trial, or of this process in a plain run."""
    return _current or _plain_context()


def set_context(context: Context) -> None:
    global _current
    _current = context


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _plain_context() -> Context:
    """Outside a sweep: the whole machine, or this rank's part of it under torchrun."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    cards, threads = _visible_cards(), os.environ.get("OMP_NUM_THREADS", "")
    folder, trial, seed = _hydra_job()
    return Context(
        trial=trial,
        seed=seed,
        folder=folder,
        device=f"cuda:{local_rank % cards}" if cards else "cpu",
        accelerator="gpu" if cards else "cpu",
        cpus=max(1, int(threads) if threads.isdigit() else usable_cores() // local_world_size),
        rank=int(os.environ.get("RANK", 0)),
        local_rank=local_rank,
        world_size=world_size,
        local_world_size=local_world_size,
        nodes=max(1, world_size // local_world_size),
        backend="nccl" if cards >= local_world_size else "gloo",
    )


def _visible_cards() -> int:
    if "torch" in sys.modules:
        return int(sys.modules["torch"].cuda.device_count())
    from hetero.placement.capacity.cards import detect_cards

    return len(detect_cards())


def _hydra_job() -> tuple[Path, int, int]:
    """The folder, number and seed of Hydra's running job."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    if not HydraConfig.initialized():
        return Path.cwd(), 0, 0
    hydra: Any = HydraConfig.get()
    folder = OmegaConf.select(hydra, "runtime.output_dir") or Path.cwd()
    number = OmegaConf.select(hydra, "job.num") or 0
    return Path(folder), int(number), int(OmegaConf.select(hydra, "sweeper.seed") or 0)
