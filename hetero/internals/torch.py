"""Every private part of torch and accelerate that a trial's processes use."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any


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


def join_ranks(state: ModuleType, on_cards: bool, backend: str) -> None:
    """Makes accelerate join a trial's ranks where it wouldn't by itself.

    `state` is `accelerate.state`, which would leave ranks on CPUs to train a copy each. Its
    variable ACCELERATE_USE_CPU isn't enough, since a `PartialState()` that comes first doesn't
    read it.
    """
    original = state.PartialState.__init__

    @functools.wraps(original)
    def initialize(self: object, cpu: bool = False, **options: object) -> None:
        if not on_cards:
            cpu = True
        elif backend == "gloo" and not options.get("backend"):
            options["backend"] = "gloo"  # the ranks share a card
        original(self, cpu, **options)

    state.PartialState.__init__ = initialize
