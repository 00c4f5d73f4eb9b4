"""What tasks have written at a sweep's old path, after its folder was moved."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from hetero.record.held_folder import HeldFolder
from hetero.record.journal import JOURNAL, LOCK
from hetero.record.state import SweepState

# A checkpoint or a return at the old path is that of a save or a run which the move has torn.
_TORN = shutil.ignore_patterns(".checksums", ".trial[0-9]*", "trial[0-9]*-step[0-9]*")


def take_in_strays(held: HeldFolder, state: SweepState) -> list[str]:
    """Copies those files into their job folders, and gives the lines that say so.

    A task that makes its output folder before it saves has made the old path anew. Nothing there is
    deleted, since some of it may be the user's. Another sweep's folder isn't read.
    """
    old = held.opened_at
    new = held.find()
    if new is None or (old / LOCK).exists() or (old / JOURNAL).exists():
        return []
    lines = []
    for job in dict.fromkeys(Path(trial.folder) for trial in state.trials.values()):
        if job.is_absolute() or not (old / job).is_dir():
            continue
        try:
            shutil.copytree(
                old / job, new / job, ignore=_TORN, copy_function=_copy, dirs_exist_ok=True
            )
            lines.append(f"What a task wrote to {old / job} since is copied to {new / job}.")
        except OSError as error:
            lines.append(f"What a task wrote to {old / job} can't be copied to {new}: {error}")
    return lines


def _copy(source: str, target: str) -> None:
    """The task's latest version gets the name. The earlier one is kept, since it may be a log."""
    path = Path(target)
    names = (path.with_name(f"{path.name}.before-move-{n}") for n in itertools.count(1))
    with suppress(FileNotFoundError):
        path.rename(next(name for name in names if not os.path.lexists(name)))
    shutil.copy2(source, target)
