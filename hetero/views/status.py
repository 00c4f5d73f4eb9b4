"""`hetero status`: a sweep's progress from its record, which is only ever read."""

import fcntl
import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hetero.errors import Refusal
from hetero.record.events import Event
from hetero.record.journal import JOURNAL, LOCK, damaged, parse_line
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.state import SweepState
from hetero.views.activity import Activity
from hetero.views.console import say, summary
from hetero.views.frame import Canvas, Line, closing_frame, duration, live_frame, plain
from hetero.views.progress import in_terminal, showing

_POLL_SECONDS = 0.25


def show_status(folder: Path, watch: bool = False) -> None:
    """With `watch`, follows a running sweep until its driver is gone, or until Ctrl-C."""
    folder = Path(os.path.abspath(folder))
    try:
        # In this order, a driver that ends in between has left its last event to be read.
        running = driver_is_running(folder)
        if not running or (folder / MANIFEST).exists():
            _check_is_sweep(folder)
        reader = _Follower(folder)
        reader.catch_up()
        if watch and running is not False:
            with suppress(KeyboardInterrupt):
                _watch(reader)
        elif running is False:
            _show_ended(reader)
        else:
            _show_running(reader, certain=bool(running))
    except OSError as error:
        raise Refusal(f"{error.filename or folder} can't be read: {error.strerror}.") from None


def driver_is_running(folder: Path) -> bool | None:
    """Whether a driver holds the folder's lock. None where the file system can't tell.

    flock can be tested only by asking for it. A driver's lock refuses that and stays as it is.
    With no driver, the shared lock that this gets is given up with the next system call.
    """
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None
    return False


class _Follower:
    """Takes up the journal where it left off, at the end of the last whole line."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.state = folder, SweepState()
        self.activity = Activity(self.state)
        self._offset = self._line = 0

    @property
    def in_launch(self) -> bool:
        return self.state.has_launched and not self.state.outcome

    def catch_up(self, show: Callable[[Event], None] | None = None) -> None:
        for line in self._new_lines():
            try:
                event = parse_line(line)
                self.state.apply(event)
                self.activity.apply(event)
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                what = f"it is no event that fits the lines before it ({error!r})"
                raise damaged(self.folder, self._line, what) from None
            if show:
                show(event)

    def _new_lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), (self.folder / JOURNAL).open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset, self._line = self._offset + len(line), self._line + 1
                yield line


def _watch(reader: _Follower) -> None:
    running = driver_is_running(reader.folder)
    if running is None and reader.state.outcome:
        _show_ended(reader)
        return
    if reader.in_launch and in_terminal():
        say(_headline(reader, certain=bool(running)))
    else:
        _show_running(reader, certain=bool(running))
    so_far = reader.activity if reader.in_launch else None
    with showing(reader.folder, reader.state, so_far) as show:
        reader.catch_up(show)
        while running or (running is None and not reader.state.outcome):
            time.sleep(_POLL_SECONDS)
            running = driver_is_running(reader.folder)
            reader.catch_up(show)
    if not reader.state.outcome:
        _show_ended(reader)


def _show_running(reader: _Follower, certain: bool) -> None:
    if reader.state.outcome:
        _show_ended(reader)
        if certain:
            say("A driver holds the folder now: it is closing, or about to resume the sweep.")
    elif reader.state.has_launched:
        say(_headline(reader, certain))
        _draw(lambda canvas: live_frame(reader.activity, time.time(), canvas))
    else:
        say(f"The sweep in {reader.folder} is starting.")


def _headline(reader: _Follower, certain: bool) -> str:
    how = "is running" if certain else "is unfinished; its lock can't be tested from here"
    return f"The sweep in {reader.folder} {how}. {_last_event(reader)}"


def _show_ended(reader: _Follower) -> None:
    folder, state = reader.folder, reader.state
    if state.outcome:
        how = "is finished" if state.outcome == "done" else "has stopped early"
        say(f"The sweep in {folder} {how}. {_last_event(reader)}")
        _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=False))
        say("\n".join(summary(state, folder)))
        return
    if state.has_launched:
        say(f"The sweep in {folder} is not running: its driver died. {_last_event(reader)}")
        _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=True))
    elif (folder / MANIFEST).exists():
        say(f"The sweep in {folder} is not running: its driver died before the first trial.")
    else:
        raise Refusal(f"The driver in {folder} has ended without launching a sweep.")
    say(f"To carry on:\n  hetero resume {shlex.quote(str(folder))}")


def _last_event(reader: _Follower) -> str:
    return f"Its last event was {duration(time.time() - reader.activity.latest)} ago."


def _draw(frame: Callable[[Canvas], list[Line]]) -> None:
    if in_terminal():
        from hetero.views.terminal import Screen

        screen = Screen()
        screen.draw(frame(screen.canvas()))
    else:
        say("\n".join(map(plain, frame(Canvas()))))


def _check_is_sweep(folder: Path) -> None:
    if not folder.exists():
        raise Refusal(f"{folder} doesn't exist. Give a sweep's folder: its hydra.sweep.dir.")
    try:
        read_manifest(folder)
    except Refusal as refusal:
        # A job's folder, or the folder of all sweeps or of one day's, is an easy slip.
        near = [
            folder.parent / JOURNAL,
            *folder.glob(f"*/{JOURNAL}"),
            *folder.glob(f"*/*/{JOURNAL}"),
        ]
        found = [path for path in near if os.path.exists(path)]
        if not found or (folder / MANIFEST).exists():
            raise
        raise Refusal(
            f"{refusal} Did you mean {max(found, key=os.path.getmtime).parent}?"
        ) from None
