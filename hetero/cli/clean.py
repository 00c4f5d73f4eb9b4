"""`hetero clean`: shows what it would free, asks, and deletes."""

import sys
from pathlib import Path

from hetero.errors import UsageError
from hetero.launch.folder import claimed
from hetero.record.checkpoints.cleaning import Findings, Spare, find_spare, freed_bytes
from hetero.record.ranking import is_finished
from hetero.record.statuses import Outcome
from hetero.text import count, printable, say, some_of
from hetero.views.finding import check_is_sweep, read_sweep, sweeps_beneath

_UNITS = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def clean(path: Path, yes: bool) -> None:
    """`path` is a sweep, or a folder of sweeps."""
    sweeps = sweeps_beneath(path)
    if not sweeps:
        check_is_sweep(path)
    planned = {}
    for folder in sweeps or [path]:
        try:
            findings = _look_at(folder, is_ours=False)
        except UsageError as refusal:
            if not sweeps:
                raise
            say(printable(f"{folder}: left as it is. {refusal}"))
            continue
        say(printable(f"{folder}: {_describe(findings.spare) or 'nothing'} to delete"))
        if findings.foreign:
            names = some_of(list(map(str, findings.foreign)), 3)
            say(printable(f"  These stay, for a link or a file that no save has written: {names}"))
        if findings.spare:
            planned[folder] = findings.spare
    everything = [one for spare in planned.values() for one in spare]
    if not everything:
        return
    if not yes and not _agrees(f"Delete {_describe(everything)}? Every winner keeps its own."):
        raise SystemExit(1)
    size = freed_bytes(one.path for one in everything)
    for folder, spare in planned.items():
        _delete(folder, spare)
    left = [one for one in everything if one.path.exists()]
    size -= freed_bytes(one.path for one in left)
    say(f"Deleted {count(len(everything) - len(left), 'checkpoint')}, which freed {_size(size)}.")
    if left:
        paths = some_of([str(one.path) for one in left], 3)
        say(printable(f"hetero: these could not be deleted: {paths}"), error=True)
        raise SystemExit(1)


def _look_at(folder: Path, is_ours: bool) -> Findings:
    """`is_ours` says that this process holds the folder's lock."""
    reader = read_sweep(folder)
    if not is_ours and reader.expects_more:
        raise UsageError(f"The sweep in {folder} is running.")
    if reader.state.outcome != Outcome.DONE or not is_finished(reader.state):
        raise UsageError(
            f"The sweep in {folder} is unfinished, and a resume may need any of its checkpoints."
        )
    return find_spare(folder.resolve(), reader.state)


def _delete(folder: Path, agreed: list[Spare]) -> None:
    """The sweep may have been resumed since the question, and the lock keeps that out from now."""
    try:
        with claimed(folder, to_free_room=True):
            for one in set(agreed).intersection(_look_at(folder, is_ours=True).spare):
                one.remove()
    except UsageError as refusal:
        say(printable(f"{folder}: left as it is. {refusal}"))


def _agrees(question: str) -> bool:
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on, so nothing was deleted. Add --yes.")
    try:
        agrees = input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        agrees = False
    if not agrees:
        say("Nothing was deleted.")
    return agrees


def _describe(spare: list[Spare]) -> str:
    size = _size(freed_bytes(one.path for one in spare))
    return f"{count(len(spare), 'checkpoint')} ({size})" if spare else ""


def _size(amount: int) -> str:
    unit, factor = next((one for one in _UNITS if amount >= one[1]), ("bytes", 1))
    return f"{amount / factor:.{1 if amount < 10 * factor > 10 else 0}f} {unit}"
