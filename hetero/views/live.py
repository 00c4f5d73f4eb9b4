"""The sweeps that `hetero ui` serves, each kept up to date from its journal."""

import functools
import threading
import time
import uuid
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.history import History, HistoryReader
from hetero.record.journal import JOURNAL, Tail
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.reader import driver_is_running
from hetero.record.state import SweepState
from hetero.views.finding import find_sweeps
from hetero.views.report import REPORT, curves, details, page, paper
from hetero.views.report.details import is_own
from hetero.views.report.sweep import KeptMetrics, Row, catch_up, describe, phase_of
from hetero.views.terminal.status import describe_best
from hetero.views.wording.digits import Digits
from hetero.views.wording.phrases import how_to_resume

# A smaller journal is read before the browser has drawn anything.
LEAST_JOURNAL_BYTES = 2_000_000
_VERSION = "preview"
# A large sweep is described less often, so that its rows take at most this part of a core.
# So does its table.
_MOST_OF_A_CORE = 0.25
# The longest that the journal waits for a page to draw the preview and ask again.
_SECONDS_TO_SHOW = 8
# Each holds all its steps in memory.
_MOST_FOLLOWED = 4
_ITSELF = "."


class Preview:
    def __init__(self, sweep: dict[str, Any], paper: dict[str, Any] | None) -> None:
        self._head = sweep["head"]
        self._rows = sweep["rows"]
        self.paper = paper
        self._order = [row[self._head["row_fields"].index("number")] for row in self._rows]

    def since(self, version: str | None) -> dict[str, Any]:
        answer = {"version": _VERSION, "now": time.time()}
        if version == _VERSION:
            return answer
        return {**answer, "head": self._head, "rows": self._rows, "order": self._order}


def preview_of(folder: Path) -> Preview | None:
    """Only if the sweep had ended when the report was written, and has not changed since."""
    if not (is_own(folder, JOURNAL) and is_own(folder, REPORT)):
        return None
    try:
        if (folder / JOURNAL).stat().st_size < LEAST_JOURNAL_BYTES:
            return None
        report = (folder / REPORT).read_text(encoding="utf-8")
        if page.part_of(report, "stamp") != page.stamp(folder):
            return None
        return Preview(page.part_of(report, "sweep"), page.part_of(report, "paper"))
    except (EOFError, LookupError, OSError, TypeError, ValueError, zlib.error):
        return None  # the journal has it all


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


class Shelf:
    def __init__(self, root: Path) -> None:
        if not root.exists():
            raise UsageError(f"{root} doesn't exist. Give a sweep's folder, or a folder of sweeps.")
        self.root = root
        self._lock = threading.Lock()
        self._folders: dict[str, Path] = {}
        self._listed: dict[Path, Listed] = {}
        self._follow = functools.lru_cache(_MOST_FOLLOWED)(_follow)
        if not self.names():
            for parent in root.parents:
                if (parent / JOURNAL).is_file() and (parent / MANIFEST).is_file():
                    raise UsageError(
                        f"{root} is a part of a sweep. Give the sweep's folder: {parent}"
                    )

    @property
    def is_one_sweep(self) -> bool:
        return _ITSELF in self._folders

    def names(self) -> list[str]:
        """Looks again, since sweeps come and go."""
        self._folders = {
            _name(folder.relative_to(self.root)): folder for folder in find_sweeps(self.root)
        }
        return list(self._folders)

    def folder(self, name: str) -> Path:
        folder = self._folders.get(name) or (name in self.names() and self._folders.get(name))
        if not folder or folder.resolve() != self.root.resolve() / folder.relative_to(self.root):
            raise UsageError(f"{self.root} has no sweep '{name}'.")
        return folder

    def followed(self, name: str) -> Followed:
        return self._follow(self.folder(name))

    def listing(self) -> list[dict[str, Any]]:
        """The newest first."""
        with self._lock:
            self.names()
            folders = self._folders
            old = self._listed
            self._listed = {
                folder: old.get(folder) or Listed(folder) for folder in folders.values()
            }
            lines = [{"name": name, **self._listed[at].line()} for name, at in folders.items()]
        return sorted(lines, key=lambda line: -line.get("began", 0))

    def read_ahead(self) -> None:
        """While the user opens the address."""
        if self.is_one_sweep:
            self.followed(_ITSELF)


def _follow(folder: Path) -> Followed:
    sweep = Followed(folder)
    sweep.read_ahead()
    return sweep


def _name(relative: Path) -> str:
    """An address can't carry a byte that is no UTF-8."""
    return relative.as_posix().encode(errors="backslashreplace").decode()
