"""Keeps a folder to one driver, also where each machine's locks are its own, as on Lustre.

It relies on renames alone, and compares no two clocks. A folder that isn't empty can't be replaced
by a rename, so of two drivers only one gets `.requests`, and only one can set a dead one's aside.
"""

import errno
import fcntl
import json
import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from hetero.record.clock import every
from hetero.record.files import write_whole
from hetero.record.journal import JOURNAL
from hetero.record.requests import (
    DRIVER,
    REQUESTS,
    Driver,
    announced_driver,
    boot_id,
    gives_signs_of_life,
    is_locked,
)
from hetero.text import say

# Has the `.requests` of each driver that was taken for dead, under that one's token.
SUPERSEDED = ".superseded"
_BEAT_SECONDS = 1.0
# A driver trusts its last look for so long, and so its successor first waits as long.
_LEASE_SECONDS = 2.0
_TRIES = 20


class FolderTaken(Exception):
    """Another driver has the folder."""

    def __init__(self, driver: Driver | None) -> None:
        self.driver = driver


class Claim:
    """A driver's hold on a folder. One that was frozen may have lost it meanwhile."""

    def __init__(self, folder: Path, descriptor: int, token: str, file: BinaryIO) -> None:
        self._folder = folder
        self._descriptor = descriptor
        self._token = token
        self._file = file
        self._lock = threading.Lock()
        # By the wall clock, since the monotonic one stands still while the machine sleeps.
        self._renewed = time.time()

    def confirm(self) -> None:
        """Call it before a write. It returns only if the folder is still this driver's."""
        if abs(time.time() - self._renewed) > _LEASE_SECONDS:
            self.renew()

    def renew(self) -> None:
        """Gives a sign of life, or ends the process if another driver has taken over.

        It ends as if it were killed: an orderly end would have trials save, and would write and
        delete in what is now the other's folder.
        """
        with self._lock:
            if self._file.closed:
                return
            began = time.time()
            with suppress(OSError):
                os.utime(self._file.fileno())
            if self._is_superseded():
                say(
                    f"hetero: another driver has taken over the sweep in {self._folder} while this "
                    "one was suspended. This one ends, and changes nothing more.",
                    error=True,
                )
                os._exit(2)
            self._renewed = began

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _is_superseded(self) -> bool:
        try:
            for name in (".", SUPERSEDED, f"{SUPERSEDED}/{self._token}"):
                # NFS asks its server at an open, and otherwise remembers that a name was missing.
                os.close(os.open(name, os.O_RDONLY, dir_fd=self._descriptor))
        except OSError:
            return False
        return True


@contextmanager
def announced(folder: os.PathLike[str]) -> Iterator[Claim]:
    """Claims the folder for the holder of its lock, and gives signs of life meanwhile."""
    driver = Driver(uuid.uuid4().hex, socket.gethostname(), os.getpid(), boot_id())
    path = Path(folder)
    may_wake = _take(path, driver)
    with ExitStack() as stack:
        stack.callback(_withdraw, folder, driver)
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        file = (path / REQUESTS / DRIVER).open("r+b")
        claim = Claim(path, descriptor, driver.token, file)
        stack.callback(claim.close)
        with suppress(OSError):  # a file system without locks
            fcntl.flock(file, fcntl.LOCK_EX)
        stack.enter_context(every(_BEAT_SECONDS, claim.renew, "hetero-claim"))
        if may_wake:
            time.sleep(_LEASE_SECONDS)
            _replace_journal(path)
        yield claim


def _take(folder: Path, driver: Driver) -> bool:
    """Makes `.requests` this driver's. True if another machine's had it, which may only sleep."""
    may_wake = False
    for _ in range(_TRIES):
        earlier = announced_driver(folder)
        if earlier:
            _check_gone(folder, earlier)
            may_wake = may_wake or not earlier.is_here
        _set_aside(folder, earlier)
        if _put_in_place(folder, driver):
            return may_wake
    raise FolderTaken(None)


def _check_gone(folder: Path, earlier: Driver) -> None:
    """On this machine the lock tells at once. Another's driver has to be watched."""
    if is_locked(folder / REQUESTS / DRIVER):
        raise FolderTaken(earlier)
    if earlier.is_here:
        return

    def explain(seconds: float) -> None:
        say(f"hetero: {earlier} had this sweep. Waiting {seconds:g} s to be sure that it is gone.")

    if gives_signs_of_life(folder, earlier, explain):
        raise FolderTaken(earlier)


def _set_aside(folder: Path, earlier: Driver | None) -> None:
    """Clears the way, unless another new driver has been quicker."""
    requests = folder / REQUESTS
    if earlier is None:
        _remove_leftovers(folder)
        return
    kept = folder / SUPERSEDED
    with suppress(FileExistsError):
        kept.mkdir()
        _share_like(folder, kept)
    if announced_driver(folder) != earlier:
        return
    try:
        requests.rename(kept / earlier.token)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise
        if announced_driver(folder) == earlier:  # a backup has brought it back
            shutil.rmtree(requests)


def _remove_leftovers(folder: Path) -> None:
    """Removes a `.requests` that names no driver, as after a kill while it was being removed."""
    with suppress(FileNotFoundError):
        files = list((folder / REQUESTS).iterdir())
        if announced_driver(folder) is None:
            for file in files:
                file.unlink()
            with suppress(OSError):  # a new driver's is there by now
                (folder / REQUESTS).rmdir()


def _put_in_place(folder: Path, driver: Driver) -> bool:
    draft = folder / f"{REQUESTS}-{driver.token}"
    try:
        draft.mkdir()
        _share_like(folder, draft)
        write_whole(draft / DRIVER, json.dumps(asdict(driver)) + "\n")
        draft.rename(folder / REQUESTS)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def _share_like(folder: Path, inside: Path) -> None:
    """Whoever may write to the folder may stop its sweep, or take it over."""
    with suppress(OSError):
        shutil.copymode(folder, inside)


def _replace_journal(folder: Path) -> None:
    """A driver that was frozen just before a write will make it, into a file that is gone."""
    copy = folder / f".{JOURNAL}.partial"
    if not (folder / JOURNAL).exists():
        return
    try:
        copy.touch()
        shutil.copymode(folder / JOURNAL, copy)  # first, since it may hold a secret
        with (folder / JOURNAL).open("rb") as old, copy.open("wb") as new:
            shutil.copyfileobj(old, new)
            new.flush()
            os.fsync(new.fileno())
        copy.replace(folder / JOURNAL)
    finally:
        copy.unlink(missing_ok=True)


def _withdraw(folder: os.PathLike[str], driver: Driver) -> None:
    path = Path(folder)  # which may have moved
    if announced_driver(path) == driver:
        shutil.rmtree(path / REQUESTS, ignore_errors=True)
