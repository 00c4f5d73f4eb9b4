"""The journal: one JSON object a line, only ever appended to."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from hetero.errors import UsageError
from hetero.record.events import (
    Cloned,
    Ended,
    Event,
    Finished,
    Launched,
    Steered,
    from_fields,
    to_fields,
)
from hetero.record.files import NO_ROOM, PASSING_SECONDS

JOURNAL = "journal.jsonl"
# Held by the driver that writes it.
LOCK = ".lock"

# Reports come too often to wait for the disk each time; these events are never to be lost.
_DURABLE = (Launched, Steered, Ended, Cloned, Finished)
_SYNC_SECONDS = 1.0
# What `_encode` marks a value with. As a number, it is found far quicker than as bytes.
_MARK = ord("$")
Observer = Callable[[Event], None]


class Journal:
    """Appends events to a folder's journal. It first cuts off a last line that a crash has torn."""

    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / JOURNAL, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._size = _whole_lines(self._file)
        os.ftruncate(self._file, self._size)
        self._synced = 0.0

    def write(self, event: Event) -> None:
        line = json.dumps(_encode(to_fields(event)), allow_nan=False).encode() + b"\n"
        try:
            self._append(line)
        except OSError as error:
            self._append_once_there_is_room(line, error)
        if isinstance(event, _DURABLE) or time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._file)
            self._synced = time.monotonic()

    def make_private(self) -> None:
        os.fchmod(self._file, 0o600)

    def close(self) -> None:
        os.close(self._file)

    def _append_once_there_is_room(self, line: bytes, error: OSError) -> None:
        deadline = time.monotonic() + PASSING_SECONDS
        while error.errno in NO_ROOM and time.monotonic() < deadline:
            time.sleep(0.05)
            try:
                return self._append(line)
            except OSError as again:
                error = again
        raise error

    def _append(self, line: bytes) -> None:
        try:
            written = 0
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError:
            os.ftruncate(self._file, self._size)
            raise
        self._size += len(line)


class Tail:
    """Reads the journal's new lines, from the end of the last whole one that it has read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offset = 0
        self._last = b""
        self.lines = 0

    def events(self) -> Iterator[Event]:
        """The new events. A torn last line, from a crash or a write under way, is passed over."""
        if not (self._folder / JOURNAL).exists():
            return
        # A thread that reads in small pieces takes the GIL back so often that no other gets it.
        with (self._folder / JOURNAL).open("rb", buffering=1 << 20) as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                self._last = line
                self.lines += 1
                try:
                    event = parse_line(line)
                except (ValueError, KeyError, TypeError):
                    raise damaged(self._folder, self.lines, "it is not a JSON event") from None
                yield event

    def feed(
        self,
        apply: Observer,
        then: Observer | None = None,
        mask: Callable[[Event], Event] | None = None,
    ) -> None:
        """Gives each new event to `apply`. One that it can't make sense of is damage too."""
        for event in self.events():
            try:
                event = mask(event) if mask else event
                apply(event)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                what = f"its '{event.kind}' event doesn't fit the lines before it ({error!r})"
                raise damaged(self._folder, self.lines, what) from None
            if then:
                then(event)

    def last_event(self) -> Event | None:
        return parse_line(self._last) if self._last else None

    def is_stale(self) -> bool:
        """Whether the journal was cut short or replaced since it was read."""
        try:
            with (self._folder / JOURNAL).open("rb", buffering=0) as file:
                file.seek(self._offset - len(self._last))
                return file.read(len(self._last)) != self._last
        except FileNotFoundError:
            return bool(self.lines)


def read_events(folder: Path) -> Iterator[Event]:
    return Tail(folder).events()


def parse_line(line: bytes) -> Event:
    if _MARK not in line:
        # It is three times as quick as `json`, but refuses a byte order mark or a lone surrogate.
        try:
            return from_fields(from_json(line))
        except ValueError:
            pass
    return from_fields(_DECODER.decode(line.decode().removeprefix("\ufeff")))


def damaged(folder: Path, line: int, what: str) -> UsageError:
    return UsageError(
        f"{folder / JOURNAL} is damaged at line {line}: {what}. Nothing was changed. Restore the "
        f"file, or keep only its first {line - 1} lines to carry on from there."
    )


def _whole_lines(file: int) -> int:
    end = os.lseek(file, 0, os.SEEK_END)
    while end > 0:
        start = max(0, end - 65536)
        newline = os.pread(file, end - start, start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        end = start
    return 0


def _encode(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as {"$float": "nan"}."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, dict) and value.keys() in ({"$float"}, {"$pairs"}):
        return {"$pairs": _encode(list(value.items()))}  # a user's, which looks like such a mark
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return value


def _decode(found: dict[str, Any]) -> Any:
    if found.keys() == {"$pairs"}:
        return dict(found["$pairs"])
    return float(found["$float"]) if found.keys() == {"$float"} else found


# `json.loads` would build one for each line, which takes longer than the line does.
_DECODER = json.JSONDecoder(object_hook=_decode)
