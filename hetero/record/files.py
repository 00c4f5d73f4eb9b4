"""A sweep's plain files: written whole or not at all, on a disk that may be full."""

import errno
import os
import shutil
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class DiskFull(OSError):
    pass


def is_full(folder: Path) -> bool:
    """Libraries such as torch hide a failed write in errors of their own, so ask the disk."""
    try:
        return shutil.disk_usage(folder).free < 1 << 18
    except OSError:
        return False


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
