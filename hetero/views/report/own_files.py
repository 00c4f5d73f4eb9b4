"""Reads files of a sweep's record, and nothing that a link or a path in it points to."""

import os
from pathlib import Path


def is_own(folder: Path, relative: str | Path) -> bool:
    """Whether it is a plain file beneath the folder, with no link on the way."""
    try:
        root = folder.resolve()
        path = Path(os.path.normpath(root / relative))
        return path.is_relative_to(root) and (root / relative).resolve() == path and path.is_file()
    except (OSError, RuntimeError, ValueError):  # a loop of links, or a null byte
        return False


def read_end(folder: Path, relative: str | Path, most: int) -> tuple[bytes, bool] | None:
    """Its last bytes, and whether it has more. None if it isn't the sweep's, or can't be read."""
    if not is_own(folder, relative):
        return None
    try:
        with (folder / relative).open("rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - most))
            return file.read(most), start > 0
    except OSError:
        return None
