"""A sweep's folder: choosing it, claiming it, and the copies of the project that it holds."""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from hetero.config.space.composing import read
from hetero.errors import UsageError
from hetero.launch.project import relocated
from hetero.record.checkpoints.weights import ORIGIN
from hetero.record.claim import FolderTaken, announced
from hetero.record.code.snapshot import MARKER, Snapshot, digests_of, files_of, take_snapshot
from hetero.record.files import DERIVED, DIGESTS, MULTIRUN, NO_ROOM, WARM_START
from hetero.record.held_folder import HeldFolder
from hetero.record.journal import JOURNAL, LOCK
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.text import some_of
from hetero.worker.script.program import Command, project_files, project_folders

PATCH = "uncommitted.patch"
# What a launch may write before its journal's first line, besides a copy of the code.
_BEFORE_THE_JOURNAL = (
    LOCK,
    MANIFEST,
    MULTIRUN,
    PATCH,
    DIGESTS,
    WARM_START,
    ORIGIN,
    "ray.log",
    "slurm",
)


def sweep_folder(config: DictConfig) -> Path:
    return Path(os.path.abspath(str(read(config, "hydra.sweep.dir"))))


@contextmanager
def claimed(folder: Path, to_free_room: bool = False) -> Iterator[HeldFolder]:
    """Keeps other drivers out, and gives the folder as one that is followed if it moves.

    A folder that is made here is removed again if nothing was recorded, as after a refusal. One
    who comes `to_free_room` makes do with the lock where nothing can be written.
    """
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # `hetero status` tries it for an instant.
            stack.enter_context(FileLock(folder / LOCK, timeout=0.2))
            held = HeldFolder(folder)
            try:
                held.confirm = stack.enter_context(announced(held)).confirm
            except OSError as error:
                if not (to_free_room and error.errno in NO_ROOM):
                    raise
        except (Timeout, FolderTaken) as taken:
            driver = taken.driver if isinstance(taken, FolderTaken) else None
            raise UsageError(
                f"Another sweep is running in {folder}{f', as {driver}' if driver else ''}. Wait "
                "for it or stop it, or choose another hydra.sweep.dir."
            ) from None
        except OSError as error:
            raise UsageError(
                f"The sweep's folder {folder} can't be written: {error.strerror}."
            ) from None
        try:
            yield held
        finally:
            stack.close()
            if made and not held.has_moved and not (folder / JOURNAL).exists():
                _remove_unused(made)


def earlier_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, if a sweep was launched in the folder before."""
    started = (folder / MANIFEST).exists() or (folder / JOURNAL).exists()
    return read_manifest(folder) if started else None


def _remove_unused(made: list[Path]) -> None:
    """Removes a new sweep's folder and its new parents, but for what others have put there."""
    with suppress(OSError):
        for path in made[0].iterdir():
            if path.name not in _BEFORE_THE_JOURNAL and not (path / MARKER).exists():
                continue
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        for folder in made:
            folder.rmdir()


def check_unused(folder: Path) -> None:
    """Refuses a first launch whose files would take the place of the user's."""
    names = DERIVED if (folder / "code" / MARKER).exists() else (*DERIVED, PATCH, WARM_START)
    taken = [name for name in names if os.path.lexists(folder / name)]
    if taken:
        raise UsageError(
            f"{folder} holds no sweep, but has {' and '.join(taken)}, which a sweep would write "
            "over. Nothing was changed. Move that away, or choose another hydra.sweep.dir."
        )


