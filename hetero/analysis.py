"""`hetero.load`: a sweep's record as pandas frames.

Every task imports this module with `hetero`, so all else is imported when `load` is called.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas

    from hetero.views.history import History

_STEP_COLUMNS = ("trial", "step", "seconds", "group", "workers")
_BEST_COLUMNS = ("trial", "value", "value_std", "runs", "params", "command", "folder")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A sweep as it stood when it was loaded."""

    # A row for each trial, with the columns of results.csv.
    results: pandas.DataFrame
    # A row for each step of each trial.
    history: pandas.DataFrame
    # The winner; a row for each trial on the Pareto front; None if there is no winner.
    best: pandas.Series | pandas.DataFrame | None

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.results)} trials: .results, .history, .best>"


def load(folder: str | os.PathLike[str]) -> Sweep:
    """Read the sweep in `folder`, finished or not, without starting Ray."""
    import pandas

    from hetero.record.results import table
    from hetero.views.history import read_history

    history = read_history(Path(folder).expanduser())
    header, *rows = table(history.state)
    results = pandas.DataFrame(rows, columns=header)
    several = len(history.state.objective.directions) > 1
    if not several:
        results["value"] = results["value"].astype(float)
    whole = [name for name in ("workers", "repeat_of") if name in header]
    winners = pandas.DataFrame(_winners(history, several), columns=_BEST_COLUMNS, dtype=object)
    return Sweep(
        results.astype(dict.fromkeys(whole, "Int64")),
        _steps(history),
        None if winners.empty else winners.infer_objects() if several else winners.iloc[0],
    )


def _steps(history: History) -> pandas.DataFrame:
    import pandas

    steps = [(trial, step) for trial in sorted(history.steps) for step in history.steps[trial]]
    places = pandas.DataFrame(
        [(n, s.number, s.seconds, s.stretch.group, len(s.stretch.workers)) for n, s in steps],
        columns=_STEP_COLUMNS,
    )
    metrics = pandas.DataFrame([step.metrics for _, step in steps])
    renamed = {}
    for name in set(_STEP_COLUMNS).intersection(metrics):
        renamed[name] = f"metric.{name}"
        while renamed[name] in metrics:
            renamed[name] = f"metric.{renamed[name]}"
    return places.join(metrics.rename(columns=renamed))


def _winners(history: History, several: bool) -> list[tuple[Any, ...]]:
    from hetero.views.console import rerun_command

    state, repeated = history.state, history.state.repeated()
    rows = []
    for trial, values in state.winners():
        point = repeated.get(trial.number)
        spread = point.std if point else None
        rows.append(
            (
                trial.number,
                list(values) if several else values[0],
                spread and (list(spread) if several else spread[0]),
                len(point.values) if point else 1,
                {key.lstrip("+~"): value for key, value in trial.params.items()},
                # No single command gives a trial whose values PBT changed on the way.
                None if trial.schedule else rerun_command(trial, state),
                history.folder / trial.folder,
            )
        )
    return rows
