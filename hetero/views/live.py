"""The sweeps that `hetero ui` serves, each kept up to date from its journal."""

import functools
import gc
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.history import History, HistoryReader
from hetero.record.journal import JOURNAL
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.views.finding import find_sweeps
from hetero.views.report import curves, details, export, paper
from hetero.views.report.details import is_own
from hetero.views.report.paper import NO_PAPER
from hetero.views.report.sweep import KeptMetrics, TrialRow, describe
from hetero.views.terminal.status import describe_best
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import how_to_resume

# A large sweep is described less often, so that its rows take at most this part of a core.
# So does its table.
_MOST_OF_A_CORE = 0.25
# Each holds all its steps in memory.
_MOST_OPEN = 4
# The name of the root, if that is a sweep.
_ITSELF = "."


class LiveSweep:
    """A sweep that the page has open. It keeps what it has read, and tells what has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._kept = KeptMetrics()
        self._reader = HistoryReader(self._folder, self._kept)
        # A version is the name of this reading of the journal, and a revision that counts up.
        self._reading = uuid.uuid4().hex
        self._revision = 0
        # The lines and the liveness that the head and the rows stand for.
        self._described: tuple[int, Liveness] | None = None
        self._rest_until = 0.0
        self._head: dict[str, Any] = {}
        # Best first, each with the revision in which it last changed.
        self._rows: dict[int, tuple[TrialRow, int]] = {}
        self._paper: dict[str, Any] | None = None
        # The liveness and the launch that it was made in.
        self._paper_stage: tuple[Liveness, int] | None = None
        self._paper_stands_until = 0.0

    def read_ahead(self) -> None:
        """Starts to read the journal, before the page asks."""

        def read() -> None:
            with self._lock, suppress(UsageError, OSError):  # the page will ask, and show it
                self._refresh()

        threading.Thread(target=read, daemon=True).start()

    def since(self, version: str | None) -> dict[str, Any]:
        """The head and the rows that have changed since that version; all, if it isn't ours."""
        with self._lock:
            if waiting := self._refresh():
                return {"waiting": waiting}
            reading, _, revision = (version or "").partition(".")
            known = int(revision) if reading == self._reading and revision.isdecimal() else 0
            answer = {
                "version": f"{self._reading}.{self._revision}",
                "now": self._reader.state.now(),
            }
            if known == self._revision:
                return answer
            rows = [row for row, changed in self._rows.values() if changed > known]
            return {**answer, "head": self._head, "rows": rows, "order": list(self._rows)}

    def curves(self, metric: int, trials: list[int]) -> dict[int, curves.Curve]:
        """`metric` is an index into the head's `charted`."""
        with self._lock:
            history = self._history()
            names = self._head["charted"]
            if not 0 <= metric < len(names):
                return {}
            return curves.of_trials(history, names[metric], trials)

    def trial(self, number: int) -> dict[str, Any]:
        with self._lock:
            history = self._history()
            if number not in history.state.trials:
                raise UsageError(f"The sweep has no trial {number}.")
            return details.describe(history, history.state.trials[number])

    def paper(self) -> dict[str, Any] | None:
        with self._lock:
            history = self._history()
            liveness = self._reader.liveness
            stage = (liveness, history.state.launches)
            is_due = liveness.has_trials_running and time.monotonic() >= self._paper_stands_until
            if is_due or stage != self._paper_stage:
                began = time.thread_time()
                self._paper = paper.describe(history).table
                self._paper_stage = stage
                self._paper_stands_until = _end_of_rest(time.thread_time() - began)
            return self._paper

    def export(self) -> dict[str, Any]:
        with self._lock:
            return export.describe(self._history())

    def _history(self) -> History:
        if not self._revision:
            waiting = self._refresh()
            if waiting:
                raise UsageError(waiting)
        return self._reader.history

    def _refresh(self) -> str | None:
        """Gives a sentence while the sweep has nothing to show."""
        if time.monotonic() < self._rest_until:
            return None
        _check_own(self._folder)
        if self._reader.is_stale():
            self._forget()
        if not (self._folder / MANIFEST).exists() and driver_is_running(self._folder) is not False:
            return "The sweep is starting."
        if self._reader.lines:
            return self._catch_up()
        read_manifest(self._folder)  # which refuses a later format
        with _without_collecting():
            return self._catch_up()

    def _catch_up(self) -> str | None:
        reader = self._reader
        try:
            liveness = reader.catch_up()
        except BaseException:
            self._forget()  # or the next look would go on after the damaged line
            raise
        if not reader.state.has_launched:
            if liveness == Liveness.STARTING:
                return "The sweep is starting."
            resume = how_to_resume(self._folder, reader.state)
            return f"The sweep's driver ended before the first trial. To carry on: {resume}"
        if self._described != (reader.lines, liveness):
            self._describe(reader.history, liveness)
            self._described = (reader.lines, liveness)
        return None

    def _describe(self, history: History, liveness: Liveness) -> None:
        began = time.thread_time()
        # The table takes long, so only a sweep whose means must agree with it waits for that.
        made = paper.describe(history) if history.state.launch.repeats > 1 else NO_PAPER
        self._head, rows = describe(history, liveness, self._kept.charted(history), made.means)
        self._revision += 1
        old = self._rows
        self._rows = {}
        for row in rows:
            is_same = row.number in old and old[row.number][0] == row
            self._rows[row.number] = old[row.number] if is_same else (row, self._revision)
        self._rest_until = _end_of_rest(time.thread_time() - began)


