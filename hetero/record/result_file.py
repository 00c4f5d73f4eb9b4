"""What a task leaves in its folder the moment that it returns.

Its end reaches the journal only after its exit handlers have run. If the driver or the node dies
in between, this file keeps the finished trial from running again.
"""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ResultFile:
    """What a task has returned, and what it reported last."""

    values: Sequence[float] | None
    detail: str | None
    # The reports that the journal may not have yet.
    reports: list[dict[str, Any]]
    closing: dict[str, Any] = field(default_factory=dict)
    delivers_best: bool = False


def write_result_file(folder: Path, trial: int, result: ResultFile) -> None:
    """In place, so that it counts before the disk has answered. A torn file reads as none."""
    with _path(folder, trial).open("w") as file:
        file.write(json.dumps(asdict(result)))
        file.flush()
        os.fsync(file.fileno())


def read_result_file(folder: Path, trial: int) -> ResultFile | None:
    try:
        return ResultFile(**json.loads(_path(folder, trial).read_text()))
    except (OSError, ValueError, TypeError):
        return None


def remove_result_file(folder: Path, trial: int) -> None:
    with contextlib.suppress(OSError):  # as in a job folder that can't be made
        _path(folder, trial).unlink()


def _path(folder: Path, trial: int) -> Path:
    return folder / f".trial{trial}-returned.json"
