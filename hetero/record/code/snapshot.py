"""A copy of the project's code and configs as they were at launch, and how such copies differ."""

import contextlib
import filecmp
import hashlib
import itertools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hetero.own_code import is_own_extra, is_own_package
from hetero.record.code.secrets import has_secret_name, holds_secret, secret_values

# A script may live in a home folder or beside a data set, so the search for code is bounded.
MAX_ENTRIES = 100_000
MAX_FILES = 10_000
_MAX_LISTED = 10_000
MAX_FILE_BYTES = 8 << 20
MAX_OTHER_BYTES = 256 << 20
# In the folder of a running sweep. A node that finds it there shares the driver's disk.
PROBE = ".hetero-probe"
# Beside a snapshot's copies. It is empty in the folders of releases that kept no record of the top.
MARKER = ".hetero-code"
CODE: tuple[str, ...] = (".py",)
CONFIGS: tuple[str, ...] = (".yaml", ".yml")
# A folder that holds one of these is an environment, or the output of a job or a sweep.
_NOT_PROJECT = {"pyvenv.cfg", "conda-meta", ".hydra", "journal.jsonl", MARKER, PROBE}


@dataclass(frozen=True)
class Snapshot:
    """Finds the copy of each of the project's files."""

    # Pairs of an original folder and its copy.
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

    def original(self, path: str) -> str:
        """The file that `path` is the copy of, else `path` itself."""
        return Snapshot(tuple((to, root) for root, to in self.roots)).copy_of(path) or path

    def name_of(self, path: str) -> str | None:
        """The name inside its root of a file or its copy. None if it is outside the project."""
        copy = Path(self.copy_of(self.original(path)) or "")
        roots = (root for _, root in self.roots if copy.is_relative_to(root))
        return next((str(copy.relative_to(root)) for root in roots), None)

    def add(self, path: str) -> None:
        """Copies one more file of the project, unless another process is doing so."""
        with contextlib.suppress(FileExistsError):
            _copy(path, self, Path(self.roots[0][1]).parent, secret_values())

    def changed_files(self) -> list[str]:
        """The originals that have been edited or removed since."""
        changed = []
        for original, copy in self.roots:
            for folder, inner, names in os.walk(copy):
                inner[:] = sorted(
                    n for n in inner if n != "__pycache__" and not is_own_package(f"{folder}/{n}")
                )
                for file in (Path(folder, name) for name in sorted(names)):
                    source = Path(original, file.relative_to(copy))
                    if not _same(source, file):
                        changed.append(str(source))
        return changed


@dataclass(frozen=True)
class TakenSnapshot:
    """A new snapshot, and what the user should be warned of."""

    snapshot: Snapshot
    # The folders that were too large to copy whole.
    too_large: list[str]
    # The files that seem to hold a secret. Only their owner can read their copies.
    secret: list[str]


def take_snapshot(
    folder: Path, files: Sequence[str], code: Sequence[str], configs: Sequence[str]
) -> TakenSnapshot:
    """Copy the Python files under `code` and the YAML files under `configs` into `folder`.

    Those of `files` that lie under any of them are copied whatever their place, size or suffix.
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
    (folder / MARKER).write_text("2\n")
    found = list(files)
    too_large = []
    for root, suffixes in dict.fromkeys(wanted):
        try:
            found.extend(_files(root, suffixes))
        except OverflowError:
            too_large.append(root)
    values = secret_values()
    secret = []
    for file in found:
        if _copy(file, snapshot, folder, values):
            secret.append(file)
    return TakenSnapshot(snapshot, too_large, secret)


def other_files(root: str) -> tuple[list[str], list[str]]:
    """A project's files besides its code, within the bounds; and the names of what is left out.

    Each folder at the top goes whole or not at all: a part of a data set would give wrong results.
    """
    top = _listing(root)
    wanted = [entry for entry in top if entry.is_file() or _may_hold(entry, CONFIGS)]
    parts = {entry.name: _sizes(entry) for entry in wanted}
    files: list[str] = []
    left = ["."] if len(top) >= _MAX_LISTED else []
    room = MAX_OTHER_BYTES
    for name in sorted(parts, key=lambda name: sum((parts[name] or {}).values())):
        part = parts[name]
        if part is None or sum(part.values()) > room or len(files) + len(part) > MAX_FILES:
            left.append(name)
        else:
            files += [os.path.relpath(path, root) for path in part]
            room -= sum(part.values())
    return files, left


def _sizes(top: os.DirEntry[str]) -> dict[str, int] | None:
    """The size of each file under `top`. None if one can't be read, or there are too many."""
    sizes = {}
    entries = [top]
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


