"""Every private part of torch and accelerate that a trial's processes use."""

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# Under these, accelerate needs a process group even for one rank.
_SHARDING = ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP")


def spawned_as() -> int | None:
    """The index that `torch.multiprocessing.spawn` has given this process, if that started it."""
    process = vars(multiprocessing.current_process())
    is_spawned = getattr(process.get("_target"), "__module__", "") == "torch.multiprocessing.spawn"
    return int(process["_args"][1]) if is_spawned else None


def before_saving(serialization: Any, action: Callable[[Any], None]) -> None:
    """Has `torch.save` call `action` with a path before its C++ code writes there.

    `serialization` is `torch.serialization`.
    """
    original = serialization._open_zipfile_writer

    def open_writer(target: Any) -> Any:
        if isinstance(target, str | os.PathLike):
            action(target)
        return original(target)

    serialization._open_zipfile_writer = open_writer


def forks_cannot_start_cuda() -> bool:
    """Whether torch would refuse CUDA to a fork of this process. Only a fork can tell."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None:
        return False
    pid = os.fork()
    if pid == 0:
        os._exit(int(getattr(cuda, "_is_in_bad_fork", bool)()))
    return os.waitpid(pid, 0)[1] != 0


@contextmanager
def noting_card_counts() -> Iterator[list[int]]:
    """Gives a list of the counts of cards that torch gets from NVML meanwhile, if it is loaded.

    A patch of `device_count` itself would stay in the tables of libraries such as Dynamo.
    """
    counts: list[int] = []
    cuda: Any = sys.modules.get("torch.cuda")
    original = getattr(cuda, "_device_count_nvml", None)
    if original is None:
        yield counts
        return

    def noted() -> int:
        count: int = original()
        if count >= 0:  # or else NVML had no answer
            counts.append(count)
        return count

    cuda._device_count_nvml = noted
    try:
        yield counts
    finally:
        cuda._device_count_nvml = original


def join_ranks(accelerate: ModuleType, on_cards: bool, backend: str) -> None:
    """Makes accelerate join a trial's ranks where it wouldn't by itself.

    It would leave ranks on CPUs to train a copy each. Its variable ACCELERATE_USE_CPU isn't
    enough, since a `PartialState()` that comes first doesn't read it.
    """
    original = accelerate.PartialState.__init__

    @functools.wraps(original)
    def initialize(self: object, cpu: bool = False, **options: object) -> None:
        if not on_cards:
            cpu = True
        elif backend == "gloo" and not options.get("backend"):
            options["backend"] = "gloo"  # the ranks share a card
        original(self, cpu, **options)

    accelerate.PartialState.__init__ = initialize


def keep_on_card(accelerate: ModuleType, index: int) -> None:
    """Makes accelerate use the card of this index, where it would take the local rank for that.

    It does so for its device, its barriers and DDP. Elsewhere the local rank has to stay, since it
    tells which process is a machine's first.
    """

    def with_index(method: Callable[..., Any], state_of: Callable[[Any], Any]) -> Any:
        @functools.wraps(method)
        def call(self: object, *arguments: object, **options: object) -> Any:
            state = state_of(self)
            local_rank = state.local_process_index
            state.local_process_index = index
            try:
                return method(self, *arguments, **options)
            finally:
                state.local_process_index = local_rank

        return call

    partial_state = accelerate.PartialState
    for name in ("set_device", "wait_for_everyone"):
        setattr(partial_state, name, with_index(getattr(partial_state, name), lambda own: own))
    accelerator = accelerate.Accelerator
    accelerator.prepare_model = with_index(accelerator.prepare_model, lambda own: own.state)


def keep_undistributed(accelerate: ModuleType) -> None:
    """Makes accelerate take a trial's only rank for a plain run, which may use all of its cards.

    With a LOCAL_RANK it would use one card, and refuse a model that is spread over several.
    """
    original = accelerate.PartialState.__init__

    @functools.wraps(original)
    def initialize(self: object, *arguments: object, **options: object) -> None:
        is_sharded = any(os.environ.get(name, "").lower() == "true" for name in _SHARDING)
        local_rank = None if is_sharded else os.environ.pop("LOCAL_RANK", None)
        try:
            original(self, *arguments, **options)
        finally:
            if local_rank is not None:
                os.environ["LOCAL_RANK"] = local_rank

    accelerate.PartialState.__init__ = initialize
