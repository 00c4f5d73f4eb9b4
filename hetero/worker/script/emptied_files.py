"""Notices a task that uses a file which the script's top empties, as it does in every trial.

The next trial's top would wipe out the rows that it appends, or empty the file while it reads.
"""

import builtins
import os
from collections.abc import Callable
from typing import Any

from hetero.internals.cpython import OpenStandIn, replace_open

EMPTIED = (
    "The script's top opens {} with mode 'w'. Every trial runs the top again, and would empty it "
    "while others use it. Open it with mode 'a', write it only if it is missing, or write it in "
    "the task, under ${{hetero:folder}}."
)


class EmptiedFiles(OpenStandIn):
    """Stands in for `open` in a rank, from before the top on. An audit hook would slow all code."""

    def __init__(self, stop: Callable[[str], object]) -> None:
        super().__init__()
        self._stop = stop
        self._emptied = set[str]()
        self._in_top = True
        replace_open(self)

    def end_top(self) -> None:
        self._in_top = False
        if not self._emptied and vars(builtins)["open"] is self:
            replace_open(self._open)

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if isinstance(file, str | os.PathLike):
            # A file that is new here has a name that only this process uses.
            if self._in_top and "w" in mode and os.path.isfile(file):
                self._emptied.add(os.path.realpath(file))
            elif not self._in_top and self._emptied and "w" not in mode:
                self._check(os.path.realpath(file))
        return self._open(file, mode, *arguments, **options)

    def _check(self, path: str) -> None:
        if path in self._emptied:
            self._stop(EMPTIED.format(path))
