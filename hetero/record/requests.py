"""Requests to a running driver. Each is a file, so any machine that sees the folder can make one.

A driver announces itself with a token of its own, and a request names that token. So one that is
left over, or that lands late, means nothing to the next driver.
"""

import fcntl
import getpass
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hetero.record.files import write_whole

REQUESTS = ".requests"
_DRIVER = "driver"
_BEAT_SECONDS = 5
# It allows for a file system that caches times, and for clocks that differ a little.
_SILENT_SECONDS = 90


@dataclass(frozen=True)
class Driver:
    """The driver that reads the folder's requests."""

    token: str
    host: str
    pid: int


@dataclass(frozen=True)
class StopRequest:
    """Asks the driver to stop the sweep, or to cancel one trial."""

    # None for the whole sweep.
    trial: int | None
    # As user@host.
    by: str


class Inbox:
    """The requests for the driver that is `announced` in the folder."""

    def __init__(self, folder: os.PathLike[str]) -> None:
        self._folder = folder
        self._next_beat = 0.0
        self._token = json.loads((self._requests / _DRIVER).read_bytes())["token"]

    @property
    def _requests(self) -> Path:
        return Path(self._folder, REQUESTS)

    def take(self) -> list[StopRequest]:
        """Gives the new requests, and removes their files, which tells the senders so."""
        try:
            if time.monotonic() >= self._next_beat:
                self._next_beat = time.monotonic() + _BEAT_SECONDS
                os.utime(self._requests / _DRIVER)
            names = sorted(name for name in os.listdir(self._requests) if name.endswith(".json"))
        except OSError:
            return []
        found = (self._read(self._requests / name) for name in names)
        return [request for request in found if request]

    def _read(self, file: Path) -> StopRequest | None:
        try:
            text = file.read_bytes()
            file.unlink()
            fields = json.loads(text)
            trial = fields["trial"]
            if fields["driver"] == self._token and (trial is None or type(trial) is int):
                return StopRequest(trial, str(fields.get("by", "")))
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None


@contextmanager
def announced(folder: os.PathLike[str]) -> Iterator[None]:
    """Announces the holder of the folder's lock. What an earlier driver left is removed."""
    requests = Path(folder, REQUESTS)
    driver = Driver(uuid.uuid4().hex, socket.gethostname(), os.getpid())
    shutil.rmtree(requests, ignore_errors=True)
    try:
        requests.mkdir(exist_ok=True)
        with suppress(OSError):  # whoever may write to the folder may stop its sweep
            shutil.copymode(folder, requests)
        write_whole(requests / _DRIVER, json.dumps(asdict(driver)) + "\n")
        with (requests / _DRIVER).open("r+b") as file:
            with suppress(OSError):  # a file system without locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield
    finally:
        shutil.rmtree(Path(folder, REQUESTS), ignore_errors=True)  # which may have moved


def is_locked(file: Path) -> bool | None:
    """Whether a process holds the file's lock. None where the file system can't tell.

    flock can be tested only by asking for it. A driver's lock refuses that and stays as it is. With
    no driver, the shared lock that this gets is given up with the next system call.
    """
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None
    return False


def read_driver(folder: Path) -> Driver | None:
    """The driver that has announced itself. None if none has, or if the last one is dead."""
    file = folder / REQUESTS / _DRIVER
    try:
        fields = json.loads(file.read_bytes())
        driver = Driver(fields["token"], fields["host"], fields["pid"])
        is_recent = time.time() - file.stat().st_mtime < _SILENT_SECONDS
    except (OSError, ValueError, KeyError, TypeError):
        return None
    locked = is_locked(file)
    # Some shared file systems keep each machine's locks to itself.
    may_be_hidden = locked is None or driver.host != socket.gethostname()
    return driver if locked or (may_be_hidden and is_recent) else None


def runs_elsewhere(folder: Path) -> bool:
    """Whether a driver on another machine gives signs of life, whatever the lock says here.

    It waits for the next one, if such a driver was announced, and so compares no two clocks.
    """
    file = folder / REQUESTS / _DRIVER

    def last_sign() -> int:
        with file.open("rb") as opened:  # NFS asks its server at an open
            return os.fstat(opened.fileno()).st_mtime_ns

    try:
        if json.loads(file.read_bytes())["host"] == socket.gethostname():
            return False
        before = last_sign()
        time.sleep(1.5 * _BEAT_SECONDS)
        return last_sign() != before
    except (OSError, ValueError, KeyError, TypeError):
        return False


def send(folder: Path, driver: Driver, trial: int | None) -> Path:
    """Writes a request, and gives its file, which is gone once the driver has read it."""
    file = folder / REQUESTS / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    write_whole(file, json.dumps({"driver": driver.token, "trial": trial, "by": _sender()}))
    return file


def _sender() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
