"""How the page reads a sweep: which metrics it holds, and whether the driver is alive."""

from typing import Any

from hetero.record.scores import is_number
from hetero.record.state import SweepState
from hetero.views.history import History, HistoryReader
from hetero.views.liveness import driver_is_running

# A task may report thousands.
MOST_METRICS = 200


class KeptMetrics:
    """The objectives, and the first numbers that were reported."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}

    def __call__(self, metrics: dict[str, Any], state: SweepState) -> dict[str, Any]:
        names = self._names
        if metrics.keys() <= names.keys():
            return metrics
        for name, value in metrics.items():
            if is_number(value) and (len(names) < MOST_METRICS or name in state.objective.metrics):
                names[name] = None
        return {name: value for name, value in metrics.items() if name in names}

    def charted(self, history: History) -> list[str]:
        return sorted(self._names, key=lambda name: name not in history.state.objective.metrics)


def catch_up(reader: HistoryReader) -> str:
    """Gives the sweep's phase."""
    # In this order, a driver that ends in between has left its last event to be read.
    running = driver_is_running(reader.history.folder)
    reader.catch_up()
    return phase_of(reader.history.state, running)


def phase_of(state: SweepState, running: bool | None) -> str:
    """Also tells the state if its driver has died, so that no trial of it is called running."""
    state.driver_died = running is False and not state.outcome
    if state.outcome:
        return "finished" if state.outcome == "done" else "stopped"
    if state.driver_died:
        return "died"
    return "running" if state.has_launched else "starting"
