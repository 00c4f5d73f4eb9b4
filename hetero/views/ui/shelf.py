"""The sweeps that a server offers. A request can name only those that were found here."""

import functools
import threading
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.journal import JOURNAL
from hetero.record.manifest import MANIFEST
from hetero.views.finding import find_sweeps
from hetero.views.ui.followed import Followed
from hetero.views.ui.listed import Listed

# Each holds all its steps in memory.
_MOST_FOLLOWED = 4
_ITSELF = "."


class Shelf:
    def __init__(self, root: Path) -> None:
        if not root.exists():
            raise UsageError(f"{root} doesn't exist. Give a sweep's folder, or a folder of sweeps.")
        self.root = root
        self._lock = threading.Lock()
        self._folders: dict[str, Path] = {}
        self._listed: dict[Path, Listed] = {}
        self._follow = functools.lru_cache(_MOST_FOLLOWED)(_follow)
        if not self.names():
            for parent in root.parents:
                if (parent / JOURNAL).is_file() and (parent / MANIFEST).is_file():
                    raise UsageError(
                        f"{root} is a part of a sweep. Give the sweep's folder: {parent}"
                    )

    @property
    def is_one_sweep(self) -> bool:
        return _ITSELF in self._folders

    def names(self) -> list[str]:
        """Looks again, since sweeps come and go."""
        self._folders = {
            _name(folder.relative_to(self.root)): folder for folder in find_sweeps(self.root)
        }
        return list(self._folders)

    def folder(self, name: str) -> Path:
        folder = self._folders.get(name) or (name in self.names() and self._folders.get(name))
        if not folder or folder.resolve() != self.root.resolve() / folder.relative_to(self.root):
            raise UsageError(f"{self.root} has no sweep '{name}'.")
        return folder

    def followed(self, name: str) -> Followed:
        return self._follow(self.folder(name))

    def listing(self) -> list[dict[str, Any]]:
        """The newest first."""
        with self._lock:
            self.names()
            folders = self._folders
            old = self._listed
            self._listed = {
                folder: old.get(folder) or Listed(folder) for folder in folders.values()
            }
            lines = [{"name": name, **self._listed[at].line()} for name, at in folders.items()]
        return sorted(lines, key=lambda line: -line.get("began", 0))

    def read_ahead(self) -> None:
        """While the user opens the address."""
        if self.is_one_sweep:
            self.followed(_ITSELF)


def _follow(folder: Path) -> Followed:
    sweep = Followed(folder)
    sweep.read_ahead()
    return sweep


def _name(relative: Path) -> str:
    """An address can't carry a byte that is no UTF-8."""
    return relative.as_posix().encode(errors="backslashreplace").decode()
