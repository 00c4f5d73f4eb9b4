"""A trial's checkpoints: one folder each, whole or absent, with checksums to notice damage.

Only this package decides which checkpoints stay, and only it deletes any. Others say what has
happened, through the operation that is named for it. A trial's checkpoints have one holder at a
time, and nobody else changes them:

- During an attempt, rank 0 holds them. It calls `write`, `drop_superseded`, and `remove_all` if the
  task begins again. Where no disk is shared, its agent keeps the driver's copy equal with `mirror`.
- Between attempts and after the trial's end, the driver holds them, through `store.py`. While ranks
  run, the driver only reads them, and stages a clone beside them.

Every rank imports this module, so it stays light: `store.py` has all that needs the sweep's state.
"""

import contextlib
import errno
import json
import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from hetero.record.files import (
    DiskFull,
    free_bytes,
    is_failed_write,
    lack_named_by,
    lack_of_room,
    write_whole,
)

# With less of a disk free than this, it is the disk that is too full, whatever is being saved.
_ROOMY = 0.1
_CHUNK_BYTES = 8 << 20


class TooLarge(Exception):
    """A checkpoint that doesn't fit on a disk which is far from full."""


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one trial in one job folder."""

    job_folder: Path
    trial: int

    def path(self, step: int) -> Path:
        # The trial is in the name since `hydra.sweep.subdir` may give two trials one folder, and
        # since the task may keep files of its own in checkpoints/.
        return self.job_folder / "checkpoints" / f"trial{self.trial}-step{step:06d}"

    def steps(self) -> list[int]:
        """The steps that have a whole checkpoint, rising."""
        found = (path.name.rpartition("step")[2] for path in self._all())
        return sorted(int(step) for step in found if step.isdigit())

    def write(self, step: int, save: Callable[[Path], object]) -> None:
        """Has `save` fill an empty folder, which becomes the checkpoint once it is whole."""
        with self._writing(step) as partial:
            save(partial)
            _write_checksums(partial, self._checksums(self.path(step)))

    def adopt(self, other: "Checkpoints", step: int, as_step: int | None = None) -> None:
        """Links or copies another trial's checkpoint, which that trial keeps too."""
        with self._writing(as_step or step) as partial:
            shutil.copytree(
                other.path(step), partial, copy_function=link_or_copy, dirs_exist_ok=True
            )
            self._take_checksums(other, step, as_step or step)

    def move_in(self, other: "Checkpoints", step: int) -> None:
        """Replaces all here by the other's, which end at `step`.

        A crash leaves that one there, or all of them here.
        """
        self.remove_all()
        for earlier in other.steps()[:-1]:
            self.adopt(other, earlier)
        self._take_checksums(other, step, step)
        other.path(step).rename(self.path(step))

    def damage(self, step: int) -> str | None:
        """What is wrong with the checkpoint, if anything."""
        return _find_damage(self.path(step), self._checksums(self.path(step)))

    def has_only_what_was_saved(self, step: int) -> bool:
        """False if someone has put a file or a link there since, or has changed a file's size."""
        path = self.path(step)
        try:
            saved_at = self._checksums(path).stat().st_mtime
            sums = json.loads(self._checksums(path).read_bytes())
        except (OSError, ValueError):
            return True  # format 1's first release wrote none
        for parent, folders, files in os.walk(path):
            for file in (Path(parent, name) for name in (*folders, *files)):
                found = file.lstat()
                size, _ = sums.get(str(file.relative_to(path)), (None, None))
                if file.is_symlink() and found.st_mtime > saved_at:
                    return False
                if stat.S_ISREG(found.st_mode) and found.st_size != size:
                    return False
        return True

    def drop_superseded(
        self,
        *,
        latest: int | None,
        offered: int | None,
        best: int | None,
        offered_best: int | None = None,
    ) -> None:
        """After a save, removes all but the checkpoints that a running trial still needs.

        `offered` is the one that the scheduler asked for, which PBT may yet hand to another trial.
        `offered_best` was the best at that time, and goes with it.
        """
        self._keep_only([latest, offered, best, offered_best])

    def mirror(self, steps: Collection[int]) -> None:
        """Removes from the driver's copy what the trial's node, which has `steps`, has dropped."""
        self._keep_only(steps)

    def roll_back(self, step: int) -> None:
        """Removes the checkpoints after `step`, and whatever a save that broke off has left."""
        self._keep_only([saved for saved in self.steps() if saved <= step])

    def discard(self, step: int) -> None:
        """Removes one that is damaged, so that its trial goes on from an earlier, or is spare."""
        self._remove(self.path(step))

    def remove_all(self) -> None:
        """For a trial that starts anew, or has ended and isn't among the best."""
        self._keep_only([])

    def _keep_only(self, steps: Collection[int | None]) -> None:
        kept = {self.path(step) for step in steps if step is not None}
        for path in self._all():
            if path not in kept:
                self._remove(path)

    @contextlib.contextmanager
    def _writing(self, step: int) -> Iterator[Path]:
        partial = self.path(step).with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            yield partial
            shutil.rmtree(_set_aside(self.path(step)), ignore_errors=True)
            partial.rename(self.path(step))
        except Exception as error:
            lack = lack_named_by(error) or lack_of_room(self.job_folder)
            if lack == errno.ENOSPC:
                raise self._no_room(partial) from error
            if lack == errno.EDQUOT:
                raise DiskFull(lack, "Disk quota exceeded by a checkpoint") from error
            if is_failed_write(error):  # another trial may have removed its own just now
                text = f"Disk quota exceeded, it seems, since torch.save can't write: {error}"
                raise DiskFull(errno.EDQUOT, text) from error
            raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _no_room(self, partial: Path) -> Exception:
        """The error for a save that found no room. Another trial's may have had it for a moment."""
        written = sum(file.lstat().st_size for file in partial.rglob("*"))
        shutil.rmtree(partial, ignore_errors=True)
        free, total = free_bytes(self.job_folder)
        if 2 * written > free > _ROOMY * total:
            return TooLarge(f"the checkpoint needs more than the {free >> 20:,} MiB that are free")
        return DiskFull(errno.ENOSPC, "No space left for a checkpoint")

    def _checksums(self, path: Path) -> Path:
        """Outside checkpoints/, where a task finds nothing but what it has saved."""
        return self.job_folder / ".checksums" / f"{path.name}.json"

    def _take_checksums(self, other: "Checkpoints", step: int, as_step: int) -> None:
        theirs = other._checksums(other.path(step))
        own = self._checksums(self.path(as_step))
        own.unlink(missing_ok=True)
        if theirs.is_file():
            own.parent.mkdir(exist_ok=True)
            link_or_copy(str(theirs), str(own))

    def _remove(self, path: Path) -> None:
        shutil.rmtree(_set_aside(path), ignore_errors=True)
        with contextlib.suppress(OSError):
            self._checksums(path).unlink()

    def _all(self) -> list[Path]:
        folder = self.job_folder / "checkpoints"
        # Not the user's own copy of one, such as trial0-step000009.bak.
        own = re.compile(rf"trial{self.trial}-step\d+(\.partial|\.removed|\.arriving)?")
        try:
            return [folder / name for name in os.listdir(folder) if own.fullmatch(name)]
        except OSError:
            return []


def _set_aside(path: Path) -> Path:
    """Renames what is to be removed, so that a crash can't leave half of a checkpoint."""
    try:
        return path if path.suffix else path.rename(path.with_suffix(".removed"))
    except OSError:
        return path


def link_or_copy(file: str, to: str) -> None:
    try:
        os.link(file, to)
    except OSError:
        shutil.copy2(file, to)


def _write_checksums(folder: Path, to: Path) -> None:
    """Writes each file's size and checksum.

    It also waits for the disk: after a power cut, a renamed folder may hold empty files.
    """
    sums = {}
    for file in folder.rglob("*"):
        if file.is_file() and not file.is_symlink():
            size = file.stat().st_size
            sums[str(file.relative_to(folder))] = (size, _checksum(file, size, sync=True))
    to.parent.mkdir(exist_ok=True)
    write_whole(to, json.dumps(sums))


def _find_damage(folder: Path, checksums: Path) -> str | None:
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
