"""For `hetero clean`: the checkpoints that a finished sweep no longer needs, and their size."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import by_search
from hetero.record.state import SweepState


class Spare(NamedTuple):
    """One checkpoint that isn't a winner's."""

    owner: Checkpoints
    step: int

    @property
    def path(self) -> Path:
        return self.owner.path(self.step)

    def remove(self) -> None:
        self.owner.discard(self.step)


class Findings(NamedTuple):
    """Of the checkpoints that aren't a winner's: those that can go, and those that must stay."""

    spare: list[Spare]
    # They are behind a link or outside the sweep's folder, or someone has put a file there.
    foreign: list[Path]


def find_spare(folder: Path, state: SweepState) -> Findings:
    """`folder` has no link in its path. A search with no winner keeps all, as none has lost."""
    findings = Findings([], [])
    for ranking in by_search(state):
        won = {
            run.number for trial, _ in ranking.winners for run in (trial, *ranking.runs_of(trial))
        }
        for trial in ranking.trials:
            if not won or trial.number in won or not trial.steps:
                continue
            owner = Checkpoints(folder / trial.folder, trial.number)
            for step in owner.steps():
                path = owner.path(step)
                is_inside = path.is_relative_to(folder) and path.resolve() == path
                if is_inside and owner.has_only_what_was_saved(step):
                    findings.spare.append(Spare(owner, step))
                else:
                    findings.foreign.append(path)
    return findings


def freed_bytes(paths: Iterable[Path]) -> int:
    """What removing these folders gives back. A file that has a link elsewhere frees nothing."""
    links = Counter[tuple[int, int]]()
    freed = 0
    for path in paths:
        for parent, _, names in os.walk(path):
            for found in (os.lstat(os.path.join(parent, name)) for name in names):
                links[found.st_dev, found.st_ino] += 1
                if (
                    stat.S_ISREG(found.st_mode)
                    and links[found.st_dev, found.st_ino] == found.st_nlink
                ):
                    freed += found.st_size
    return freed
