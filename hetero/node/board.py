"""The `Board` of a real machine: a folder for each tenant, in a place where all users may write.

That place is sticky, so nobody can change another's folder, and a folder's owner is its user. The
tenant keeps its folder locked, so the kernel tells when it has died.
"""

import fcntl
import functools
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hetero.placement.tenants.claims import Tenant

PLACE_VARIABLE = "HETERO_CLAIMS_DIR"
_PREFIX = "hetero-claims-"
# Named by its format, so that a later one can lie beside it.
_TENANT = "1.json"
_FOLDER = "folder"
_MOST_BYTES = 1 << 20
# Another user decides what is under those names.
_CAREFULLY = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def board_place() -> Path:
    """Not `TMPDIR`, which may differ between users."""
    shared = "/dev/shm" if os.path.isdir("/dev/shm") else "/tmp"
    return Path(os.environ.get(PLACE_VARIABLE) or shared)


class FileBoard:
    """One tenant's folder, and its view of the others'."""

    def __init__(self, place: Path) -> None:
        self._place = place
        self._own: Path | None = None
        self._lock = -1

    def write(self, tenant: Tenant) -> None:
        # systemd empties a user's part of /dev/shm at a logout, also under a running sweep.
        if not (self._own and os.fstat(self._lock).st_nlink):
            self._make_folder(tenant.folder)
        text = json.dumps(replace(tenant, folder=""), default=_as_json)
        self._put(_TENANT, text.encode(), 0o644)

    def read(self) -> list[Tenant]:
        found = []
        for folder in _folders(self._place):
            if folder != self._own:
                with suppress(OSError, ValueError), _opened(folder) as descriptor:
                    if _lives(folder, descriptor):
                        found.append(_read_tenant(descriptor))
        return found

    def close(self) -> None:
        if self._own:
            shutil.rmtree(self._own, ignore_errors=True)
            os.close(self._lock)
            self._own = None

    def _make_folder(self, sweep_folder: str) -> None:
        """It stays private until it is locked, or another user could take the lock first."""
        self.close()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._place))
        self._lock = os.open(folder, os.O_RDONLY)
        self._own = folder
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        os.fchmod(self._lock, 0o755)
        self._put(_FOLDER, os.fsencode(sweep_folder), 0o600)

    def _put(self, name: str, content: bytes, mode: int) -> None:
        """Through the locked descriptor, since the path of a removed folder is anybody's."""
        here = self._lock
        with suppress(FileNotFoundError):
            os.unlink("new", dir_fd=here)
        with open(os.open("new", os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=here), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content)
        os.replace("new", name, src_dir_fd=here, dst_dir_fd=here)


def remove_dead_tenants() -> None:
    """Of this user. They count for nothing, so this only keeps the place tidy."""
    for folder in _folders(board_place()):
        with suppress(OSError), _opened(folder) as descriptor:
            _lives(folder, descriptor)


def _folders(place: Path) -> list[Path]:
    try:
        return [place / name for name in sorted(os.listdir(place)) if name.startswith(_PREFIX)]
    except OSError:
        return []


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, _CAREFULLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lives(folder: Path, descriptor: int) -> bool:
    """Removes the folder of a dead tenant, if it is this user's."""
    os.stat(_TENANT, dir_fd=descriptor)  # or else it may be one that is yet to be locked
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    if os.fstat(descriptor).st_uid == os.geteuid():
        shutil.rmtree(folder, ignore_errors=True)
    return False


def _read_tenant(folder: int) -> Tenant:
    user = os.fstat(folder).st_uid
    tenant: Tenant = _adapter().validate_json(_read(folder, _TENANT))
    sweep_folder = _read(folder, _FOLDER) if user == os.geteuid() else b""
    return replace(tenant, user=user, folder=os.fsdecode(sweep_folder))


def _read(folder: int, name: str) -> bytes:
    with open(name, "rb", opener=lambda *_: os.open(name, _CAREFULLY, dir_fd=folder)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError(f"{name} is no plain file")
        return file.read(_MOST_BYTES)


@functools.cache
def _adapter() -> Any:
    """A sweep that is alone never pays for that import."""
    from pydantic import TypeAdapter

    return TypeAdapter(Tenant)


def _as_json(value: Any) -> Any:
    return sorted(value) if isinstance(value, frozenset) else vars(value)
