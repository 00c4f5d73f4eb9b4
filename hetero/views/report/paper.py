"""The table that a paper on this sweep would have, as `hetero table` makes it."""

import math
import shlex
from typing import Any, NamedTuple

from hetero.errors import UsageError
from hetero.record.history import History
from hetero.record.ranking import counts
from hetero.views.report.means import TableMeans
from hetero.views.report.page import Cell, cell_among
from hetero.views.runs.sweeps import Sweeps
from hetero.views.table import FORMATS
from hetero.views.table.cells import tabulate
from hetero.views.table.layout import Layout, Style, caption
from hetero.views.wording.names import direction_of, names_a_data_set, names_a_seed

_MOST_CELLS = 60
_MOST_LEVELS = 12
_MOST_CLOSING = 2


class Paper(NamedTuple):
    """The table as the page shows it, and its means for the other views to write alike."""

    # None if no key sorts the trials into a few cells, or no trial has completed.
    table: dict[str, Any] | None
    means: TableMeans


NO_PAPER = Paper(None, {})


def describe(history: History) -> Paper:
    scores = history.scores
    levels = _levels(history)
    metrics = list(dict.fromkeys([*scores.objectives, *scores.closing[:_MOST_CLOSING]]))
    metrics = metrics or scores.names[:1]
    keys = history.search_keys or _keys(history, levels)
    has_results = any(map(counts, history.state.trials.values()))
    if not (keys and metrics and has_results):
        return NO_PAPER
    columns = _column_keys(keys, len(levels[keys[-1]]) * len(metrics))
    rows = [key for key in keys if key not in columns]
    tuned = any(len(levels[k]) > 1 and k not in keys and not names_a_seed(k) for k in levels)
    how = "best" if tuned and scores.objectives and not history.search_keys else "auto"
    has_directions = all(name in scores.objectives or direction_of(name) for name in metrics)
    # An easy data set has won nothing.
    is_bold = has_directions and not all(map(names_a_data_set, keys))
    try:
        table = tabulate(Sweeps([history]), rows, columns, metrics, how)
        layout = Layout(table, Style(bold=() if is_bold else None))
    except UsageError:
        return NO_PAPER
    options = ["--rows", *rows]
    if columns:
        options += ["--columns", *columns]
    options += ["--metric", *metrics]
    if how != "auto":
        options += ["--select", how]
    if is_bold:
        options.append("--bold")
    shown = {
        "keys": rows,
        "headings": layout.headings(),
        "rows": [(row, layout.texts(row)) for row in table.rows],
        "caption": caption(layout),
        "command": shlex.join(["hetero", "table", str(history.folder), *options]),
        "formats": {name: write(layout) for name, write in FORMATS.items()},
    }
    means = {
        (name, tuple(sorted(sample.values))): layout.number(name, at)
        for name, samples in table.samples.items()
        for at, sample in samples.items()
        if sample.values
    }
    return Paper(shown, means)


def _column_keys(keys: list[str], width: int) -> list[str]:
    """The data sets; else the last key, if its `width` in columns fits. The rows keep a key."""
    if len(keys) == 1:
        return []
    data_sets = [key for key in keys if names_a_data_set(key)]
    if data_sets:
        return data_sets[: len(keys) - 1]
    return [keys[-1]] if width <= _MOST_LEVELS else []


def _levels(history: History) -> dict[str, set[Cell]]:
    trials = history.state.trials.values()
    levels = {}
    for name, key in history.keys.items():
        values = [trial.params[key] for trial in trials if key in trial.params]
        levels[name] = set(map(cell_among(values), values))
    return levels


def _keys(history: History, levels: dict[str, set[Cell]]) -> list[str]:
    """All keys of a small grid. Else up to two that choose among a few names, such as models."""
    keys = [key for key, values in levels.items() if len(values) > 1 and not names_a_seed(key)]
    is_grid = history.state.launch.sampler == "grid"
    if is_grid and math.prod(len(levels[key]) for key in keys) <= _MOST_CELLS:
        return keys
    few = (key for key in keys if len(levels[key]) <= _MOST_LEVELS)
    return [key for key in few if any(isinstance(value, str) for value in levels[key])][:2]