class SweepSummary:
    """A sweep's line in the list of all. Only a sweep that runs is kept in memory for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: object = None
        self._line: dict[str, Any] = {}
        self._reader: SweepReader | None = None

    def line(self) -> dict[str, Any]:
        """Brings it up to date first."""
        try:
            _check_own(self._folder)
            seen = (driver_is_running(self._folder), self._journal_stamp())
            if seen != self._seen or self._reader:
                self._line = self._read()
                self._seen = seen
        except (UsageError, OSError) as error:
            self._reader = None
            self._line = {"phase": "unreadable", "best": str(error)}
        return self._line

    def _journal_stamp(self) -> tuple[int, int] | None:
        journal = self._folder / JOURNAL
        if not journal.exists():
            return None
        found = journal.stat()
        return found.st_size, found.st_mtime_ns

    def _read(self) -> dict[str, Any]:
        if not self._reader or self._reader.is_stale():
            self._reader = SweepReader(self._folder)
        state = self._reader.state
        liveness = self._reader.catch_up()
        if state.has_launched:
            read_manifest(self._folder)  # which refuses a later format
        if not liveness.is_under_way:
            self._reader = None
        statuses = Counter(map(state.status_of, state.trials.values()))
        line = {
            "phase": str(liveness),
            "statuses": statuses.most_common(),
            "best": describe_best(state, Digits()),
        }
        return {**line, "began": state.began} if state.has_launched else line


class SweepIndex:
    """The sweeps that a server offers. A request can name only those that were found here."""

    def __init__(self, root: Path) -> None:
        if not root.exists():
            raise UsageError(f"{root} doesn't exist. Give a sweep's folder, or a folder of sweeps.")
        self.root = root
        self._lock = threading.Lock()
        self._folders: dict[str, Path] = {}
        self._summaries: dict[Path, SweepSummary] = {}
        self._open = functools.lru_cache(_MOST_OPEN)(_open)
        if not self.scan():
            for parent in root.parents:
                if (parent / JOURNAL).is_file() and (parent / MANIFEST).is_file():
                    raise UsageError(
                        f"{root} is a part of a sweep. Give the sweep's folder: {parent}"
                    )

    @property
    def is_one_sweep(self) -> bool:
        return _ITSELF in self._folders

    def scan(self) -> list[str]:
        """Looks for sweeps again, since they come and go, and gives their names."""
        self._folders = {
            _name(folder.relative_to(self.root)): folder for folder in find_sweeps(self.root)
        }
        return list(self._folders)

    def folder(self, name: str) -> Path:
        if name not in self._folders:
            self.scan()
        folder = self._folders.get(name)
        if not folder or folder.resolve() != self.root.resolve() / folder.relative_to(self.root):
            raise UsageError(f"{self.root} has no sweep '{name}'.")
        return folder

    def open(self, name: str) -> LiveSweep:
        return self._open(self.folder(name))

    def listing(self) -> list[dict[str, Any]]:
        """The newest first."""
        with self._lock:
            self.scan()
            folders = self._folders
            old = self._summaries
            self._summaries = {
                folder: old.get(folder) or SweepSummary(folder) for folder in folders.values()
            }
            lines = [{"name": name, **self._summaries[at].line()} for name, at in folders.items()]
        return sorted(lines, key=lambda line: -line.get("began", 0))

    def read_ahead(self) -> None:
        """Starts to read a single sweep, while the user opens the address."""
        if self.is_one_sweep:
            self.open(_ITSELF)


def _open(folder: Path) -> LiveSweep:
    sweep = LiveSweep(folder)
    sweep.read_ahead()
    return sweep


def _check_own(folder: Path) -> None:
    for name in (MANIFEST, JOURNAL):
        if (folder / name).is_symlink() or ((folder / name).exists() and not is_own(folder, name)):
            raise UsageError(f"{folder / name} is a link or no plain file, so it is not served.")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Reading makes a million objects that all stay, so a search for garbage there is wasted."""
    gc.disable()
    try:
        yield
    finally:
        # Together these move the new objects to the oldest generation, without a search.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def _end_of_rest(spent: float) -> float:
    """When work that took so long may be done again."""
    return time.monotonic() + spent * (1 / _MOST_OF_A_CORE - 1)


def _name(relative: Path) -> str:
    """An address can't carry a byte that is no UTF-8."""
    return relative.as_posix().encode(errors="backslashreplace").decode()
