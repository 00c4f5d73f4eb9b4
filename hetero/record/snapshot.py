"""A copy of the project's code and configs as they were at launch."""

import os
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hetero.own_code import is_own_package

# A script may live in a home folder or beside a data set, so the search for code is bounded.
MAX_ENTRIES = 100_000
MAX_FILES = _MAX_LISTED = 10_000
MAX_FILE_BYTES = 8 << 20
MAX_OTHER_BYTES = 256 << 20
# In the folder of a running sweep. A node that finds it there shares the driver's disk.
PROBE = ".hetero-probe"
CODE: tuple[str, ...] = (".py",)
CONFIGS: tuple[str, ...] = (".yaml", ".yml")
# A folder that holds one of these is an environment, or the output of a job or a sweep.
_NOT_PROJECT = {"pyvenv.cfg", "conda-meta", ".hydra", "journal.jsonl", ".hetero-code", PROBE}


@dataclass(frozen=True)
class Snapshot:
    """Pairs of an original folder and its copy."""

    roots: tuple[tuple[str, str], ...] = ()

    def copy_of(self, path: str) -> str | None:
        """Where the copy of `path` would be; None if it is outside the project."""
        for spelling in (os.path.abspath(path), os.path.realpath(path)):
            for original, copy in self.roots:
                if spelling == original or spelling.startswith(original.rstrip("/") + "/"):
                    return os.path.normpath(os.path.join(copy, os.path.relpath(spelling, original)))
        return None

    def frozen(self, path: str) -> str:
        """The file's copy if it has one, else the file itself."""
        copy = self.copy_of(path)
        return copy if copy and os.path.isfile(copy) else path

    def changed_files(self) -> list[str]:
        """The originals that have been edited or removed since."""
        changed = []
        for original, copy in self.roots:
            for file in sorted(Path(copy).rglob("*")):
                source = Path(original, file.relative_to(copy))
                if file.suffix not in CODE + CONFIGS or any(
                    is_own_package(str(p)) for p in file.parents
                ):
                    continue
                if not source.is_file() or source.read_bytes() != file.read_bytes():
                    changed.append(str(source))
        return changed


def take_snapshot(
    folder: Path, script: str | None, code: Sequence[str], configs: Sequence[str]
) -> tuple[Snapshot, list[str]]:
    """Copy the Python files under `code` and the YAML files under `configs` into `folder`.

    Also returns the folders that were too large to copy whole.
    """
    wanted = [(os.path.realpath(root), CONFIGS) for root in configs]
    wanted += [(os.path.realpath(root), CODE) for root in code if not is_own_package(root)]
    tops: list[str] = []
    for root in sorted({root for root, _ in wanted}, key=len):
        if not any(Path(root).is_relative_to(top) for top in tops):
            tops.append(root)
    copies = [str(folder / f"{index}-{Path(top).name}") for index, top in enumerate(tops)]
    snapshot = Snapshot(tuple(zip(tops, copies, strict=True)))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".hetero-code").touch()
    too_large = []
    for root, suffixes in dict.fromkeys(wanted):
        try:
            for file in _files(root, suffixes):
                _copy(file, snapshot)
        except OverflowError:
            too_large.append(root)
    if script:
        _copy(os.path.realpath(script), snapshot)
    return snapshot, too_large


def other_files(root: str) -> tuple[list[str], list[str]]:
    """A project's files besides its code, within the bounds; and the names of what is left out.

    Each folder at the top goes whole or not at all: a part of a data set would give wrong results.
    """
    top = _listing(root)
    wanted = [entry for entry in top if entry.is_file() or _may_hold(entry, CONFIGS)]
    parts = {entry.name: _sizes(entry) for entry in wanted}
    files: list[str] = []
    left, room = ["."] * (len(top) >= _MAX_LISTED), MAX_OTHER_BYTES
    for name in sorted(parts, key=lambda name: sum((parts[name] or {}).values())):
        part = parts[name]
        if part is None or sum(part.values()) > room or len(files) + len(part) > MAX_FILES:
            left.append(name)
        else:
            files += [os.path.relpath(path, root) for path in part]
            room -= sum(part.values())
    return files, left


def _sizes(top: os.DirEntry[str]) -> dict[str, int] | None:
    """None if it can't be copied whole, or has too many files to count."""
    sizes, entries = {}, [top]
    for entry in entries:
        if entry.is_file() and not entry.name.endswith(CODE):
            if not os.access(entry, os.R_OK):
                return None
            sizes[entry.path] = entry.stat().st_size
        elif _may_hold(entry, CONFIGS):
            listing = _listing(entry.path)
            if not any(inner.name in _NOT_PROJECT for inner in listing):
                entries += listing
        if len(entries) > _MAX_LISTED:  # which also ends a loop of links
            return None
    return sizes


def _copy(file: str, snapshot: Snapshot) -> None:
    copy = snapshot.copy_of(file)
    if copy and not os.path.exists(copy) and os.access(file, os.R_OK):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(file, copy)


def _files(root: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Folders beside wanted files are searched first, so that data can't use up the bound."""
    # Each folder comes with those above it: a link may repeat a folder, but not form a loop.
    likely: deque[tuple[str, tuple[str, ...]]] = deque([(root, ())])
    unlikely: deque[tuple[str, tuple[str, ...]]] = deque()
    entries = files = 0
    while likely or (unlikely and entries < MAX_ENTRIES):
        folder, above = (likely or unlikely).popleft()
        listing = _listing(folder)
        entries += len(listing)
        outside = folder != root and any(entry.name in _NOT_PROJECT for entry in listing)
        real = os.path.realpath(folder)
        if outside or real in above:
            continue
        found = [
            entry.path
            for entry in listing
            if entry.name.endswith(suffixes)
            and entry.is_file()
            and entry.stat().st_size <= MAX_FILE_BYTES
        ]
        files += len(found)
        if files > MAX_FILES:
            raise OverflowError(root)
        yield from found
        (likely if found or folder == root else unlikely).extend(
            (entry.path, (*above, real)) for entry in listing if _may_hold(entry, suffixes)
        )


def _may_hold(entry: os.DirEntry[str], suffixes: tuple[str, ...]) -> bool:
    name = entry.name
    if name.startswith(".") or name in ("__pycache__", "node_modules", "site-packages"):
        return False
    if is_own_package(entry.path):
        return False
    return (suffixes == CONFIGS or name.isidentifier()) and os.path.isdir(entry.path)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return [entry for _, entry in zip(range(_MAX_LISTED), scan, strict=False)]
    except OSError:
        return []
