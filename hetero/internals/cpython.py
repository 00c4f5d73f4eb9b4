"""Every private part of CPython that hetero uses."""

import atexit
import functools
import multiprocessing.spawn
import os
import sys
import threading
from collections.abc import Callable
from typing import Any


def exit_steps() -> tuple[Callable[[], None], ...]:
    """What the interpreter does first when it exits: joins threads, and runs exit handlers."""
    return threading._shutdown, atexit._run_exitfuncs  # type: ignore[attr-defined]


def hook_spawn(first: object, import_main: Callable[[str], None]) -> None:
    """A process that multiprocessing spawns unpickles `first` before it imports anything."""
    spawn: Any = multiprocessing.spawn
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {"hetero": first, **prepare(name)}
    spawn._fixup_main_from_path = import_main


def guard_environ(allows: Callable[[str, str | None], bool]) -> None:
    """`os.environ` passes over the changes that aren't allowed. None stands for a deletion."""

    class Guarded(os._Environ):
        def __setitem__(self, name: str, value: str) -> None:
            if not isinstance(value, str) or allows(name, value):
                super().__setitem__(name, value)

        def __delitem__(self, name: str) -> None:
            if allows(name, None):
                super().__delitem__(name)

        def clear(self) -> None:
            """The inherited one deletes until nothing is left, which would be never."""
            for name in list(self):
                del self[name]

    os.environ.__class__ = Guarded


class OpenStandIn:
    """The base of what takes `open`'s place. A function would bind as a class's attribute."""

    def __init__(self) -> None:
        functools.update_wrapper(self, open)
        self._open = open

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        return self._open(file, mode, *arguments, **options)

    def __reduce__(self) -> str:
        return "open"


def replace_open(stand_in: Callable[..., Any]) -> None:
    """Puts it under each of `open`'s names. Imports read their files through that in `_io`."""
    for name in ("builtins", "io", "_io"):
        vars(sys.modules[name])["open"] = stand_in
