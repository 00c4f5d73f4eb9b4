"""A sweep's plain files: written whole or not at all, on a disk that may be full.

Some are derived from the journal. Of those, hetero replaces only what it has written itself.
"""

import errno
import hashlib
import itertools
import os
import re
import shutil
import tempfile
import time
import traceback
from pathlib import Path

from hetero.errors import with_causes

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# The launcher's copy of the code, which is all that it keeps in a sweep's folder.
LAUNCHER_CODE = ".code"
MULTIRUN = "multirun.yaml"
# The curves of the sweeps in `warm_start`.
WARM_START = "warm_start_trials.json"
# A checkpoint that doesn't fit takes up the room only until it is removed.
PASSING_SECONDS = 2
_LEAST_ROOM = 1 << 18
# Libraries in Rust or C++, and child processes, pass on only these words.
_WORDS = {errno.EDQUOT: "Disk quota exceeded", errno.ENOSPC: "No space left on device"}
_TORCH_CANNOT_WRITE = re.compile(r"unexpected pos \d+ vs \d+|PytorchStreamWriter failed writing")
DERIVED = ("results.csv", "optimization_results.yaml", "report.html")
# The digests of each one's last two versions, since a crash may come between the two writes.
DIGESTS = ".written"


class DiskFull(OSError):
    """A write has failed because the disk is full, or the user's quota on it."""


def lack_of_room(folder: Path) -> int | None:
    """One of `NO_ROOM` if the folder has none now.

    It tries a write, since a quota leaves the disk's free space as it is.
    """
    free, total = free_bytes(folder)
    if total and free < _LEAST_ROOM:
        return errno.ENOSPC
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_LEAST_ROOM))  # which no file system can compress
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return error.errno if error.errno in NO_ROOM else None
    return None


def stays_full(folder: Path) -> bool:
    """Waits a little for room to come back."""
    deadline = time.monotonic() + PASSING_SECONDS
    while lack_of_room(folder):
        if time.monotonic() > deadline:
            return True
        time.sleep(0.2)
    return False


def lack_named_by(error: BaseException) -> int | None:
    """One of `NO_ROOM` if the error or a cause of it says so.

    The disk can't always be asked: safetensors, for one, removes its file before it raises.
    """
    for cause in with_causes(error):
        for code, words in _WORDS.items():
            if (isinstance(cause, OSError) and cause.errno == code) or words in _text_of(cause):
                return code
    return None


def is_failed_write(error: BaseException) -> bool:
    """Whether `torch.save` couldn't write. It doesn't say why."""
    return any(_TORCH_CANNOT_WRITE.search(_text_of(cause)) for cause in with_causes(error))


def _text_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error))  # which survives a broken `__str__`


def free_bytes(folder: Path) -> tuple[int, int]:
    """The disk's free bytes and its size. Both are 0 if that is unknown."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return 0, 0
    return usage.free, usage.total


def write_whole(path: Path, text: str, private: bool = False) -> None:
    """Only its owner can read a `private` one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if private:
                os.fchmod(file.fileno(), 0o600)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def log_file(job_folder: Path, rank: int) -> Path:
    return job_folder / ("stdout.log" if rank == 0 else f"stdout.rank{rank}.log")


def weight_files_record(job_folder: Path, trial: int) -> Path:
    """Says which step's weights are in each file such as `best.pt` that the task has written."""
    return job_folder / f".trial{trial}-weights.json"


def claim_derived(folder: Path) -> None:
    """Marks a first launch: from now on, a file with a derived name may be someone else's."""
    (folder / DIGESTS).mkdir(exist_ok=True)
    for name in DERIVED:
        (folder / DIGESTS / name).touch()


def write_derived(folder: Path, name: str, text: str) -> str | None:
    """Writes a derived file. Gives a notice if a task's or a person's had to be moved aside."""
    path = folder / name
    digests = folder / DIGESTS / name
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