def _same(one: Path, two: Path) -> bool:
    """Whether they have the same content. A copy that we may not read can't be said to differ."""
    return one.is_file() and (not os.access(two, os.R_OK) or filecmp.cmp(one, two, shallow=False))


def _copy(file: str, snapshot: Snapshot, folder: Path, secret_values: list[bytes]) -> bool:
    """Copies the file, and gives True for a new copy of a secret.

    No copy is open to more readers than its original.
    """
    copy = snapshot.copy_of(file)
    if not copy or os.path.exists(copy) or not os.path.isfile(file) or not os.access(file, os.R_OK):
        return False
    text = Path(file).read_bytes()
    name = Path(copy).relative_to(folder).parts[1:]
    secret = has_secret_name("/".join(name)) or holds_secret(text, secret_values)
    mode = 0o600 if secret else 0o600 | (os.stat(file).st_mode & 0o066)
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    partial = f"{copy}.partial"
    with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as output:
        output.write(text)
    os.replace(partial, copy)
    return secret


def _files(root: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The files under `root` with those suffixes. Raises `OverflowError` if there are too many.

    Folders beside wanted files are searched whole, and others as far as their branch's bound.
    """
    # Each folder comes with those above it: a link may repeat a folder, but not form a loop.
    folders: deque[tuple[str, tuple[str, ...], str | None]] = deque([(root, (), None)])
    # By the first folder of a branch without wanted files: the entries that were seen in it.
    entries = Counter[str | None]()
    files = 0
    while folders:
        folder, above, branch = folders.popleft()
        real = os.path.realpath(folder)
        if real in above or (branch and entries[branch] >= MAX_ENTRIES):
            continue
        listing = _listing(folder, None)
        entries[branch] += len(listing)
        if folder != root and any(entry.name in _NOT_PROJECT for entry in listing):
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
        if found or folder == root:
            branch = None
        elif branch is None:
            branch = folder
        inner = (entry.path for entry in listing if _may_hold(entry, suffixes))
        folders.extend((path, (*above, real), branch) for path in inner)


def _may_hold(entry: os.DirEntry[str], suffixes: tuple[str, ...]) -> bool:
    name = entry.name
    if name.startswith(".") or name in ("__pycache__", "node_modules", "site-packages"):
        return False
    if suffixes != CONFIGS and not name.isidentifier():
        return False
    is_folder = entry.is_dir(follow_symlinks=False) or (entry.is_symlink() and os.path.isdir(entry))
    return is_folder and not is_own_package(entry.path) and not is_own_extra(entry.path)


def _listing(folder: str, most: int | None = _MAX_LISTED) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return list(itertools.islice(scan, most))
    except OSError:
        return []


def files_of(folder: Path, entry: Mapping[str, str]) -> list[tuple[str, Path]]:
    """A copy's files, each with its name inside its root. `entry` is from the manifest's `code`."""
    found = []
    for root in (folder / copy for copy in entry.values()):
        for file in root.rglob("*"):
            name = file.relative_to(root)
            is_project = not is_own_package(str(root / name.parts[0]))
            if is_project and "__pycache__" not in name.parts and file.is_file():
                found.append((str(name), file))
    return found


def digests_of(files: Iterable[tuple[str, Path]]) -> dict[str, str]:
    """Tells files by their content, also between sweeps. Two roots may have one name each."""
    digests = defaultdict[str, str](str)
    for name, file in files:
        with contextlib.suppress(OSError):  # a secret that isn't ours
            digests[name] += hashlib.sha256(file.read_bytes()).hexdigest()
    return dict(digests)