def new_folder(given: Path | None, stem: str) -> Path:
    """The folder that was given with --to, or else the first free one of stem, stem-2 and so on."""
    if given is None:
        names = (Path(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return next(name for name in names if not name.exists())
    if given.exists() and (not given.is_dir() or any(given.iterdir())):
        raise UsageError(f"{given.absolute()} exists already. Give --to a new or an empty folder.")
    return given.absolute()


@dataclass(frozen=True)
class CodeCopy:
    """A snapshot of the project that trials run on, and what the user should know about it."""

    snapshot: Snapshot
    warnings: tuple[str, ...] = ()

    def entry(self, folder: Path) -> dict[str, str]:
        """As the manifest lists it under `code`: each original root, and its copy in `folder`."""
        return {original: os.path.relpath(copy, folder) for original, copy in self.snapshot.roots}

    @staticmethod
    def from_entry(folder: Path, entry: dict[str, str]) -> "CodeCopy":
        for copy in entry.values():
            if not (folder / copy).parent.is_dir():
                raise UsageError(
                    f"{(folder / copy).parent} is missing. It held the code that the sweep was "
                    "launched with, which its remaining trials need. Nothing was changed."
                )
        return CodeCopy(Snapshot(tuple((path, str(folder / copy)) for path, copy in entry.items())))


def copy_project(folder: Path, name: str, command: Command | None, config: DictConfig) -> CodeCopy:
    """Copies the project as it is now into `folder / name`, or beside that if it is taken.

    An earlier copy there stays. Another command's jobs may run on it, or the user may keep it.
    """
    target = _make_free_folder(folder / name)
    code, configs = project_folders(command, config)
    script = [os.path.realpath(command.script)] if command else []
    taken = take_snapshot(target, [*script, *project_files()], code, configs)
    warnings = [
        f"{root} has too many files to copy; edits there reach trials." for root in taken.too_large
    ]
    if taken.secret:
        warnings.append(
            f"These seem to hold a secret, so only you can read their copies in {target}: "
            f"{some_of(taken.secret)}. Take them out before you hand that folder on."
        )
    return CodeCopy(taken.snapshot, tuple(warnings))


def _make_free_folder(wanted: Path) -> Path:
    for number in itertools.count(1):
        path = wanted.with_name(f"{wanted.name}.{number}") if number > 1 else wanted
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


class CodeCopies:
    """All copies of the project in one sweep's folder. A trial's `code` is an index into them."""

    def __init__(self, held: HeldFolder, manifest: dict[str, Any] | None, command: Command | None):
        self._held = held
        self._folder = held.opened_at
        self._command = command
        self._recorded = self._entries_of(manifest) if manifest else []
        self.all = [CodeCopy.from_entry(self._folder, entry) for entry in self._recorded]

    @property
    def latest(self) -> int:
        return len(self.all) - 1

    @property
    def new(self) -> CodeCopy | None:
        """The latest, if this launch has brought it."""
        return self.all[-1] if len(self.all) > len(self._recorded) else None

    @property
    def entries(self) -> list[dict[str, str]]:
        new = self.all[len(self._recorded) :]
        return [*self._recorded, *(copy.entry(self._folder) for copy in new)]

    def record(self) -> list[dict[str, str]]:
        """Keeps the new copies for good, and gives the entries for the manifest."""
        self._recorded = self.entries
        return self._recorded

    def add_todays(self, config: DictConfig, only_if_changed: bool = False) -> None:
        name = f"code-{len(self.all)}" if self.all else "code"
        self.all.append(copy_project(self._folder, name, self._command, config))
        if only_if_changed and self.digests(-2) == self.digests(-1):
            self._discard_latest()

    def add_from(self, other: Path, code: int) -> None:
        """Takes over the copy with that number from the sweep in the folder `other`."""
        entry = self._entries_of(read_manifest(other))[code]
        for name in {Path(path).parent for path in entry.values()}:
            try:
                shutil.copytree(other / name, self._folder / name, dirs_exist_ok=True)
            except OSError as error:
                raise UsageError(f"The code in {other / name} can't be copied: {error}") from None
        self.all.append(CodeCopy.from_entry(self._folder, entry))

    def digests(self, code: int) -> dict[str, str]:
        """Of all files in the copy with that number."""
        return digests_of(files_of(self._folder, self.entries[code]))

    def discard_new(self) -> None:
        """Removes the new copies, for a launch that leaves the record as it is."""
        while self.new:
            self._discard_latest()

    def _discard_latest(self) -> None:
        roots = self.all.pop().snapshot.roots
        for home in {Path(copy).parent for _, copy in roots}:
            shutil.rmtree(self._held.follow(home), ignore_errors=True)

    def changed_files(self, used: Iterable[int]) -> list[str]:
        """The files that differ from the last recorded copy, or from one that was `used`."""
        earlier = sorted({*used, len(self._recorded) - 1} & set(range(len(self._recorded))))
        files = (file for index in earlier for file in self.all[index].snapshot.changed_files())
        return list(dict.fromkeys(files))

    def _entries_of(self, manifest: dict[str, Any]) -> list[dict[str, str]]:
        """Its copies, as those of the project that this launch runs in."""
        if self._command:
            manifest = relocated(manifest, self._command.script)
        entries: list[dict[str, str]] = manifest["code"]
        return entries
