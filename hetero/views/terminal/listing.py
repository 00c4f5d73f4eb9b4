"""`hetero status` on a folder of sweeps: a line for each, with the latest last."""

import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hetero.errors import UsageError
from hetero.record.events import Event
from hetero.record.journal import Tail
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.ranking import by_search
from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.text import count
from hetero.views.liveness import driver_is_running
from hetero.views.terminal.frame import duration
from hetero.views.wording.digits import Digits
from hetero.views.wording.phrases import describe_winner, printable

_HEADER = ("sweep", "state", "trials", "last event", "best")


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
