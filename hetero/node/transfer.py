"""Copies files between two disks in pieces of bounded size. Either may be another machine's."""

import asyncio
import contextlib
import os
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import other_files
from hetero.record.held_folder import HeldFolder

BATCH_BYTES = 8 << 20
_BATCH_PIECES = 1000


@dataclass(frozen=True)
class Stamp:
    """What shows that a file has changed: its size, its time in nanoseconds, and its mode."""

    size: int
    modified: int
    mode: int


Listing = dict[str, Stamp]


@dataclass(frozen=True)
class Piece:
    """A range of one file's bytes, which is read and written in one go."""

    name: str
    stamp: Stamp
    offset: int
    length: int
    # It is added to the end of whatever the other disk has.
    appended: bool = False


class Disk:
    """A machine's files. Through the driver's, other nodes reach the sweep's folder."""

    def __init__(self, sweep: str | None = None) -> None:
        """With the running sweep's folder, paths in it follow that folder if it is moved."""
        self._sweep = HeldFolder.around(Path(sweep)) if sweep else None

    def listing(self, root: str, folder: str = ".") -> Listing:
        """All that is in `root`/`folder`, named from `root`. Links are not followed."""
        found: Listing = {}
        root = self._now(root)
        for parent, folders, files in os.walk(os.path.join(root, folder)):
            for path in (os.path.join(parent, name) for name in (*folders, *files)):
                with contextlib.suppress(FileNotFoundError):
                    stamp = _stamp(os.lstat(path))
                    if stamp:
                        found[os.path.relpath(path, root)] = stamp
        return found

    def project(self, root: str) -> Listing:
        """The files that go with a project's code to a node that has no copy of it."""
        stamps = {name: _stamp(os.stat(os.path.join(root, name))) for name in other_files(root)[0]}
        return {name: stamp for name, stamp in stamps.items() if stamp}

    def read(self, root: str, pieces: Sequence[Piece]) -> list[bytes | None]:
        """The bytes of each piece, or None if its file can't be read as it was listed."""
        root = self._now(root)
        return [_read(root, piece) for piece in pieces]

    def write(self, root: str, pieces: Sequence[Piece], chunks: Sequence[bytes | None]) -> None:
        for piece, chunk in zip(pieces, chunks, strict=True):
            _write(Path(self._now(root), piece.name), piece, chunk)

    def remove(self, root: str, names: Sequence[str]) -> None:
        """Removes what a task has removed. A link that it put for a folder isn't followed."""
        root = self._now(root)
        for name in sorted(names, reverse=True):
            path = Path(root, name)
            if any(Path(root, above).is_symlink() for above in Path(name).parents[:-1]):
                continue
            with contextlib.suppress(OSError):
                if _is_folder(path):
                    path.rmdir()
                else:
                    path.unlink()

    def commit(self, checkpoints: Checkpoints, step: int, arrived: str) -> None:
        """Makes a folder that has arrived whole into a checkpoint."""
        arrived = self._now(arrived)
        os.makedirs(arrived, exist_ok=True)
        self._checkpoints_now(checkpoints).write(step, lambda empty: os.replace(arrived, empty))

    def mirror(self, checkpoints: Checkpoints, steps: Sequence[int]) -> None:
        self._checkpoints_now(checkpoints).mirror(steps)

    def clear(self, folder: str) -> None:
        shutil.rmtree(self._now(folder), ignore_errors=True)

    def _now(self, path: str) -> str:
        return str(self._sweep.follow(Path(path))) if self._sweep else path

    def _checkpoints_now(self, checkpoints: Checkpoints) -> Checkpoints:
        return replace(checkpoints, job_folder=Path(self._now(str(checkpoints.job_folder))))


