"""A sweep's plain files: written whole or not at all, on a disk that may be full."""

import errno
import hashlib
import itertools
import os
import shutil
import time
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# The launcher's copy of the code, which is all that it keeps in a sweep's folder.
LAUNCHER_CODE = ".code"
_PASSING_SECONDS = 2
DERIVED = ("results.csv", "optimization_results.yaml", "report.html")
# For each of them, the digests of its last two versions: a crash may come between the two writes.
_DIGESTS = ".written"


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


def claim_derived(folder: Path) -> None:
    """At the first launch: from now on, a file with one of these names is someone else's."""
    (folder / _DIGESTS).mkdir(exist_ok=True)
    for name in DERIVED:
        (folder / _DIGESTS / name).touch()


def write_derived(folder: Path, name: str, text: str) -> str | None:
    """Gives a notice if a file that a task or a person has written had to be moved aside."""
    path = folder / name
    digests = folder / _DIGESTS / name
    notice = None
    found = _digest(path.read_bytes()) if path.is_file() else "none"
    # Format 1's first release kept no digests.
    if path.exists() and digests.exists() and found not in digests.read_text().split():
        names = (path.with_stem(f"{path.stem}.yours-{number}") for number in itertools.count(1))
        kept = path.rename(next(free for free in names if not free.exists()))
        notice = f"{path} wasn't as hetero had written it, so it is kept as {kept.name}."
    digests.parent.mkdir(exist_ok=True)
    content = text.encode(errors="backslashreplace")
    write_whole(digests, f"{found}\n{_digest(content)}\n")
    write_whole(path, text)
    return notice


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
