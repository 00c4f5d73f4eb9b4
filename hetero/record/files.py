"""A sweep's plain files: written whole or not at all, on a disk that may be full."""

import errno
import os
import shutil
import time
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# The launcher's copy of the code, which is all that it keeps in a sweep's folder.
LAUNCHER_CODE = ".code"
_PASSING_SECONDS = 2


class DiskFull(OSError):
    pass


def is_full(folder: Path) -> bool:
    """Libraries such as torch hide a failed write in errors of their own, so ask the disk."""
    free, total = free_bytes(folder)
    return bool(total) and free < 1 << 18


def stays_full(folder: Path) -> bool:
    """A checkpoint that doesn't fit fills the disk only until it is removed again."""
    deadline = time.monotonic() + _PASSING_SECONDS
    while is_full(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_full(folder)


def free_bytes(folder: Path) -> tuple[int, int]:
    """With the disk's size. Both are 0 if that is unknown."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return 0, 0
    return usage.free, usage.total


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def log_file(job_folder: Path, rank: int) -> Path:
    return job_folder / ("stdout.log" if rank == 0 else f"stdout.rank{rank}.log")
