"""Tells the `@hydra.main` call that launched a sweep from the script's other such calls."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_HOW = ("-m", "--multirun", "hydra/sweeper=", "hydra/launcher=", "hydra.mode=")


@dataclass(frozen=True)
class MainCall:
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
        how = [word for word in self.arguments if word.lstrip("+").startswith(_HOW)]
        return self.task, self.config_name, *how


@dataclass(frozen=True)
class WantedCall:
    call: MainCall
    # The sweeps of the same kind that the driver's script had launched before.
    earlier: int = 0
    # Whether one of those had the same arguments and the same variables.
    has_twin: bool = False


class CallFinder:
    def __init__(self, wanted: WantedCall, same_state: Callable[[Any], bool]) -> None:
        self._wanted = wanted
        self._same_state = same_state
        self._passed = 0

    def is_wanted(self, task: Any, config_name: str | None) -> bool:
        """The count alone would miss it where the script skips the sweeps that are done."""
        call = MainCall.now(task, config_name)
        wanted = self._wanted
        if call.kind != wanted.call.kind:
            return False
        self._passed += 1
        if self._passed > wanted.earlier:
            return True
        return call == wanted.call and not wanted.has_twin and self._same_state(task)


Call = MainCall  # FORWARD
Wanted = WantedCall  # FORWARD
