"""The size and checksum of each file of a checkpoint, by which later damage is noticed."""

import json
import os
import zlib
from pathlib import Path

from hetero.record.files import write_whole

_CHUNK_BYTES = 8 << 20


def write_checksums(folder: Path, to: Path) -> None:
    """Also waits for the disk: after a power cut, a renamed folder may hold empty files."""
    sums = {}
    for file in folder.rglob("*"):
        if file.is_file() and not file.is_symlink():
            size = file.stat().st_size
            sums[str(file.relative_to(folder))] = (size, _checksum(file, size, sync=True))
    to.parent.mkdir(exist_ok=True)
    write_whole(to, json.dumps(sums))


def find_damage(folder: Path, checksums: Path) -> str | None:
    """Files that were added or have grown are no damage: a task may save in the background."""
    if not folder.is_dir():
        return "it is gone"
    try:
        sums = json.loads(checksums.read_bytes())
    except (OSError, ValueError):
        return None  # format 1's first release wrote none
    for name, (size, checksum) in sums.items():
        try:
            found = (folder / name).stat().st_size
            if found < size:
                return f"{name} has {found:,} of its {size:,} bytes"
            if _checksum(folder / name, size) != checksum:
                return f"{name} has changed since it was saved"
        except OSError as error:
            return f"{name} can't be read ({error.strerror})"
    return None


def _checksum(file: Path, size: int, sync: bool = False) -> int:
    checksum = 0
    with file.open("rb") as handle:
        while chunk := handle.read(min(size, _CHUNK_BYTES)):
            checksum = zlib.crc32(chunk, checksum)
            size = size - len(chunk)
        if sync:
            os.fsync(handle.fileno())
    return checksum
