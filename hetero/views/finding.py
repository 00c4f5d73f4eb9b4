"""Finds the sweeps beneath a folder, and says why a named sweep or trial isn't there."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.journal import JOURNAL, LOCK
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.reader import SweepReader, driver_is_running
from hetero.record.requests import REQUESTS, read_driver
from hetero.record.state import SweepState
from hetero.record.trial import TrialState

_PASSED_OVER = (".git", "node_modules", "__pycache__")
# What a virtualenv and a conda environment have at their top.
_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def find_sweeps(root: Path) -> list[Path]:
    """`root` itself if it is a sweep, and else all sweeps beneath it, in the order of their paths.

    A sweep that is only starting counts, and so does a damaged one. No link is followed.
    """
    found: list[Path] = []
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError as error:
            if folder is root:
                raise UsageError(f"{root} can't be read as a folder: {error.strerror}.") from None
            continue
        if _is_sweep(folder, entries):
            found.append(folder)
        elif folder is root or not any(name in entries for name in _ENVIRONMENT):
            inside = (name for name, is_folder in entries.items() if is_folder)
            pending += [folder / name for name in inside if name not in _PASSED_OVER]
    return sorted(found)


def sweeps_beneath(path: Path) -> list[Path]:
    """Those in a folder of sweeps. None if the path is a sweep itself, or no folder."""
    if driver_is_running(path) or not path.is_dir():
        return []
    return [sweep for sweep in find_sweeps(path) if sweep != path]


def read_sweep(folder: Path) -> SweepReader:
    """A reader that has the sweep as it stands, and knows whether it runs."""
    check_is_sweep(folder)
    reader = SweepReader(folder)
    with reading(folder):
        reader.catch_up()
    return reader


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turns an error of the file system into a refusal that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or folder} can't be read: {error.strerror}.") from None


def check_is_sweep(folder: Path) -> None:
    if not folder.exists():
        raise UsageError(f"{folder} doesn't exist. Give a sweep's folder: its hydra.sweep.dir.")
    try:
        read_manifest(folder)
    except UsageError as error:
        # A job's folder, or the folder of all sweeps or of one day's, is an easy slip.
        beneath = [*folder.glob(f"*/{JOURNAL}"), *folder.glob(f"*/*/{JOURNAL}")]
        near = [path for path in (folder.parent / JOURNAL, *beneath) if os.path.exists(path)]
        if not near or (folder / MANIFEST).exists():
            raise
        raise UsageError(
            f"{error} Did you mean {max(near, key=os.path.getmtime).parent}?"
        ) from None


def find_trial(state: SweepState, name: str) -> TrialState:
    """The trial that a word on the command line names."""
    if name.isdecimal():
        check_not_withdrawn(state, int(name))
        if int(name) in state.trials:
            return state.trials[int(name)]
    there = f"{min(state.trials)} to {max(state.trials)}" if state.trials else "none"
    raise UsageError(f"The sweep has no trial '{name}'. Its trials are: {there}.")


def check_not_withdrawn(state: SweepState, number: int) -> None:
    if number not in state.trials and 0 <= number < state.next_number:
        raise UsageError(
            f"Trial {number} was withdrawn when the sweep was steered, extended or rerun."
        )


def _is_sweep(folder: Path, names: Collection[str]) -> bool:
    """Many other programs write a manifest.json, and Hydra's own sweeper a multirun.yaml."""
    marks = sum(name in names for name in (MANIFEST, JOURNAL, LOCK, "multirun.yaml"))
    if marks > 1 and (MANIFEST in names or JOURNAL in names):
        return True
    return REQUESTS in names and read_driver(folder) is not None
