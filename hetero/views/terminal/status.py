"""`hetero status`: a sweep's progress from its record, which is only ever read."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.events import Event
from hetero.record.journal import Tail
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.ranking import by_search
from hetero.record.reader import driver_is_running
from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.text import count
from hetero.views.finding import check_is_sweep, find_sweeps
from hetero.views.terminal.activity import Activity
from hetero.views.terminal.console import say
from hetero.views.terminal.failures import error_lines
from hetero.views.terminal.frame import Canvas, Line, closing_frame, duration, live_frame, plain
from hetero.views.terminal.progress import in_terminal, showing
from hetero.views.terminal.summary import summary
from hetero.views.wording.digits import Digits
from hetero.views.wording.phrases import (
    describe_launches,
    describe_wait,
    describe_winner,
    how_to_resume,
    printable,
)

_POLL_SECONDS = 0.25
_HEADER = ("sweep", "state", "trials", "last event", "best")


def show_status(folder: Path, watch: bool = False) -> None:
    """With `watch`, follows a running sweep until its driver is gone, or until Ctrl-C."""
    folder = Path(os.path.abspath(folder))
    try:
        # In this order, a driver that ends in between has left its last event to be read.
        running = driver_is_running(folder)
        if not running and (sweeps := _sweeps_beneath(folder)):
            _show_listing(folder, sweeps, watch)
            return
        if not running or (folder / MANIFEST).exists():
            check_is_sweep(folder)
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
        raise UsageError(f"{error.filename or folder} can't be read: {error.strerror}.") from None


class _Follower:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = SweepState()
        self.activity = Activity(self.state)
        self._tail = Tail(folder)

    @property
    def in_launch(self) -> bool:
        return self.state.has_launched and not self.state.outcome

    def catch_up(self, show: Callable[[Event], None] | None = None) -> None:
        self._tail.feed(self._apply, show)

    def _apply(self, event: Event) -> None:
        self.state.apply(event)
        self.activity.apply(event)


def _sweeps_beneath(folder: Path) -> list[Path]:
    return [sweep for sweep in find_sweeps(folder) if sweep != folder] if folder.is_dir() else []


def _show_listing(root: Path, sweeps: list[Path], watch: bool) -> None:
    if watch:
        raise UsageError(
            f"--watch follows one sweep, but {root} is a folder of sweeps. Give one, such as "
            f"{sweeps[-1]}, or watch them all with `hetero ui`."
        )
    say("\n".join(listing(root, sweeps)))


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
        waits = [describe_wait(*wait) for wait in reader.activity.waits.items()]
        _say_all([*waits, *describe_launches(reader.state)])
    else:
        say(f"The sweep in {reader.folder} is starting.")


def _headline(reader: _Follower, certain: bool) -> str:
    how = "is running" if certain else "is unfinished; its lock can't be tested from here"
    return f"The sweep in {reader.folder} {how}. {_last_event(reader)}"


def _show_ended(reader: _Follower) -> None:
    folder = reader.folder
    state = reader.state
    if state.outcome:
        how = "is finished" if state.outcome == "done" else "has stopped early"
        say(f"The sweep in {folder} {how}. {_last_event(reader)}")
        _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=False))
        say("\n".join(summary(state, folder)))
        return
    if state.has_launched:
        say(f"The sweep in {folder} is not running: its driver died. {_last_event(reader)}")
        _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=True))
        _say_all([*error_lines(state, folder), *describe_launches(state)])
    elif (folder / MANIFEST).exists():
        say(f"The sweep in {folder} is not running: its driver died before the first trial.")
    else:
        raise UsageError(f"The driver in {folder} has ended without launching a sweep.")
    say(f"To carry on:\n  {how_to_resume(folder, state)}")


def _say_all(lines: list[str]) -> None:
    if lines:
        say("\n".join(lines))


def _last_event(reader: _Follower) -> str:
    return f"Its last event was {duration(time.time() - reader.activity.latest)} ago."


def _draw(frame: Callable[[Canvas], list[Line]]) -> None:
    if in_terminal():
        from hetero.views.terminal.drawing import Screen

        screen = Screen()
        screen.draw(frame(screen.canvas()))
    else:
        say("\n".join(map(plain, frame(Canvas()))))


class _Row(NamedTuple):
    # The time of its last event. A copy of the folder has other file times.
    changed: float
    cells: tuple[str, ...]


def listing(root: Path, sweeps: Sequence[Path]) -> list[str]:
    """A sweep that can't be read gets a line that says why."""
    digits = Digits()
    found = sorted(_row(folder, str(folder.relative_to(root)), digits) for folder in sweeps)
    rows = [_HEADER, *(tuple(map(printable, row.cells)) for row in found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f"{count(len(sweeps), 'sweep')} in {root}:", *lines]


def _row(folder: Path, name: str, digits: Digits) -> _Row:
    try:
        running = driver_is_running(folder)
        if not running or (folder / MANIFEST).exists():
            read_manifest(folder)
        state, latest = SweepState(), deque[Event](maxlen=1)
        Tail(folder).feed(state.apply, latest.append)
        changed = latest[0].time if latest else folder.stat().st_mtime
    except (UsageError, OSError) as error:
        return _Row(0, (name, "unreadable", "", "", str(error)))
    ago = f"{duration(time.time() - changed)} ago" * state.has_launched
    return _Row(
        changed, (name, _state(state, running), _trials(state), ago, describe_best(state, digits))
    )


def _state(state: SweepState, running: bool | None) -> str:
    if state.outcome == "done":
        return "finished"
    if state.outcome:
        return "starting or closing" if running else "stopped"
    if running is False:
        return "driver died"
    if not state.has_launched:
        return "starting"
    return "running" if running else "unfinished"


def _trials(state: SweepState) -> str:
    statuses = [trial.status for trial in state.trials.values() if trial.status]
    total = max(state.launch.n_trials or 0, len(state.trials))
    failed = sum(status in FAILURES for status in statuses)
    return f"{len(statuses)}/{total}" * bool(total) + f", {failed} failed" * bool(failed)


def describe_best(state: SweepState, digits: Digits) -> str:
    rankings = by_search(state)
    if state.launch.searches:
        won = sum(bool(ranking.winners) for ranking in rankings)
        return f"{won} of {count(len(rankings), 'search', 'searches')} with a winner"
    winners = rankings[0].winners
    if not winners:
        return ""
    so_far = " so far" * (state.outcome != "done")
    if len(state.objective.directions) > 1:
        return f"a Pareto front of {count(len(winners), 'trial')}{so_far}"
    return describe_winner(rankings[0], winners[0], state, digits=digits) + so_far
