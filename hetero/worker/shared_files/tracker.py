"""Follows one rank's accesses, and finds the read of a file that another trial has overwritten."""

import contextlib
import math
import os
import re
import socket
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hetero.worker.shared_files import probes
from hetero.worker.shared_files.accesses import Access, Action
from hetero.worker.shared_files.write_log import (
    CHANGES,
    Entry,
    FileHistory,
    Kind,
    WriteLog,
    unwritten_before,
)

# What holds no result of a trial: the system's files, locks, and caches that are made to be shared.
_COMMON = re.compile(
    r"^/(proc|sys)/|^/dev/(?!shm/)|^/dev/shm/(torch_|sem\.|nccl|cuda|__KMP)"
    r"|[./](lock|pid)$"
    r"|/(__pycache__|\.triton|\.nv|torchinductor_[^/]*)/"
    r"|/\.cache/(huggingface|torch|torch_extensions|matplotlib)/"
    r"|/mlruns/\d+/meta\.yaml$"
)
# A write is an update if it follows a read of the same version within this time.
_UPDATE_SECONDS = 2
# An entry is made before its call goes on. The call gets this long to take place, or, for a write
# that still doesn't show, the longer time.
_CALL_SECONDS = 0.02
_SLOW_CALL_SECONDS = 1
_MANY_FILES = 1000
_OVERWRITES = (Kind.WROTE, Kind.REMOVED)


@dataclass(frozen=True)
class WatchSpec:
    """The attempt whose rank is watched."""

    write_log: Path
    trial: int
    attempt: str
    folder: Path
    # It goes on from a checkpoint, so what its trial wrote in earlier attempts is still its own.
    is_restored: bool = False
    clock_offset: float = 0.0

    def is_private(self, path: str) -> bool:
        """Whether the path is one that only this trial uses."""
        return path.startswith(self._own_prefixes) and "/../" not in path

    @cached_property
    def _own_prefixes(self) -> tuple[str, ...]:
        """Trials can share a job folder."""
        if self.folder.name == str(self.trial):
            return (f"{self.folder}/",)
        places = (".", "..", "checkpoints/", "checkpoints/.")
        return tuple(f"{self.folder}/{place}trial{self.trial}-" for place in places)


@dataclass(eq=False)
class Overwritten(Exception):
    """The trial was about to read a file that it had written, and that is no longer its own."""

    path: str
    trial: int
    # The other trial.
    by: int
    # No trial has written it twice. So each may just have found it missing, at the same time.
    may_be_a_cache: bool
    # The trial had written it before its latest restart.
    before_restart: bool


