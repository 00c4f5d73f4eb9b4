"""The driver's handle on the record: every fact goes through `note`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hetero.record.journal import Event, Journal
from hetero.record.results import write_results
from hetero.record.state import SweepState


class Recorder:
    def __init__(self, folder: Path, state: SweepState) -> None:
        self.folder = folder
        self.state = state
        # Each is called with every event, once that is written and applied.
        self.observers: list[Callable[[Event], None]] = []
        self._journal: Journal | None = None
        self._next_results = 0.0
        self._stale = False

    @property
    def wrote(self) -> bool:
        return self._journal is not None

    def note(self, event: str, **fields: Any) -> None:
        entry = {"event": event, "time": round(time.time(), 4), **fields}
        self._journal = self._journal or Journal(self.folder)
        self._journal.write(entry)
        self.state.apply(entry)
        self._stale |= event == "ended"
        for observe in self.observers:
            observe(entry)

    def refresh_results(self) -> None:
        """Keep results.csv nearly current, at no more than 1% of the driver's time."""
        began = time.monotonic()
        if self._stale and began >= self._next_results:
            write_results(self.folder, self.state)
            self._stale = False
            self._next_results = began + max(2.0, 100 * (time.monotonic() - began))

    def close(self) -> None:
        try:
            if self.state.launch:
                write_results(self.folder, self.state)
        finally:
            if self._journal:
                self._journal.close()
