"""A sweep that the page has open. It keeps what it has read, and tells what has changed."""

import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.journal import JOURNAL
from hetero.record.manifest import MANIFEST
from hetero.views.history import History, HistoryReader
from hetero.views.liveness import driver_is_running
from hetero.views.report import curves, details, paper
from hetero.views.report.own_files import is_own
from hetero.views.report.reading import KeptMetrics, catch_up
from hetero.views.report.sweep import describe
from hetero.views.report.trials import Row
from hetero.views.ui.preview import Preview, preview_of
from hetero.views.wording.phrases import how_to_resume

# A large sweep is described less often, so that its rows take at most this part of a core.
# So does its table.
_MOST_OF_A_CORE = 0.25
# The longest that the journal waits for a page to draw the preview and ask again.
_SECONDS_TO_SHOW = 8


def check_own(folder: Path) -> None:
    for name in (MANIFEST, JOURNAL):
        if (folder / name).is_symlink() or ((folder / name).exists() and not is_own(folder, name)):
            raise UsageError(f"{folder / name} is a link or no plain file, so it is not served.")


class Followed:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._preview: Preview | None = None
        self._preview_shown = threading.Event()
        self._forget()

    def read_ahead(self) -> None:
        """Starts to read the journal. Meanwhile the sweep's report answers, if it is current."""

        def read() -> None:
            try:
                if self._preview:  # reading would hold up the thread that serves the page
                    self._preview_shown.wait(_SECONDS_TO_SHOW)
                with self._lock, suppress(UsageError, OSError):  # the page will ask, and show it
                    self._refresh()
            finally:
                self._preview = None

        self._preview = preview_of(self._folder)
        threading.Thread(target=read, daemon=True).start()

    def _forget(self) -> None:
        self._reader: HistoryReader | None = None
        self._kept, self._reading, self._turn = KeptMetrics(), uuid.uuid4().hex, 0
        self._described = (0, "")
        self._rest_until = 0.0
        self._head: dict[str, Any] = {}
        # Best first, each with the turn in which it last changed.
        self._rows: dict[int, tuple[Row, int]] = {}
        # The phase and launch that it was made in, until when it stands, and the table.
        self._paper: tuple[object, float, dict[str, Any] | None] = (None, 0, None)

    def since(self, version: str | None) -> dict[str, Any]:
        """The head and the rows that have changed since that version; all, if it isn't ours."""
        if preview := self._preview:
            if version:
                self._preview_shown.set()
            return preview.since(version)
        with self._lock:
            if waiting := self._refresh():
                return waiting
            reading, _, turn = (version or "").partition(".")
            known = int(turn) if reading == self._reading and turn.isdecimal() else 0
            answer = {"version": f"{self._reading}.{self._turn}", "now": time.time()}
            if known == self._turn:
                return answer
            rows = [row for row, changed in self._rows.values() if changed > known]
            return {**answer, "head": self._head, "rows": rows, "order": list(self._rows)}

    def curves(self, metric: int, trials: list[int]) -> dict[int, curves.Curve]:
        """`metric` is an index into the head's `charted`."""
        with self._lock:
            history = self._history()
            names = self._head["charted"]
            return (
                curves.of_trials(history, names[metric], trials) if 0 <= metric < len(names) else {}
            )

    def trial(self, number: int) -> dict[str, Any]:
        with self._lock:
            history = self._history()
            if number not in history.state.trials:
                raise UsageError(f"The sweep has no trial {number}.")
            return details.describe(history, history.state.trials[number])

    def paper(self) -> dict[str, Any] | None:
        if preview := self._preview:
            return preview.paper
        with self._lock:
            history = self._history()
            stage = self._head["phase"], history.state.launches
            made_in, until, table = self._paper
            if stage != made_in or (stage[0] == "running" and time.monotonic() >= until):
                began = time.thread_time()
                table = paper.describe(history)
                self._paper = stage, _rested(time.thread_time() - began), table
            return table

    def _history(self) -> History:
        if not self._turn and (waiting := self._refresh()):
            raise UsageError(waiting["waiting"])
        assert self._reader
        return self._reader.history

    def _refresh(self) -> dict[str, str] | None:
        """Gives a sentence while the sweep has nothing to show."""
        if time.monotonic() < self._rest_until:
            return None
        check_own(self._folder)
        if self._reader and self._reader.tail.is_stale():
            self._forget()
        if not (self._folder / MANIFEST).exists() and driver_is_running(self._folder) is not False:
            return {"waiting": "The sweep is starting."}
        self._reader = reader = self._reader or HistoryReader(self._folder, self._kept)
        try:
            phase = catch_up(reader)
        except BaseException:
            self._forget()  # or the next look would go on after the damaged line
            raise
        if phase == "starting":
            return {"waiting": "The sweep is starting."}
        if not reader.history.launches:
            resume = how_to_resume(self._folder, reader.history.state)
            return {
                "waiting": f"The sweep's driver ended before the first trial. To carry on: {resume}"
            }
        if self._described != (reader.tail.lines, phase):
            self._describe(reader.history, phase)
            self._described = reader.tail.lines, phase
        return None

    def _describe(self, history: History, phase: str) -> None:
        began = time.thread_time()
        self._head, rows = describe(history, phase, self._kept.charted(history))
        self._turn += 1
        old = self._rows
        self._rows = {}
        for row in rows:
            is_same = row.number in old and old[row.number][0] == row
            self._rows[row.number] = old[row.number] if is_same else (row, self._turn)
        self._rest_until = _rested(time.thread_time() - began)


def _rested(spent: float) -> float:
    """When work that took so long may be done again."""
    return time.monotonic() + spent * (1 / _MOST_OF_A_CORE - 1)
