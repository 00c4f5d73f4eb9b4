"""A sweep's line in the list of all. Only a sweep that runs is kept in memory for it."""

from collections import Counter
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.journal import JOURNAL, Tail
from hetero.record.manifest import read_manifest
from hetero.record.state import SweepState
from hetero.views.liveness import driver_is_running
from hetero.views.report.reading import phase_of
from hetero.views.terminal.listing import describe_best
from hetero.views.ui.followed import check_own
from hetero.views.wording.digits import Digits


class Listed:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: object = None
        self._line: dict[str, Any] = {}
        self._reading: tuple[Tail, SweepState] | None = None

    def line(self) -> dict[str, Any]:
        try:
            check_own(self._folder)
            running = driver_is_running(self._folder)
            journal = self._folder / JOURNAL
            found = journal.stat() if journal.exists() else None
            seen = running, found and (found.st_size, found.st_mtime_ns)
            if seen != self._seen or self._reading:
                self._seen, self._line = seen, self._read(running)
        except (UsageError, OSError) as error:
            self._reading, self._line = None, {"phase": "unreadable", "best": str(error)}
        return self._line

    def _read(self, running: bool | None) -> dict[str, Any]:
        if not self._reading or self._reading[0].is_stale():
            self._reading = Tail(self._folder), SweepState()
        tail, state = self._reading
        tail.feed(state.apply)
        if state.has_launched:
            read_manifest(self._folder)  # which refuses a later format
        phase = phase_of(state, running)
        if phase not in ("starting", "running"):
            self._reading = None
        statuses = Counter(map(state.status_of, state.trials.values()))
        line = {
            "phase": phase,
            "statuses": statuses.most_common(),
            "best": describe_best(state, Digits()),
        }
        return {**line, "began": state.began} if state.has_launched else line