class Tracker:
    """Logs what a rank writes, and checks against the log what it reads."""

    def __init__(self, spec: WatchSpec) -> None:
        self._spec = spec
        self._log = WriteLog(spec.write_log)
        self._unwritten_before = unwritten_before(spec.write_log)
        self._host = socket.gethostname()
        # For each file that a trial has written and this rank has read: which version, and when.
        self._reads: dict[str, tuple[Entry, float]] = {}
        self._read_back: set[str] = set()
        self._checked: dict[str, float] = {}

    def before(self, access: Access) -> None:
        """Takes an access that has yet to happen. Raises `Overwritten` if it must not."""
        if self._is_passed_over(access.path) and not access.source:
            return
        # A file that has gone meanwhile, or a full disk, must not end the supervisor.
        with contextlib.suppress(OSError):
            self._follow(access)

    def check_reads(self) -> None:
        """At the rank's end: raises `Overwritten` for a file that changed while it was read."""
        for path in self._read_back:
            with contextlib.suppress(OSError), self._history(path) as history:
                if any(e.kind == Kind.WAS_READING and self._is_own(e) for e in history.entries):
                    self._check(path, history, pid=0)

    def _follow(self, access: Access) -> None:
        action = access.action
        if action == Action.READ:
            if self._must_check(access.path):
                for path in _names_on_the_way(access.path):
                    self._read(path, access.pid)
        elif action == Action.WRITE:
            self._write(os.path.realpath(access.path), access.pid, in_place=True)
        elif action == Action.REMOVE:
            self._write(_name_of(access.path), access.pid, removes=True)
        elif action != Action.RENAME and os.path.lexists(access.path):
            return  # the call will fail
        elif access.source is None:
            self._write(_name_of(access.path), access.pid)
        else:
            source = _name_of(access.source)
            target = _name_of(access.path)
            if not (self._is_passed_over(source) and self._is_passed_over(target)):
                for path in probes.files_at(source):
                    self._hand_on(path, target + path.removeprefix(source), access)

    def _must_check(self, path: str) -> bool:
        """Not for a file from before the sweep, or one of many that is read again, unchanged."""
        changed_at = probes.changed_at(path)
        if changed_at < self._unwritten_before:
            return False
        if len(self._reads) < _MANY_FILES or changed_at == math.inf:
            return True
        is_new = self._checked.get(path) != changed_at
        self._checked[path] = changed_at
        return is_new

    def _read(self, path: str, pid: int) -> None:
        with self._history(path) as history:
            version = self._latest_change(path, history)
            if version is None:
                return
            if self._claim(history):
                self._check(path, history, pid)
                last = history.entries[-1]
                if last.kind != Kind.READ or last.pid != pid:
                    history.append(self._entry(Kind.READ, pid))
                self._read_back.add(path)
            self._reads[path] = (version, time.monotonic())

    def _write(self, path: str, pid: int, in_place: bool = False, removes: bool = False) -> None:
        if self._is_passed_over(path):
            return
        with self._history(path, create=not removes) as history:
            if removes and not history.entries:
                return
            others = self._wait_for_others(path, history)
            version = self._latest_change(path, history)
            read, read_at = self._reads.get(path, (None, 0.0))
            if removes:
                kind = Kind.REMOVED
            elif read and read == version and time.monotonic() < read_at + _UPDATE_SECONDS:
                kind = Kind.UPDATED
            else:
                kind = Kind.WROTE
            entry = replace(self._entry(kind, pid), old_stamp=probes.stamp(path))
            if kind != Kind.UPDATED and version and version.trial != entry.trial:
                entry = replace(entry, old_checksum=probes.checksum(path))
            history.append(entry)
            if in_place and kind == Kind.WROTE:
                self._log_disturbed(path, history, others)

    def _hand_on(self, source: str, target: str, access: Access) -> None:
        """A renamed or linked file is this trial's under its new name, as far as it was before."""
        with self._history(source) as history:
            overwrite = self._overwrite(source, history)
        self._write(target, access.pid)
        if overwrite:
            with self._history(target, create=True) as history:
                history.append(overwrite)
        if access.action == Action.RENAME:
            self._write(source, access.pid, removes=True)

    def _log_disturbed(self, path: str, history: FileHistory, others: list[Entry]) -> None:
        """Logs the trials that have the file open while it is written in place."""
        for other in {entry.pid: entry for entry in others if entry.host == self._host}.values():
            if other.kind == Kind.READ and probes.has_open(other.pid, path, or_mapped=True):
                history.append(replace(other, kind=Kind.WAS_READING))
            elif other.kind == Kind.WROTE and probes.has_open(other.pid, path):
                history.append(replace(other, kind=Kind.WAS_WRITING))

    def _check(self, path: str, history: FileHistory, pid: int) -> None:
        claim = self._claim(history)
        overwrite = self._overwrite(path, history)
        if claim and overwrite:
            history.append(self._entry(Kind.GAVE_UP, pid))
            writes = Counter(entry.trial for entry in history.entries if entry.kind == Kind.WROTE)
            may_be_a_cache = max(writes.values(), default=0) <= 1
            before_restart = claim.attempt != self._spec.attempt
            raise Overwritten(path, claim.trial, overwrite.trial, may_be_a_cache, before_restart)

    def _overwrite(self, path: str, history: FileHistory) -> Entry | None:
        """The entry by which another trial has changed the bytes that this trial wrote, if any."""
        if not self._claim(history):
            return None
        since: list[Entry] = []
        for entry in self._on_this_disk(path, history):
            if entry.kind in CHANGES and self._is_own(entry):
                since = []
            else:
                since.append(entry)
        foreign = [entry for entry in since if entry.trial != self._spec.trial]
        first = next((entry for entry in foreign if entry.kind in _OVERWRITES), None)
        mixed = next((entry for entry in since if entry.kind == Kind.WAS_WRITING), None)
        if mixed:
            return first or mixed
        checked, _ = self._reads.get(path, (None, 0.0))
        if first is None or checked == self._latest_change(path, history):
            return None
        self._wait_for_others(path, history)
        is_the_same = first.old_checksum and first.old_checksum == probes.checksum(path)
        return None if is_the_same else first

    def _wait_for_others(self, path: str, history: FileHistory) -> list[Entry]:
        """Other trials' entries, once the last has taken place. So the log has the disk's order."""
        others = [e for e in self._on_this_disk(path, history) if e.trial != self._spec.trial]
        if others:
            last = others[-1]
            began = time.monotonic() - max(0.0, self._now() - last.time)
            time.sleep(max(0.0, began + _CALL_SECONDS - time.monotonic()))
            while last.old_stamp == probes.stamp(path):
                if time.monotonic() > began + _SLOW_CALL_SECONDS:
                    break
                time.sleep(_CALL_SECONDS)
        return others

    def _claim(self, history: FileHistory) -> Entry | None:
        """This trial's latest write of the file, unless it has since removed it or begun again."""
        for entry in reversed(history.entries):
            if self._is_own(entry) and entry.kind in (*CHANGES, Kind.GAVE_UP):
                return entry if entry.kind in (Kind.WROTE, Kind.UPDATED) else None
        return None

    def _latest_change(self, path: str, history: FileHistory) -> Entry | None:
        changes = [entry for entry in self._on_this_disk(path, history) if entry.kind in CHANGES]
        return changes[-1] if changes else None

    def _on_this_disk(self, path: str, history: FileHistory) -> list[Entry]:
        """Another machine's /tmp/best.pt is another file."""
        here = [entry for entry in history.entries if entry.host == self._host]
        if len(here) == len(history.entries) or probes.is_shared(path, self._log.folder):
            return history.entries
        return here

    def _is_own(self, entry: Entry) -> bool:
        spec = self._spec
        return entry.trial == spec.trial and (spec.is_restored or entry.attempt == spec.attempt)

    def _is_passed_over(self, path: str) -> bool:
        return self._spec.is_private(path) or bool(_COMMON.search(path))

    def _history(
        self, path: str, create: bool = False
    ) -> contextlib.AbstractContextManager[FileHistory]:
        return self._log.history(path, self._spec.trial, create)

    def _entry(self, kind: Kind, pid: int) -> Entry:
        return Entry(kind, self._spec.trial, self._spec.attempt, self._host, pid, self._now())

    def _now(self) -> float:
        return time.monotonic() + self._spec.clock_offset


def _names_on_the_way(path: str) -> set[str]:
    """The file's real path, and the links that lead to it, such as one to the best folder."""
    real = os.path.realpath(path)
    if real == path:
        return {real}
    steps = map(str, (path, *Path(path).parents))
    return {real, *(_name_of(step) for step in steps if os.path.islink(step))}


def _name_of(path: str) -> str:
    """The path with its folder resolved. If the file itself is a link, that stays."""
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.join(os.path.realpath(folder), name)
