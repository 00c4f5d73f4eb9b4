"""All that the page has of a sweep from the start: a head, and a row for each trial."""

from typing import Any

from hetero.views.history import History
from hetero.views.report import gains, overview, provenance, timeline, trials, use
from hetero.views.report.lanes import arrange


def describe(
    history: History, phase: str, charted: list[str]
) -> tuple[dict[str, Any], list[trials.Row]]:
    """The rows come best first."""
    lanes = arrange(history)
    metrics = trials.metric_names(history)
    head = {
        **overview.describe(history, phase),
        "metrics": metrics,
        "metrics_left_out": len(set(history.scores.names) - set(metrics)),
        "charted": charted,
        "gains": gains.describe(history),
        "timeline": timeline.describe(history, lanes),
        "use": use.describe(history),
        "provenance": provenance.describe(history),
        "row_fields": trials.Row._fields,
        "attempt_fields": timeline.Attempt._fields,
    }
    return head, trials.rows(history, metrics, timeline.attempts(history, lanes))
