"""The log of which trial has written which file. All of a sweep's supervisors share it."""

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hetero.record.held_folder import HeldFolder
from hetero.record.statuses import StrEnum

# Its name in the sweep's folder.
WRITE_LOG = ".writes"
# An empty file, as old as the first entry.
_FIRST = "first"
# Of the entries from before a trial first touched a file, only the last few bear on it.
_EARLIER_ENTRIES = 16
# A file may be written at every step. Of a trial's like entries only the last few stay, and the
# others are dropped once they are many.
_LIKE_ENTRIES = 4
_MANY_ENTRIES = 16
# A machine may freeze while it holds a lock.
_LOCK_SECONDS = 5
# Some disks keep times in whole seconds, or by a server's clock.
_CLOCK_MARGIN_SECONDS = 2


class Kind(StrEnum):
    """What an entry's trial did with the file."""

    WROTE = "wrote"
    # It wrote on top of what it had just read, as into a shared table of results.
    UPDATED = "updated"
    REMOVED = "removed"
    # It read a file that it had written.
    READ = "read"
    # It still had the file open, to write or to read, when another trial began to write it.
    WAS_WRITING = "was_writing"
    WAS_READING = "was_reading"
    # It began again, and so the file is no longer its own.
    GAVE_UP = "gave_up"


CHANGES = (Kind.WROTE, Kind.UPDATED, Kind.REMOVED)


@dataclass(frozen=True)
class Entry:
    """One thing that a trial did with a file. `time` is by the journal's clock."""

    kind: Kind
    trial: int
    attempt: str
    host: str
    pid: int
    time: float
    # Of the version that a write has replaced: its `stat` in brief, and a checksum.
    old_stamp: str | None = None
    old_checksum: str | None = None


class FileHistory:
    """One file's entries, oldest first, as far as they bear on one trial."""

    def __init__(self, key: bytes, part: BinaryIO | None, trial: int) -> None:
        self._key = key + b" "
        self._part = part
        # Each piece but the first has one of this file's lines, and then any of other files.
        self._pieces = part.read().split(self._key) if part else []
        own = b"%d " % trial
        places = range(1, len(self._pieces))
        first = next((at for at in places if self._pieces[at].startswith(own)), places.stop)
        self._by_place: dict[int, Entry] = {}
        for at in range(max(1, first - _EARLIER_ENTRIES), places.stop):
            line = self._pieces[at].partition(b"\n")[0]
            with contextlib.suppress(ValueError, TypeError):  # torn, as by a full disk
                self._by_place[at] = Entry(**json.loads(line.partition(b" ")[2]))
        self.entries = list(self._by_place.values())

    def append(self, entry: Entry) -> None:
        assert self._part
        self._part.write(b"%s%d %s\n" % (self._key, entry.trial, json.dumps(vars(entry)).encode()))

    def compact(self) -> None:
        """Rewrites the part without the entries that tell nothing any more. Call it first."""
        assert self._part
        if len(self.entries) < _MANY_ENTRIES:
            return
        needless = _needless(self._by_place)
        if len(needless) < _MANY_ENTRIES:
            return
        kept = [
            piece.partition(b"\n")[2] if at in needless else self._key + piece
            for at, piece in enumerate(self._pieces[1:], start=1)
        ]
        text = b"".join([self._pieces[0], *kept])
        self._part.truncate(0)
        self._part.write(text)


def _needless(entries: dict[int, Entry]) -> set[int]:
    """The places of entries that have like ones before and after them.

    The first after any attempt's last change stays, since it tells what became of that version.
    """
    likeness = {at: (e.attempt, e.trial, e.host, e.kind) for at, e in entries.items()}
    last_changes = {likeness[at][:-1]: at for at, e in entries.items() if e.kind in CHANGES}
    to_come = Counter(likeness.values())
    seen = set()
    needless = set()
    for at, like in likeness.items():
        to_come[like] -= 1
        if like in seen and to_come[like] >= _LIKE_ENTRIES:
            needless.add(at)
        seen.add(like)
        if last_changes.get(like[:-1]) == at:
            seen.clear()
    return needless


class WriteLog:
    """A folder that is made at the first write. It is cut into parts by the files' hashes."""

    def __init__(self, folder: Path) -> None:
        self._name = folder.name
        self._parent: os.PathLike[str] = folder.parent
        with contextlib.suppress(OSError):
            self._parent = HeldFolder(folder.parent)

    @property
    def folder(self) -> str:
        """Where it is now. A sweep's folder may be moved while its trials run."""
        return os.path.join(self._parent, self._name)

    @contextlib.contextmanager
    def history(self, path: str, trial: int, create: bool = False) -> Iterator[FileHistory]:
        """Holds the file's history under a lock. Without `create`, an empty one takes no entry."""
        key = hashlib.sha256(os.fsencode(path)).hexdigest()[:24]
        folder = self.folder
        name = os.path.join(folder, key[:2])
        if create and not os.path.exists(os.path.join(folder, _FIRST)):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, _FIRST).touch()
        try:
            descriptor = os.open(
                name, os.O_RDWR | os.O_APPEND | (os.O_CREAT if create else 0), 0o666
            )
        except FileNotFoundError:
            if create:
                raise
            yield FileHistory(key.encode(), None, trial)
            return
        with open(descriptor, "r+b", buffering=0) as part:
            is_locked = _lock(descriptor)
            history = FileHistory(key.encode(), part, trial)
            if is_locked:
                history.compact()
            yield history


def unwritten_before(log: Path) -> float:
    """A file that was last changed before this time is none that a trial has written."""
    try:
        return os.stat(os.path.join(log, _FIRST)).st_mtime - _CLOCK_MARGIN_SECONDS
    except OSError:
        return a_moment_ago()


def a_moment_ago() -> float:
    """A time that any later change of a file is sure to come after, by the disk's clock."""
    return time.time() - _CLOCK_MARGIN_SECONDS


def _lock(descriptor: int) -> bool:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.002)
        except OSError:  # a disk without locks
            break
    return False
