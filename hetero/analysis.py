"""`hetero.load`: sweeps' records as pandas frames.

Every task imports this module with `hetero`, so all else is imported when `load` is called.
"""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A sweep as it stood when it was loaded. For several, each frame begins with `sweep`."""

    # A row for each trial, with the columns of results.csv.
    results: pandas.DataFrame
    # A row for each step of each trial.
    history: pandas.DataFrame
    # The winner; a row for each trial on the Pareto front; None if there is no overall winner.
    # While its `finished` is false, it is only the best so far.
    best: pandas.Series | pandas.DataFrame | None
    # As `results`, but with each metric at the step that scored the trial.
    scores: pandas.DataFrame
    # A row for each search, with its winner.
    searches: pandas.DataFrame
    # Whether no search has anything left to run.
    finished: bool

    def __repr__(self) -> str:
        size = f"{len(self.results)} trials"
        if not self.finished:
            size += ", unfinished"
        return f"<Sweep of {size}: .results, .scores, .history, .searches, .best>"


def load(folder: str | os.PathLike[str], *others: str | os.PathLike[str]) -> Sweep:
    """Read the sweeps in the folders, finished or not, without starting Ray."""
    from hetero.record.history import keep_all
    from hetero.views.runs import frames
    from hetero.views.runs.selection import continued_notices
    from hetero.views.runs.sweeps import is_finished, read_histories

    folders = [Path(given).expanduser() for given in (folder, *others)]
    histories = read_histories(folders, keep_all)
    for notice in continued_notices(histories):
        warnings.warn(notice, stacklevel=2)
    as_text = frames.keys_as_text(histories)
    return Sweep(
        frames.stacked(histories, partial(frames.results, as_text=as_text)),
        frames.stacked(histories, frames.steps),
        None if others else frames.best(histories[0]),
        frames.stacked(histories, partial(frames.scores, as_text=as_text)),
        frames.stacked(histories, partial(frames.searches, as_text=as_text)),
        all(map(is_finished, histories)),
    )
