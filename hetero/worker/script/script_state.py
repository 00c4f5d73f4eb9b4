"""How a fresh process gets to the `@hydra.main` call that launched the sweep."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hetero.record.code.snapshot import Snapshot
from hetero.worker.script.top import Top

_MODE_ARGUMENTS = ("-m", "--multirun", "hydra/sweeper=", "hydra/launcher=", "hydra.mode=")


@dataclass(frozen=True)
class MainCall:
    """One call of a `@hydra.main` function. A script may make several."""

    task: str
    config_name: str | None
    # As the script had left them.
    arguments: tuple[str, ...]

    @classmethod
    def now(cls, task: Any, config_name: str | None) -> "MainCall":
        name = getattr(task, "__qualname__", type(task).__qualname__)
        return cls(f"{getattr(task, '__module__', '')}.{name}", config_name, tuple(sys.argv[1:]))

    @property
    def kind(self) -> tuple[object, ...]:
        """What is the same in every process. Other arguments may hold a time or a random name."""
        how = [word for word in self.arguments if word.lstrip("+").startswith(_MODE_ARGUMENTS)]
        return self.task, self.config_name, *how


@dataclass(frozen=True)
class WantedCall:
    """Tells the call that launched the sweep from the script's other such calls."""

    call: MainCall
    # The sweeps of the same kind that the driver's script had launched before.
    earlier: int = 0
    # Whether one of those had the same arguments and the same variables.
    has_twin: bool = False


class CallFinder:
    """In a rank: sees the script's `@hydra.main` calls go by, and picks the wanted one."""

    def __init__(self, wanted: WantedCall, same_state: Callable[[Any], bool]) -> None:
        self._wanted = wanted
        self._same_state = same_state
        self._passed = 0

    def take_call(self, task: Any, config_name: str | None) -> bool:
        """Counts the call. True if it is the wanted one.

        The count alone would miss it where the script skips the sweeps that are done.
        """
        call = MainCall.now(task, config_name)
        wanted = self._wanted
        if call.kind != wanted.call.kind:
            return False
        self._passed += 1
        if self._passed > wanted.earlier:
            return True
        return call == wanted.call and not wanted.has_twin and self._same_state(task)


class StateDiffers(Exception):
    """The error of an earlier release's trial whose top gave another value than the driver's.

    Job folders may hold pickles of it, so it must keep its name and its module.
    """


@dataclass(frozen=True)
class Program:
    """How a fresh process gets to the user's task function."""

    # As they were when the script started.
    cwd: str
    argv: tuple[str, ...]
    sys_path: tuple[str, ...]
    snapshot: Snapshot
    wanted: WantedCall
    # Hydra 1.4's list of what a config may instantiate.
    whitelist: bytes
    # Either the script (or its module) is run again up to its @hydra.main call...
    script: str | None = None
    module: str | None = None
    # The working directory and the variables at that call.
    task_cwd: str | None = None
    state: Top = field(default_factory=Top)
    # ...or there is no such script, and the task is pickled.
    task: bytes | None = None
    callbacks: bytes | None = None
