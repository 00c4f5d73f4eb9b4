"""What a task can know about its trial and its placement, and which of that it has looked at.

`get_context` is in `reporting.py`, since a process that a task has started must ask its rank.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any


class Stopped(BaseException):
    """Raised by `report` to unwind a task that is pruned, paused or interrupted. Let it pass."""


@dataclass(frozen=True)
class SweepInfo:
    """What an integration needs to know of the sweep."""

    metrics: tuple[str, ...] = ()
    # What all trials asked for at the first launch, if that was one number.
    first_workers: int | None = None
    maximize: bool = False
    # "last" or "best" if the user has chosen one, which the task must then honour.
    score: str | None = None
    # The scheduler's last step. A report after it stops the task.
    max_t: int | None = None
    # Whether a trial is scored by the weights that it delivers. Not so in a sweep before format 3.
    follows_task: bool = True


@dataclass(frozen=True, repr=False)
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
    # No step up to `checkpoint` counts for the trial's result, so a best kept in it is void.
    scores_anew: bool = False
    # The task is to make no step, and only to test the weights in `checkpoint`.
    eval_only: bool = False
    # The trial's size. It is `world_size`, unless the task starts its ranks itself.
    workers: int = 1
    cards: tuple[str, ...] = ()
    attempt: int = 0
    run_id: str = ""
    _scaling_config: bytes | None = field(default=None, repr=False)
    # Whether the task has it, so that a look at it is noted.
    _is_watched: bool = field(default=False, repr=False, compare=False)

    def __getattribute__(self, name: str) -> Any:
        if super().__getattribute__("_is_watched"):
            _read.add(name)
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        """To log the context is not to read it."""
        own = super().__getattribute__("__dict__")
        shown = (f"{each.name}={own[each.name]!r}" for each in fields(Context) if each.repr)
        return f"Context({', '.join(shown)})"

    @property
    def best_checkpoint(self) -> Path | None:
        """The checkpoint of the trial's best step so far, by the sweep's metric, if it has one."""
        return _find_best() if _find_best else None

    @property
    def scaling_config(self) -> Any:
        """The `ray.train.ScalingConfig` that placed this trial; None in a plain run."""
        # It stays pickled until asked for, because loading it imports Ray.
        return pickle.loads(self._scaling_config) if self._scaling_config else None


_current: Context | None = None
# The rank's process, where `_current` was set in this one or was inherited.
_rank_pid: int | None = None
_find_best: Callable[[], Path | None] | None = None
# The attributes of its context that the task has asked for.
_read: set[str] = set()
_PROCESS_ID = os.urandom(16)


def current_context() -> Context:
    """The one that was last set or inherited, or else that of a plain run."""
    return _current or _plain_context()


def is_rank() -> bool:
    """Whether the context was set in this very process, and not in one that it is a fork of."""
    return _rank_pid == os.getpid()


def set_context(context: Context, find_best: Callable[[], Path | None] | None = None) -> None:
    """Makes this process a rank, which has read nothing of its context yet."""
    global _rank_pid
    inherit_context(context, find_best)
    _rank_pid = os.getpid()
    _read.clear()


def inherit_context(context: Context, find_best: Callable[[], Path | None] | None) -> None:
    """For a descendant of a rank. `find_best` answers for `best_checkpoint`."""
    global _current, _find_best
    _current = replace(context, _is_watched=True)
    _find_best = find_best


def names_read() -> set[str]:
    """The fields of its context that this process has looked at."""
    return set(_read)


def note_read(names: Iterable[str]) -> None:
    """Counts what a descendant has looked at, since that may train in the task's place."""
    _read.update(names)


def has_read(name: str) -> bool:
    """Whether the task has looked at that field. To pickle the context or take it apart counts."""
    return _current is None or not _read.isdisjoint((name, "__dict__", "__reduce_ex__"))


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _plain_context() -> Context:
    """Outside a sweep: the whole machine, or this rank's part of it under torchrun."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    cards = _visible_cards()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    cpus = int(threads) if threads.isdigit() else usable_cores() // local_world_size
    folder, trial, seed = _hydra_job()
    return Context(
        trial=trial,
        seed=seed,
        folder=folder,
        device=f"cuda:{local_rank % cards}" if cards else "cpu",
        accelerator="gpu" if cards else "cpu",
        cpus=max(1, cpus),
        rank=int(os.environ.get("RANK", 0)),
        local_rank=local_rank,
        world_size=world_size,
        local_world_size=local_world_size,
        nodes=max(1, world_size // local_world_size),
        backend="nccl" if cards >= local_world_size else "gloo",
        workers=world_size,
        cards=_card_ids(cards),
        run_id=hashlib.sha256(_PROCESS_ID + os.fsencode(f"{trial} {folder}")).hexdigest()[:32],
    )


def _card_ids(count: int) -> tuple[str, ...]:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(" ", "")
    if mask:
        return tuple(mask.split(",")[:count])
    return tuple(str(index) for index in range(count))


def _visible_cards() -> int:
    if "torch" in sys.modules:
        return int(sys.modules["torch"].cuda.device_count())
    from hetero.cards.nvml import detect_cards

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
