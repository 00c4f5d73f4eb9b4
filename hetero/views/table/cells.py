"""Sorts the runs of sweeps into the cells of a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hetero.errors import UsageError
from hetero.record.scores import Sample
from hetero.views.runs.selection import Selection, select
from hetero.views.runs.sweeps import Labels, Sweeps

# A row and a column.
CellKey = tuple[Labels, Labels]


@dataclass(frozen=True)
class Table:
    """The runs and the numbers of each cell."""

    sweeps: Sweeps
    metrics: list[str]
    row_keys: list[str]
    column_keys: list[str]
    rows: list[Labels]
    columns: list[Labels]
    # By row and column. A place that no trial has is left out.
    cells: dict[CellKey, Selection]
    samples: dict[str, dict[CellKey, Sample]]


def tabulate(
    sweeps: Sweeps, rows: Sequence[str], columns: Sequence[str], metrics: Sequence[str], how: str
) -> Table:
    """Sort the runs into cells. `how` is the word after `--select`."""
    row_keys = [sweeps.key("--rows", key) for key in rows]
    column_keys = [sweeps.key("--columns", key) for key in columns]
    keys = [*row_keys, *column_keys]
    if not keys:
        raise UsageError(f"A table needs a key in --rows or --columns. {sweeps.describe_keys()}")
    for index, key in enumerate(keys):
        if key in keys[:index]:
            raise UsageError(f"'{key}' is named twice. Give it once, in --rows or in --columns.")
    names = _metric_names(sweeps, metrics)
    row_of, row_labels = sweeps.arrange(row_keys)
    column_of, column_labels = sweeps.arrange(column_keys)
    members = defaultdict(list)
    for run in sweeps.runs:
        members[row_of[run], column_of[run]].append(run)
    cells = {place: select(sweeps, runs, how) for place, runs in members.items()}
    samples = {name: {at: cell.sample(name) for at, cell in cells.items()} for name in names}
    return Table(sweeps, names, row_keys, column_keys, row_labels, column_labels, cells, samples)


def _metric_names(sweeps: Sweeps, given: Sequence[str]) -> list[str]:
    """The metrics that `--metric` names. Commas part names, unless a metric has them in its own."""
    known = sweeps.metrics()
    names = []
    for text in given:
        names += [text] if text in known else text.split(",")
    checked = [sweeps.metric("--metric", name) for name in names]
    if not checked and any(run.trial.eval_only for run in sweeps.runs):
        checked = [name for history in sweeps.histories for name in history.scores.closing]
    return list(dict.fromkeys(checked)) or [sweeps.metric("--metric", None)]
