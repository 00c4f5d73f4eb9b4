"""`--json` of `hetero best` and `hetero status`. Its fields are public."""

import json
import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.manifest import MANIFEST, read_manifest
from hetero.record.ranking import by_search, has_started
from hetero.record.reader import Liveness, driver_is_running
from hetero.record.scores import Scores
from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.views.finding import check_is_sweep, read_sweep, reading, sweeps_beneath
from hetero.views.runs.winners import best_of, plain_keys
from hetero.views.terminal.activity import ActivityReader
from hetero.views.warnings import result_warnings


def print_best(folder: Path) -> None:
    folder = Path(os.path.abspath(folder))
    _print(_best(read_sweep(folder).state, folder))


def print_status(path: Path) -> None:
    """An object for a sweep, and a list of them for a folder of sweeps."""
    path = Path(os.path.abspath(path))
    sweeps = sweeps_beneath(path)
    if sweeps:
        _print(list(map(_listed, sweeps)))
        return
    if not _is_starting(path):
        check_is_sweep(path)
    with reading(path):
        _print(_status(path))


def _is_starting(folder: Path) -> bool:
    return bool(driver_is_running(folder)) and not (folder / MANIFEST).exists()


def _listed(folder: Path) -> dict[str, Any]:
    try:
        if not _is_starting(folder):
            read_manifest(folder)
        return _status(folder)
    except (UsageError, OSError) as error:
        return {"folder": folder, "state": "unreadable", "error": str(error)}


def _status(folder: Path) -> dict[str, Any]:
    reader = ActivityReader(folder)
    liveness = reader.catch_up()
    state = reader.state
    activity = reader.activity
    is_running = liveness.has_trials_running
    trials = state.trials.values()
    statuses = Counter(
        str(state.status_of(trial))
        for trial in trials
        if is_running or trial.status or has_started(trial)
    )
    at_launch = [text for launch in state.all_launches for text in launch.warnings]
    return {
        "folder": folder,
        "state": str(liveness),
        "finished": liveness == Liveness.FINISHED,
        "outcome": state.outcome,
        "total": activity.total,
        "ended": activity.ended,
        "trials": statuses,
        "launches": state.launches,
        "seconds": round(state.seconds_until(state.now() if is_running else state.latest), 3),
        "seconds_left": activity.remaining(state.now()).seconds_left if is_running else None,
        "last_event": state.latest + state.wall_ahead if state.has_launched else None,
        "running": [
            {
                "trial": run.trial.number,
                "group": run.group,
                "workers": run.workers,
                "step": run.trial.steps,
                "metrics": run.trial.metrics,
            }
            for run in (activity.running.values() if is_running else ())
        ],
        "other_sweeps": [
            {"machine": event.machine, **sweep}
            for event in (activity.shared.values() if is_running else ())
            for sweep in event.sweeps
        ],
        "best": _best(state, folder),
        "errors": [{"trial": t.number, "error": t.error} for t in trials if t.status in FAILURES],
        "warnings": list(dict.fromkeys([*result_warnings(state), *at_launch, *state.warnings])),
        "refusal": state.refusal,
    }


def _best(state: SweepState, folder: Path) -> list[dict[str, Any]]:
    scores = Scores(state)
    found = []
    for search, ranking in zip(state.searches, by_search(state), strict=True):
        for best in best_of(state, folder, ranking):
            runs = ranking.runs_of(state.trials[best.trial])
            means = {name: scores.sample(runs, name).mean for name in scores.names}
            metrics = {name: mean for name, mean in means.items() if mean is not None}
            found.append({"for": plain_keys(search["for"]), **vars(best), "metrics": metrics})
    return found


def _print(found: Any) -> None:
    print(json.dumps(_strict(found), indent=2, default=os.fspath))


def _strict(value: Any) -> Any:
    """JSON has no NaN and no infinities, so those become text."""
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
