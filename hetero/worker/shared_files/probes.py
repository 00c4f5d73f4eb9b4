"""What the tracker asks the system about a file."""

import contextlib
import math
import os
import stat
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

# A trial waits for each checksum.
_LARGEST_COMPARED_BYTES = 256 << 20
_LOCAL_DISKS = ("ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")


def changed_at(path: str | bytes) -> float:
    """When a plain file, or a link to one, last changed. Infinity for anything else."""
    try:
        found = link = os.lstat(path)
        if stat.S_ISLNK(link.st_mode):
            found = os.stat(path)
    except (OSError, ValueError):
        return math.inf
    return max(link.st_ctime, found.st_ctime) if stat.S_ISREG(found.st_mode) else math.inf


def stamp(path: str) -> str:
    """A text that changes when the file does."""
    try:
        found = os.lstat(path)
    except OSError:
        return "missing"
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"


def checksum(path: str) -> str | None:
    """Of a plain file that isn't too large, or of where a link to a folder leads. Else None."""
    with contextlib.suppress(OSError):
        if os.path.islink(path) and os.path.isdir(path):
            return os.path.realpath(path)
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_COMPARED_BYTES:
            crc = 0
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    crc = zlib.crc32(block, crc)
                return f"{file.tell()} {crc}"
    return None


def files_at(path: str) -> Iterator[str]:
    """The file itself, or all files below a folder."""
    if os.path.isdir(path) and not os.path.islink(path):
        for folder, _, names in os.walk(path):
            yield from (os.path.join(folder, name) for name in names)
    elif os.path.lexists(path):
        yield path


def has_open(pid: int, path: str, or_mapped: bool = False) -> bool:
    """Whether a process of this machine has the file open. `pid` may be a thread's id."""
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == path:
                    return True
        return or_mapped and os.fsencode(f" {path}\n") in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def is_shared(path: str, shared_folder: str) -> bool:
    """Whether other machines see the file too, given a folder that they do see.

    To the machine that serves that folder, its disk looks local.
    """
    mount = _mount_of(path)
    return (
        mount == _mount_of(os.path.realpath(shared_folder)) or _mounts()[mount] not in _LOCAL_DISKS
    )


def _mount_of(path: str) -> str:
    return next((str(folder) for folder in Path(path).parents if str(folder) in _mounts()), "/")


@cache
def _mounts() -> dict[str, str]:
    """The kind of file system at each mount point."""
    return {"/": "", **{disk.mountpoint: disk.fstype for disk in psutil.disk_partitions(all=True)}}
