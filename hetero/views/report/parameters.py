"""The objective against each swept key, and two objectives against each other."""

from typing import Any, NamedTuple

from hetero.record.state import TrialState
from hetero.views.history import History
from hetero.views.notation import finite, identity, is_number, levels
from hetero.views.report.axes import Axis, Tick, fit, fit_most
from hetero.views.report.charts import BOTTOM, LEFT, TOP, Chart, Mark, cross, dot, remark
from hetero.views.report.trials import back_to_front

_WIDTH = 350
_RIGHT = _WIDTH - 8
_MOST_LEVELS = 8
_MOST_CHARTS = 36


class _Point(NamedTuple):
    trial: TrialState
    look: str
    # None if it isn't finite.
    value: float | None
    std: float | None = None


class _Across(NamedTuple):
    """A horizontal axis: each trial's place on it, its ticks and its title."""

    places: dict[int, float]
    ticks: list[Tick]
    title: str


def draw(history: History, looks: dict[int, str]) -> list[Chart]:
    """A sweep without an objective shows its first metric instead."""
    series = {
        name: _objective(history, looks, index)
        for index, name in enumerate(history.objective_names)
    } or _first_metric(history, looks)
    series = {name: points for name, points in series.items() if points}
    charts = []
    if len(series) > 1:
        (first, across), (second, up), *_ = series.items()
        values = {p.trial.number: p.value for p in across if p.value is not None}
        charts.append(_chart(second, up, _numeric(first, values, None)))
    for name, points in series.items():
        for label, key in history.keys.items():
            given = {p.trial.number: p.trial.params[key] for p in points if key in p.trial.params}
            if given and len(charts) < _MOST_CHARTS:
                charts.append(_chart(name, points, _across(history, label, given)))
    return charts


def _objective(history: History, looks: dict[int, str], index: int) -> list[_Point]:
    """A repeated point is one mark, at its mean."""
    repeated, points = history.state.repeated(), []
    for number in back_to_front(looks):
        trial, look = history.state.trials[number], looks[number]
        if point := repeated.get(number):
            look = "best" if look == "best" else "completed"
            std = finite(point.std[index]) if point.std else None
            points.append(_Point(trial, look, finite(point.mean[index]), std))
        elif trial.status == "diverged":
            points.append(_Point(trial, look, None))
        elif trial.status in ("completed", "pruned") and trial.repeat_of is None and trial.values:
            points.append(_Point(trial, look, finite(trial.values[index])))
    return points


def _first_metric(history: History, looks: dict[int, str]) -> dict[str, list[_Point]]:
    trials = [history.state.trials[number] for number in back_to_front(looks)]
    done = [trial for trial in trials if trial.status == "completed"]
    names = [name for trial in done for name, value in trial.metrics.items() if is_number(value)]
    return {
        name: [
            _Point(trial, looks[trial.number], finite(trial.metrics[name]))
            for trial in done
            if is_number(trial.metrics.get(name))
        ]
        for name in names[:1]
    }


def _across(history: History, name: str, given: dict[int, Any]) -> _Across:
    labels = levels(given.values(), as_given=history.state.launch.sampler == "grid")
    numbers = {n: number for n, value in given.items() if (number := finite(value)) is not None}
    asked = str(history.manifest["identity"].get(f"override {history.keys[name]}", ""))
    if len(numbers) == len(given) and (len(labels) > _MOST_LEVELS or "interval(" in asked):
        return _numeric(name, numbers, asked.startswith("log ") if "interval(" in asked else None)
    band = (_RIGHT - LEFT) / len(labels)
    middles = {key: LEFT + band * (index + 0.5) for index, key in enumerate(labels)}
    members: dict[str, list[int]] = {key: [] for key in labels}
    # Mixed by a fixed rule, so that neither status nor age shows as a trend within a band.
    for number in sorted(given, key=lambda number: number * 0.618 % 1):
        members[identity(given[number])].append(number)
    places = {
        number: middles[key] + ((index + 0.5) / len(some) - 0.5) * min(0.6 * band, 8 * len(some))
        for key, some in members.items()
        for index, number in enumerate(some)
    }
    ticks = [Tick(round(middles[key], 1), label) for key, label in labels.items()]
    return _Across(places, ticks[:: (len(ticks) + 11) // 12], name)


def _numeric(name: str, values: dict[int, float], log: bool | None) -> _Across:
    x = fit(list(values.values()), LEFT, _RIGHT, log)
    places = {number: x.place(value) for number, value in values.items()}
    return _Across(places, x.ticks(), name + " (log scale)" * x.log)


def _chart(name: str, points: list[_Point], across: _Across) -> Chart:
    values = [point.value for point in points if point.value is not None]
    shown = [
        point.value + side * (point.std or 0)
        for point in points
        if point.look == "best" and point.value is not None
        for side in (-1, 1)
    ]
    y = fit_most(values, shown, BOTTOM, TOP)
    points = [point for point in points if point.trial.number in across.places]
    radius = 2 if len(points) > 200 else 3.5
    marks = [_mark(point, across.places[point.trial.number], y, radius) for point in points]
    off = sum(point.value is not None and not y.holds(point.value) for point in points)
    note = remark(y, off, sum(point.value is None for point in points))
    return Chart(name, across.title, note, across.ticks, y.ticks(), marks, _WIDTH)


def _mark(point: _Point, x: float, y: Axis, radius: float) -> Mark:
    trial, look, value, std = point
    if value is None:
        return Mark(trial.number, look, "", cross(x))
    whisker = ""
    if std:
        low, high = y.place(value - std), y.place(value + std)
        whisker = f"M{x - 4:.1f} {low:g}h8m-4 0V{high:g}m-4 0h8"
    radius = 4.5 if look == "best" else radius
    return Mark(trial.number, look, whisker, dot(x, y.place(value), radius))
