"""A sweep's progress as its events come: a live display in a terminal, else plain lines."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hetero.record.events import Event, Finished, Launched
from hetero.record.masking import INPUTS, masked
from hetero.record.reader import SweepReader
from hetero.record.state import SweepState
from hetero.secrets import active_secrets
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.console import Console

if TYPE_CHECKING:
    from hetero.views.terminal.drawing import Display


@contextmanager
def showing(
    folder: Path, state: SweepState, so_far: Activity | None = None
) -> Iterator[Callable[[Event], None]]:
    """Gives `show`, to be called with each event once `state` has had it.

    The display lasts from `launched` to `finished`. `so_far` opens it at once, for a reader who
    comes in between.
    """
    secrets = active_secrets()
    if not secrets.in_use:
        with _showing(folder, state, so_far) as show:
            yield show
        return
    # The driver's state has the real values, and a label that is cut short can't be masked.
    reader = SweepReader(folder)
    reader.read()
    with _showing(folder, reader.state, None) as show:

        def show_masked(event: Event) -> None:
            event = masked(event, secrets, INPUTS)
            reader.apply(event)
            show(event)

        yield show_masked


@contextmanager
def _showing(
    folder: Path, state: SweepState, so_far: Activity | None
) -> Iterator[Callable[[Event], None]]:
    if not in_terminal():
        console = Console(folder)
        yield lambda event: console.show(event, state)
        return
    progress = _Progress(folder, state)
    try:
        if so_far:
            progress.open(so_far)
        yield progress.show
    finally:
        progress.close()


def in_terminal() -> bool:
    """Whether the output goes to a terminal that can move its cursor."""
    return sys.stdout.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


class _Progress:
    """Keeps a display open from each launch to its end."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        self._console = Console(folder)
        self._state = state
        self._display: Display | None = None

    def show(self, event: Event) -> None:
        if isinstance(event, Launched | Finished):
            self.close()
        if self._display:
            self._display.show(event, self._console.lines(event, self._state))
            return
        self._console.show(event, self._state)
        if isinstance(event, Launched):
            self.open(Activity(self._state))

    def open(self, activity: Activity) -> None:
        from hetero.views.terminal.drawing import Display

        # The display's thread needs a copy, and this is many times quicker than deepcopy.
        self._display = Display(pickle.loads(pickle.dumps(activity)))
        with suppress(OSError):
            self._display.open()

    def close(self) -> None:
        if self._display:
            self._display.close()
            self._display = None
