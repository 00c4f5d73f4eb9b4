"""Refuses what works in a script only while its jobs share one process."""

import contextlib
import dis
import gc
import io
import tempfile
from typing import Any

import psutil

from hetero.errors import UsageError
from hetero.text import some_of
from hetero.worker.script.emptied_files import EMPTIED
from hetero.worker.script.program import Entry


def check_script(entry: Entry, where: str, is_new: bool = True) -> list[str]:
    """Refuses a new sweep, and gives warnings for one that has begun. `where` has the results."""
    files = _held_for_writing() if entry.command else []
    found = [EMPTIED.format(some_of(files))] if files else []
    for callback in entry.callbacks:
        found += (
            f"The Hydra callback {type(callback).__name__} collects `{name}` in a job hook for "
            "on_multirun_end. Job hooks fire in each trial's own process, on a copy, so it would "
            f"find nothing there. Read the results {where}."
            for name in _collected(callback)
        )
    if found and is_new:
        raise UsageError(found[0])
    return found


def _held_for_writing() -> list[str]:
    """The files that Python has opened by name with mode `w`, whatever object holds them."""
    paths = {
        file.fd: file.path
        for file in psutil.Process().open_files()
        if getattr(file, "mode", "w") in ("w", "r+")
        and file.fd > 2
        and not file.path.endswith(".lock")
    }
    if not paths:
        return []  # as is usual, and spares the search
    objects = gc.get_objects()
    wrapper = vars(tempfile)["_TemporaryFileWrapper"]
    temporary = {each.name for each in objects if type(each) is wrapper}
    # Of the mode `w+`, only a text file keeps the `w`.
    files = (each for each in objects if type(each) in (io.FileIO, io.TextIOWrapper))
    found = set()
    for file in files:
        with contextlib.suppress(ValueError, AttributeError, KeyError):  # closed, or on no disk
            if "w" in file.mode and not isinstance(file.name, int) and file.name not in temporary:
                found.add(paths[file.fileno()])
    return sorted(found)


def _collected(callback: object) -> list[str]:
    """The fields that its job hooks set or fill, and that its `on_multirun_end` reads."""
    fields = {**vars(type(callback)), **getattr(callback, "__dict__", {})}
    empty = {name for name, value in fields.items() if _is_empty_container(value)}
    changed = set[str]()
    for hook in ("on_job_start", "on_job_end"):
        changed |= _attributes(callback, hook, "STORE_ATTR")
        changed |= _attributes(callback, hook, "LOAD_ATTR") & empty
    return sorted(changed & _attributes(callback, "on_multirun_end", "LOAD_ATTR") & set(fields))


def _is_empty_container(value: Any) -> bool:
    return isinstance(value, list | dict | set) and not value


def _attributes(callback: object, hook: str, operation: str) -> set[str]:
    """The attributes to which the hook's own code does that."""
    code = getattr(getattr(callback, hook, None), "__code__", None)
    instructions = dis.get_instructions(code) if code else ()
    return {each.argval for each in instructions if each.opname == operation}
