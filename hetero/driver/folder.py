"""A sweep's folder: claiming it, and telling a first launch from a resume."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from hetero.errors import Refusal
from hetero.record.journal import JOURNAL, LOCK
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.snapshot import Snapshot, take_snapshot
from hetero.space.composing import read
from hetero.worker.program import Command, project_folders


def sweep_folder(config: DictConfig) -> Path:
    return Path(os.path.abspath(str(read(config, "hydra.sweep.dir"))))


@contextmanager
def claimed(folder: Path) -> Iterator[dict[str, Any] | None]:
    """Keeps other drivers out. Gives the manifest if a sweep was launched here before.

    A folder that is made here is removed again if nothing was recorded, as after a refusal.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0.2)  # `hetero status` tries it for an instant
        lock.acquire()
    except Timeout:
        raise Refusal(
            f"Another sweep is running in {folder}. Wait for it or stop it, or choose another "
            "hydra.sweep.dir."
        ) from None
    except OSError as error:
        raise Refusal(f"The sweep's folder {folder} can't be written: {error.strerror}.") from None
    try:
        started = (folder / MANIFEST).exists() or (folder / JOURNAL).exists()
        yield read_manifest(folder) if started else None
    finally:
        lock.release()
        if made and not (folder / JOURNAL).exists():
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in made[1:]:
                    parent.rmdir()


@dataclass(frozen=True)
class Copy:
    """A snapshot of the project, as the manifest lists it."""

    snapshot: Snapshot
    warnings: tuple[str, ...] = ()

    def entry(self, folder: Path) -> dict[str, str]:
        return {original: os.path.relpath(copy, folder) for original, copy in self.snapshot.roots}

    def following(self, old_script: str, new_script: str) -> "Copy":
        """The same copy, for a project that has been moved since."""
        old, new = Path(old_script).resolve(), Path(new_script).resolve()
        while old.name and old.name == new.name:
            old, new = old.parent, new.parent
        roots = [
            (str(new / Path(root).relative_to(old)) if Path(root).is_relative_to(old) else root, to)
            for root, to in self.snapshot.roots
        ]
        return Copy(Snapshot(tuple(roots)))

    @staticmethod
    def from_entry(folder: Path, entry: dict[str, str]) -> "Copy":
        for copy in entry.values():
            if not (folder / copy).parent.is_dir():
                raise Refusal(
                    f"{(folder / copy).parent} is missing. It held the code that the sweep was "
                    "launched with, which its remaining trials need. Nothing was changed."
                )
        return Copy(Snapshot(tuple((path, str(folder / copy)) for path, copy in entry.items())))


def copy_project(folder: Path, name: str, command: Command | None, config: DictConfig) -> Copy:
    target = folder / name
    if (target / ".hetero-code").exists():
        shutil.rmtree(target)  # from a launch that ended before it had a manifest
    elif target.exists():
        target = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=folder))
    code, configs = project_folders(command, config)
    script = command.script if command else None
    snapshot, too_large = take_snapshot(target, script, code, configs)
    return Copy(
        snapshot,
        tuple(
            f"{root} has too many files to copy; edits there reach trials." for root in too_large
        ),
    )
