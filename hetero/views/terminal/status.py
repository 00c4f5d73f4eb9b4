"""`hetero status`: a sweep's progress, or a line for each sweep in a folder. It only reads."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.ranking import by_search
from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.text import count, printable, say
from hetero.views.finding import check_is_sweep, reading, sweeps_beneath
from hetero.views.terminal.activity import ActivityReader
from hetero.views.terminal.frame import Canvas, Line, closing_frame, duration, live_frame, plain
from hetero.views.terminal.progress import in_terminal, showing
from hetero.views.terminal.summary import error_lines, search_lines, summary
from hetero.views.wording.notation import Digits
from hetero.views.wording.phrases import (
    describe_launches,
    describe_wait,
    describe_winner,
    how_to_resume,
)

_POLL_SECONDS = 0.25
_HEADER = ("sweep", "state", "trials", "last event", "best")


def show_status(folder: Path, watch: bool = False) -> None:
    """Prints it. With `watch`, follows a running sweep until its driver is gone, or Ctrl-C."""
    folder = Path(os.path.abspath(folder))
    with reading(folder):
        has_driver = driver_is_running(folder)
        sweeps = sweeps_beneath(folder)
        if sweeps:
            _show_listing(folder, sweeps, watch)
            return
        if not has_driver or (folder / MANIFEST).exists():
            check_is_sweep(folder)
        reader = ActivityReader(folder)
        reader.catch_up()
        if watch and reader.expects_more:
            with suppress(KeyboardInterrupt):
                _watch(reader)
        else:
            _show(reader)


def _show_listing(root: Path, sweeps: list[Path], watch: bool) -> None:
    if watch:
        raise UsageError(
            f"--watch follows one sweep, but {root} is a folder of sweeps. Give one, such as "
            f"{sweeps[-1]}, or watch them all with `hetero ui`."
        )
    say("\n".join(_listing(root, sweeps)))


def _watch(reader: ActivityReader) -> None:
    is_running = reader.liveness.has_trials_running
    if is_running and in_terminal():
        say(_headline(reader))
    else:
        _show(reader)
    with showing(reader.folder, reader.state, reader.activity if is_running else None) as show:
        reader.catch_up(show)
        while reader.expects_more:
            time.sleep(_POLL_SECONDS)
            reader.catch_up(show)
    if reader.liveness == Liveness.DIED:
        _show_died(reader)


def _show(reader: ActivityReader) -> None:
    if reader.liveness == Liveness.STARTING:
        say(f"The sweep in {reader.folder} is starting.")
    elif reader.liveness.has_trials_running:
        _show_running(reader)
    elif reader.liveness == Liveness.DIED:
        _show_died(reader)
    else:
        _show_ended(reader)


def _show_running(reader: ActivityReader) -> None:
    say(_headline(reader))
    _draw(lambda canvas: live_frame(reader.activity, reader.state.now(), canvas))
    waits = [describe_wait(*wait) for wait in reader.activity.waits.items()]
    searches = search_lines(reader.state, reader.folder, reader.activity.rankings())
    _say_all([*waits, *searches, *describe_launches(reader.state)])


def _headline(reader: ActivityReader) -> str:
    how = reader.liveness if reader.has_driver else "unfinished; its lock can't be tested from here"
    return f"The sweep in {reader.folder} is {how}. {_last_event(reader)}"


def _show_ended(reader: ActivityReader) -> None:
    how = "is finished" if reader.liveness == Liveness.FINISHED else "has stopped early"
    say(f"The sweep in {reader.folder} {how}. {_last_event(reader)}")
    _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=False))
    say("\n".join(summary(reader.state, reader.folder)))
    if reader.state.refusal:
        say(f"It refused to go on: {reader.state.refusal}")


def _show_died(reader: ActivityReader) -> None:
    folder = reader.folder
    state = reader.state
    if state.has_launched:
        say(f"The sweep in {folder} is not running: its driver died. {_last_event(reader)}")
        _draw(lambda canvas: closing_frame(reader.activity, canvas, with_results=True))
        searches = search_lines(state, folder, reader.activity.rankings())
        _say_all([*searches, *error_lines(state, folder), *describe_launches(state)])
    elif (folder / MANIFEST).exists():
        say(f"The sweep in {folder} is not running: its driver died before the first trial.")
    else:
        raise UsageError(f"The driver in {folder} has ended without launching a sweep.")
    say(f"To carry on:\n  {how_to_resume(folder, state)}")


def _say_all(lines: list[str]) -> None:
    if lines:
        say("\n".join(lines))


def _last_event(reader: ActivityReader) -> str:
    return f"Its last event was {duration(reader.state.now() - reader.activity.latest)} ago."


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


def _listing(root: Path, sweeps: Sequence[Path]) -> list[str]:
    """A line for each sweep, with the latest last. One that can't be read says why."""
    digits = Digits()
    found = sorted(_row(folder, str(folder.relative_to(root)), digits) for folder in sweeps)
    rows = [_HEADER, *(tuple(map(printable, row.cells)) for row in found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f"{count(len(sweeps), 'sweep')} in {root}:", *lines]


def _row(folder: Path, name: str, digits: Digits) -> _Row:
    reader = SweepReader(folder)
    try:
        if not driver_is_running(folder) or (folder / MANIFEST).exists():
            read_manifest(folder)
        reader.catch_up()
        last = reader.last_event
        changed = last.time + reader.state.wall_ahead if last else folder.stat().st_mtime
    except (UsageError, OSError) as error:
        return _Row(0, (name, "unreadable", "", "", str(error)))
    state = reader.state
    ago = f"{duration(time.time() - changed)} ago" if state.has_launched else ""
    cells = (name, _describe_liveness(reader), _trials(state), ago, describe_best(state, digits))
    return _Row(changed, cells)


def _describe_liveness(reader: SweepReader) -> str:
    liveness = reader.liveness
    if liveness == Liveness.DIED:
        return "driver died"
    if liveness == Liveness.RUNNING and reader.has_driver is None:
        return "unfinished"
    return str(liveness)


def _trials(state: SweepState) -> str:
    statuses = [trial.status for trial in state.trials.values() if trial.status]
    total = max(state.launch.n_trials or 0, len(state.trials))
    failed = sum(status in FAILURES for status in statuses)
    if not total:
        return ""
    ended = f"{len(statuses)}/{total}"
    return f"{ended}, {failed} failed" if failed else ended


def describe_best(state: SweepState, digits: Digits) -> str:
    """The sweep's winner in a few words, for a list of sweeps."""
    rankings = by_search(state)
    if state.launch.searches:
        won = sum(bool(ranking.finished and ranking.winners) for ranking in rankings)
        return f"{won} of {count(len(rankings), 'search', 'searches')} with a winner"
    winners = rankings[0].winners
    if not winners:
        return ""
    so_far = "" if rankings[0].finished else " so far"
    if len(state.objective.directions) > 1:
        return f"a Pareto front of {count(len(winners), 'trial')}{so_far}"
    return describe_winner(rankings[0], winners[0], state, digits=digits) + so_far
