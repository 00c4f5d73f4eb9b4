"""The copies of the project that a sweep's trials run on, as the manifest lists them."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.errors import UsageError
from hetero.record.code.snapshot import Snapshot, take_snapshot
from hetero.record.code.versions import fingerprints
from hetero.text import some_of
from hetero.worker.script.program import Command, project_files, project_folders


@dataclass(frozen=True)
class Copy:
    """A snapshot of the project, as the manifest lists it."""

    snapshot: Snapshot
    warnings: tuple[str, ...] = ()

    def entry(self, folder: Path) -> dict[str, str]:
        return {original: os.path.relpath(copy, folder) for original, copy in self.snapshot.roots}

    def following(self, old_script: str, new_script: str) -> "Copy":
        """The same copy, for a project that has been moved since."""
        old = Path(old_script).resolve()
        new = Path(new_script).resolve()
        while old.name and old.name == new.name:
            old = old.parent
            new = new.parent
        roots = [
            (str(new / Path(root).relative_to(old)) if Path(root).is_relative_to(old) else root, to)
            for root, to in self.snapshot.roots
        ]
        return Copy(Snapshot(tuple(roots)))

    @staticmethod
    def from_entry(folder: Path, entry: dict[str, str]) -> "Copy":
        for copy in entry.values():
            if not (folder / copy).parent.is_dir():
                raise UsageError(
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
    return Copy(taken.snapshot, tuple(warnings))


class Copies:
    """A trial's `code` is an index into them."""

    def __init__(self, folder: Path, manifest: dict[str, Any] | None, command: Command | None):
        self._folder = folder
        self._command = command
        self._recorded: list[dict[str, str]] = manifest["code"] if manifest else []
        self.all = [Copy.from_entry(folder, entry) for entry in self._recorded]
        if manifest and manifest["command"] and command:
            scripts = (manifest["command"]["script"], command.script)
            self.all = [copy.following(*scripts) for copy in self.all]

    @property
    def latest(self) -> int:
        return len(self.all) - 1

    @property
    def new(self) -> Copy | None:
        """The one that this launch has made."""
        return self.all[-1] if len(self.all) > len(self._recorded) else None

    @property
    def entries(self) -> list[dict[str, str]]:
        return self._recorded + ([self.new.entry(self._folder)] if self.new else [])

    def record(self) -> list[dict[str, str]]:
        """The entries for the manifest. The new copy is there to stay."""
        self._recorded = self.entries
        return self._recorded

    def add_todays(self, config: DictConfig, only_if_changed: bool = False) -> None:
        name = f"code-{len(self.all)}" if self.all else "code"
        self.all.append(copy_project(self._folder, name, self._command, config))
        if only_if_changed:
            last, today = (fingerprints(self._folder, entry) for entry in self.entries[-2:])
            if last == today:
                self.discard_new()

    def add_from(self, other: Path, entry: dict[str, str]) -> None:
        """Another sweep's."""
        for name in {Path(path).parent for path in entry.values()}:
            shutil.copytree(other / name, self._folder / name, dirs_exist_ok=True)
        self.all.append(Copy.from_entry(self._folder, entry))

    def discard_new(self) -> None:
        """For a later launch that leaves the record as it is."""
        if self._recorded and self.new:
            for home in {Path(copy).parent for _, copy in self.all.pop().snapshot.roots}:
                shutil.rmtree(home, ignore_errors=True)

    def changed_files(self, used: Iterable[int]) -> list[str]:
        """Since any of the earlier copies that trials have run on, or would."""
        earlier = sorted({*used, len(self._recorded) - 1} & set(range(len(self._recorded))))
        files = (file for index in earlier for file in self.all[index].snapshot.changed_files())
        return list(dict.fromkeys(files))
