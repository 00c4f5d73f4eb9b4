"""Notices a restarted task whose return value covers only its last attempt."""

import math
import statistics
from collections.abc import Callable, Collection
from pathlib import Path

from hetero.record.history import read_lineage
from hetero.record.scores import finite
from hetero.record.trial import TrialState

_STATISTICS: dict[str, Callable[[Collection[float]], float]] = {
    "lowest": min,
    "highest": max,
    "mean": statistics.fmean,
}


def find_partial_return(folder: Path, trial: TrialState, value: float) -> str | None:
    """Says so if `value` is a metric's lowest, highest or mean since the restart, and not of all.

    The task then keeps a running best or mean that isn't in its checkpoint.
    """
    if not trial.first_step or any(_is(last, value) for last in trial.metrics.values()):
        return None
    reports = read_lineage(folder, trial.number).reports
    for name in trial.metrics:
        found = {step: finite(metrics.get(name)) for step, metrics in reports.items()}
        whole = {step: number for step, number in found.items() if number is not None}
        since = [number for step, number in whole.items() if step > trial.first_step]
        for word, statistic in _STATISTICS.items():
            if since and _is(statistic(since), value) and not _is(statistic(whole.values()), value):
                return (
                    f"A restarted task returned the {word} {name} of its steps since the restart, "
                    "so save= doesn't keep that."
                )
    return None


def _is(metric: object, value: float) -> bool:
    """A task may turn a score's sign, and sum in single precision."""
    number = finite(metric)
    return number is not None and math.isclose(abs(number), abs(value), rel_tol=1e-6)
