"""A folder that is followed by its identity, since it may be moved while a sweep runs in it."""

import fcntl
import os
import shlex
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hetero.record.code.snapshot import PROBE

# Stands for a folder that is lost. Nothing can be read, written or deleted below it.
_NOWHERE = Path(os.devnull)


class HeldFolder(os.PathLike[str]):
    """An open folder. As a path, it is wherever that folder is now, and never another one."""

    def __init__(self, path: Path) -> None:
        # Where it was when it was opened.
        self.opened_at = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._mark = ("", os.fstat(self._descriptor))
        # A driver's returns only if no other has taken the folder over.
        self.confirm: Callable[[], None] = lambda: None

    @staticmethod
    def around(path: Path) -> "HeldFolder | None":
        """The folder of the running sweep that `path` is in, if there is one."""
        for folder in (path, *path.parents):
            with suppress(OSError):
                if (folder / PROBE).exists():
                    return HeldFolder(folder)
        return None

    def identify_by(self, name: str) -> None:
        """From now on the folder counts as lost without that file, as when it is emptied."""
        self._mark = (name, os.stat(name, dir_fd=self._descriptor))

    @property
    def has_moved(self) -> bool:
        self.confirm()
        return not self._is_at(self.opened_at)

    def find(self) -> Path | None:
        """Where it is now. None if it was deleted, or moved to where this machine can't follow."""
        if not self.has_moved:
            return self.opened_at
        with suppress(OSError):
            path = _path_of(self._descriptor)
            if self._is_at(path):
                return path
        return None

    def __fspath__(self) -> str:
        return str(self.find() or _NOWHERE)

    def follow(self, path: Path) -> Path:
        """Where `path` is now, if it was in the folder."""
        if self.has_moved and path.is_relative_to(self.opened_at):
            return Path(self, path.relative_to(self.opened_at))
        return path

    def describe_move(self) -> str:
        """Why a sweep stops whose folder has moved, and how it goes on."""
        now = self.find()
        if now is None:
            return (
                f"The sweep's folder {self.opened_at} was moved or deleted while the sweep ran, so "
                "the sweep stops. If it was moved, run hetero resume with its new path."
            )
        return (
            f"The sweep's folder {self.opened_at} was moved to {now} while the sweep ran, so the "
            f"sweep saves there and stops. To carry on:\n  hetero resume {shlex.quote(str(now))}"
        )

    def _is_at(self, path: Path) -> bool:
        name, status = self._mark
        try:
            return os.path.samestat(os.stat(os.path.join(path, name)), status)
        except OSError:
            return False


def _path_of(descriptor: int) -> Path:
    """The kernel's name for an open folder, which follows a rename."""
    if sys.platform == "darwin":
        name = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return Path(os.fsdecode(name.rstrip(b"\0")))
    return Path(os.readlink(f"/proc/self/fd/{descriptor}"))
