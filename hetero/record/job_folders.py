"""Gives each new trial a job folder that can be made, and that it may have to itself."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hetero.record.checkpoints.weights import ORIGIN
from hetero.record.files import DERIVED, WARM_START
from hetero.record.journal import JOURNAL
from hetero.record.manifest import MANIFEST
from hetero.record.trial import TrialState

# Most file systems allow 255.
_LONGEST_NAME_BYTES = 255
_OWN_NAMES = (*DERIVED, JOURNAL, MANIFEST, WARM_START, ORIGIN, "code")


class JobFolders:
    """Knows which points have run in which folder, and chooses the next trial's."""

    def __init__(self, home: Path) -> None:
        self._home = home
        # By folder: the hashes of the points that have run there.
        self._points: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, trial: TrialState) -> None:
        self._points[trial.folder].add(hash(tuple(trial.overrides)))

    def choose(self, wanted: Path, number: int, overrides: Sequence[str], repeat: bool) -> str:
        """The trial's folder as the journal has it: relative to the sweep's, if it lies there.

        Different points share a folder if `hydra.sweep.subdir` says so. Runs of one point don't.
        """
        name = self._spelled(wanted)
        there = self._points.get(name, set())
        if name in _OWN_NAMES or hash(tuple(overrides)) in there or (repeat and there):
            own = self._home / f"trial{number}" if name == "." else f"{wanted}-trial{number}"
            return self._spelled(Path(own))
        return name

    def _spelled(self, folder: Path) -> str:
        folder = usable_path(folder)
        return str(folder.relative_to(self._home) if folder.is_relative_to(self._home) else folder)


def usable_path(path: Path) -> Path:
    """A name that no file system takes is cut, and ends in a digest of the whole."""
    return Path(*map(_usable_name, path.parts))


def _usable_name(name: str) -> str:
    try:
        if len(os.fsencode(name)) <= _LONGEST_NAME_BYTES and "\0" not in name:
            return name
    except UnicodeEncodeError:
        pass
    encoded = name.encode(errors="backslashreplace").replace(b"\0", b"")
    return f"{encoded[:200].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:12]}"
