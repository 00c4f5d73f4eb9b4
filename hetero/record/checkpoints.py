"""A trial's checkpoints: one folder each, whole or absent."""

import errno
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from hetero.record.files import NO_ROOM, DiskFull, is_full


@dataclass(frozen=True)
class Checkpoints:
    job_folder: Path
    trial: int

    def path(self, step: int) -> Path:
        # The trial is in the name since `hydra.sweep.subdir` may give two trials one folder, and
        # since the task may keep files of its own in checkpoints/.
        return self.job_folder / "checkpoints" / f"trial{self.trial}-step{step:06d}"

    def steps(self) -> list[int]:
        found = (path.name.rpartition("step")[2] for path in self._all())
        return sorted(int(step) for step in found if step.isdigit())

    def write(self, step: int, save: Callable[[Path], object]) -> None:
        partial = self.path(step).with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            save(partial)
            _flush(partial)
            _remove(self.path(step))
            partial.rename(self.path(step))
        except Exception as error:
            no_room = getattr(error, "errno", None) in NO_ROOM
            if no_room or is_full(self.job_folder):
                raise DiskFull(errno.ENOSPC, "No space left for a checkpoint") from error
            raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def adopt(self, other: "Checkpoints", step: int) -> None:
        """Take over another trial's checkpoint."""
        self.write(step, lambda folder: _link(other.path(step), folder))

    def keep_only(self, steps: Collection[int | None]) -> None:
        kept = {self.path(step) for step in steps if step is not None}
        for path in self._all():
            if path not in kept:
                _remove(path)

    def _all(self) -> list[Path]:
        folder, prefix = self.job_folder / "checkpoints", f"trial{self.trial}-step"
        try:
            return [folder / name for name in os.listdir(folder) if name.startswith(prefix)]
        except OSError:
            return []


def _remove(path: Path) -> None:
    """Renamed first, so that a crash can't leave half of it under a checkpoint's name."""
    try:
        doomed = path if path.suffix else path.rename(path.with_suffix(".removed"))
    except OSError:
        doomed = path
    shutil.rmtree(doomed, ignore_errors=True)


def _link(source: Path, folder: Path) -> None:
    def link_or_copy(file: str, to: str) -> None:
        try:
            os.link(file, to)
        except OSError:
            shutil.copy2(file, to)

    shutil.copytree(source, folder, copy_function=link_or_copy, dirs_exist_ok=True)


def _flush(folder: Path) -> None:
    """After a power cut, a renamed folder may otherwise hold empty files."""
    for file in folder.rglob("*"):
        if file.is_file():
            with file.open("rb") as handle:
                os.fsync(handle.fileno())
