"""What Export CSV saves: the lines of results.csv, so that the two files can be joined."""

import csv
import io
from typing import Any

from hetero.record.history import History
from hetero.record.results import csv_cell, table
from hetero.record.trial import TrialState
from hetero.views.report.sweep import metric_names


def describe(history: History) -> dict[str, Any]:
    """The header, and the lines by trial. They have the metrics that the page has."""
    names = set(metric_names(history))

    def metrics_of(trial: TrialState) -> dict[str, Any]:
        metrics = history.scores.metrics(trial)
        return {name: value for name, value in metrics.items() if name in names}

    header, *rows = table(history.state, metrics_of)
    return {"header": _line(header), "lines": {row[0]: _line(row) for row in rows}}


def _line(row: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(map(csv_cell, row))
    return text.getvalue()
