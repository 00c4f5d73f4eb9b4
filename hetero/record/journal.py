"""The journal: one JSON object a line, only ever appended to."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hetero.errors import Refusal
from hetero.record.events import Cloned, Ended, Event, Finished, Launched, from_fields, to_fields

JOURNAL = "journal.jsonl"
# Held by the driver that writes it.
LOCK = ".lock"

# Reports come too often to wait for the disk each time; these events are never to be lost.
_DURABLE = (Launched, Ended, Cloned, Finished)
_SYNC_SECONDS = 1.0


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / JOURNAL, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._size = _whole_lines(self._file)
        os.ftruncate(self._file, self._size)
        self._synced = 0.0

    def write(self, event: Event) -> None:
        line = json.dumps(_encode(to_fields(event)), allow_nan=False).encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError:
            os.ftruncate(self._file, self._size)
            raise
        self._size += len(line)
        if isinstance(event, _DURABLE) or time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._file)
            self._synced = time.monotonic()

    def close(self) -> None:
        os.close(self._file)


def read_events(folder: Path) -> Iterator[Event]:
    """The events in order. A torn last line is what a crash leaves, and is passed over."""
    path = folder / JOURNAL
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                event = parse_line(line)
            except (ValueError, KeyError, TypeError):
                raise damaged(folder, number, "it is not a JSON event") from None
            yield event


def parse_line(line: bytes) -> Event:
    return from_fields(json.loads(line, object_hook=_decode))


def replay(folder: Path, apply: Callable[[Event], None]) -> None:
    """An event that `apply` can't make sense of is damage too."""
    for line, event in enumerate(read_events(folder), 1):
        try:
            apply(event)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            what = f"its '{event.kind}' event doesn't fit the lines before it ({error!r})"
            raise damaged(folder, line, what) from None


def damaged(folder: Path, line: int, what: str) -> Refusal:
    return Refusal(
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
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return value


def _decode(found: dict[str, Any]) -> Any:
    return float(found["$float"]) if found.keys() == {"$float"} else found
