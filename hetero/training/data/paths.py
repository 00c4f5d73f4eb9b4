"""Finds the file that `data.path` names."""

import os
from pathlib import Path

from hydra.utils import to_absolute_path

from hetero.training.errors import ExperimentError


def existing_file(path: str | Path, pattern: str) -> Path:
    """`path`, from where the command was typed. An error lists the neighbours like `pattern`."""
    file = Path(to_absolute_path(os.path.expanduser(str(path))))
    if not file.is_file():
        nearby = ", ".join(sorted(each.name for each in file.parent.glob(pattern))[:10])
        hint = f" Its folder has: {nearby}." if nearby else ""
        raise ExperimentError(f"data.path: there is no file {file}.{hint}")
    return file