class DriverDiskError(OSError):
    """The driver's disk can't be reached, or has refused what a node asked of it."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(str(cause))
        self.errno = getattr(cause, "errno", None)


# Calls the method of a `Disk` that is named by the first argument.
DiskCall = Callable[..., Awaitable[Any]]


async def call_here(method: str, *arguments: Any, disk: Disk | None = None) -> Any:
    return await asyncio.to_thread(getattr(disk or Disk(), method), *arguments)


class RemoteDisk:
    """A disk whose methods are awaited. By default it is this machine's own."""

    def __init__(self, call: DiskCall = call_here) -> None:
        self._call = call

    def __getattr__(self, name: str) -> DiskCall:
        return partial(self._call, name)


async def copy(
    source: tuple[RemoteDisk, str | Path],
    target: tuple[RemoteDisk, str | Path],
    files: Listing,
    tails: Mapping[str, int] | None = None,
) -> set[str]:
    """Copies `files` from a folder of one disk to a folder of another.

    Of the files in `tails`, only what follows that offset is appended. Gives the names that
    could not be read whole. Those have not arrived.
    """
    source_disk, source_root = source
    target_disk, target_root = target
    torn: set[str] = set()
    writing = None
    for pieces in _batches(files, tails or {}):
        read = await source_disk.read(str(source_root), pieces)
        torn |= {piece.name for piece, chunk in zip(pieces, read, strict=True) if chunk is None}
        chunks = [None if p.name in torn else c for p, c in zip(pieces, read, strict=True)]
        if writing:
            await writing
        writing = asyncio.ensure_future(target_disk.write(str(target_root), pieces, chunks))
    if writing:
        await writing
    return torn


def _batches(files: Listing, tails: Mapping[str, int]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for name, stamp in files.items():
        offsets = range(tails.get(name, 0), stamp.size, BATCH_BYTES)
        for offset in offsets or [stamp.size]:  # a folder or an empty file is one empty piece
            piece = Piece(name, stamp, offset, min(BATCH_BYTES, stamp.size - offset), name in tails)
            if size + piece.length > BATCH_BYTES or len(batch) >= _BATCH_PIECES:
                yield batch
                batch = []
                size = 0
            batch.append(piece)
            size += piece.length
    if batch:
        yield batch


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _stamp(status: os.stat_result) -> Stamp | None:
    """None for sockets and the like, which can't be copied."""
    if stat.S_ISDIR(status.st_mode):
        return Stamp(0, 0, stat.S_IFDIR)
    copied = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return Stamp(status.st_size, status.st_mtime_ns, status.st_mode) if copied else None


def _read(root: str, piece: Piece) -> bytes | None:
    path = Path(root, piece.name)
    try:
        if stat.S_ISDIR(piece.stamp.mode):
            return b""
        if stat.S_ISLNK(piece.stamp.mode):
            to = path.readlink()
            return os.fsencode(os.path.relpath(to, path.parent) if to.is_relative_to(root) else to)
        with path.open("rb") as file:
            file.seek(piece.offset)
            chunk = file.read(piece.length)
    except OSError:
        return None
    return chunk if len(chunk) == piece.length else None


def _write(path: Path, piece: Piece, chunk: bytes | None) -> None:
    """A file that isn't appended to gets its name only once it is whole."""
    stamp = piece.stamp
    arriving = path.with_name(f".{path.name[:50]}.arriving")
    if chunk is None:
        arriving.unlink(missing_ok=True)
        return
    is_folder = _is_folder(path)
    if is_folder and not stat.S_ISDIR(stamp.mode):
        shutil.rmtree(path)
    elif not is_folder and not stat.S_ISREG(stamp.mode):
        path.unlink(missing_ok=True)
    folder = path if stat.S_ISDIR(stamp.mode) else path.parent
    folder.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(stamp.mode):
        path.symlink_to(os.fsdecode(chunk))
    elif piece.appended:
        with path.open("ab") as file:
            file.write(chunk)
    elif stat.S_ISREG(stamp.mode):
        with arriving.open("ab" if piece.offset else "wb") as file:
            file.write(chunk)
        if piece.offset + piece.length == stamp.size:
            with contextlib.suppress(OSError):  # some file systems have no modes
                arriving.chmod(stat.S_IMODE(stamp.mode))
                os.utime(arriving, ns=(stamp.modified, stamp.modified))
            arriving.replace(path)
