"""Learning curves: a chart for each metric, with a line for each trial."""

import math

from hetero.views.history import History
from hetero.views.notation import finite, is_number
from hetero.views.report.axes import Axis, fit, fit_most
from hetero.views.report.charts import BOTTOM, LEFT, TOP, Chart, Mark, cross, dot, remark
from hetero.views.report.trials import back_to_front

MOST_CHARTS = 6
_WIDTH = 540
# For all lines of one chart together, which bounds the size of the file.
_MOST_POINTS = 30_000
# Steps with their values; None where the value isn't finite.
_Curve = list[tuple[int, float | None]]


def draw(history: History, looks: dict[int, str]) -> list[Chart]:
    metrics: dict[str, dict[int, _Curve]] = {name: {} for name in history.state.objective.metrics}
    for trial in back_to_front(looks):
        for step in history.steps[trial]:
            for name, value in step.metrics.items():
                if is_number(value):
                    curve = metrics.setdefault(name, {}).setdefault(trial, [])
                    curve.append((step.number, finite(value)))
    return [
        _chart(name, curves, looks)
        for name, curves in metrics.items()
        if any(len(curve) > 1 for curve in curves.values())
    ]


def _chart(name: str, curves: dict[int, _Curve], looks: dict[int, str]) -> Chart:
    most = max(16, min(400, _MOST_POINTS // len(curves)))
    curves = {trial: _thin(curve, most) for trial, curve in curves.items()}
    values = {n: [value for _, value in c if value is not None] for n, c in curves.items()}
    best = [value for trial in curves if looks[trial] == "best" for value in values[trial]]
    y = fit_most([value for some in values.values() for value in some], best, BOTTOM, TOP)
    x = fit([float(c[end][0]) for c in curves.values() for end in (0, -1)], LEFT, _WIDTH - 8, False)
    marks = [_mark(trial, looks[trial], curve, x, y) for trial, curve in curves.items()]
    off = sum(not all(map(y.holds, some)) for some in values.values())
    note = remark(y, off, sum(curve[-1][1] is None for curve in curves.values()))
    return Chart(name, "step", note, x.ticks(), y.ticks(), marks, _WIDTH)


def _thin(curve: _Curve, most: int) -> _Curve:
    """Each run of steps keeps its lowest and highest value, so that spikes and gaps still show."""
    if len(curve) <= most:
        return curve
    size, kept = math.ceil(2 * len(curve) / most), dict([curve[0], curve[-1]])
    for first in range(0, len(curve), size):
        run = sorted(curve[first : first + size], key=lambda p: math.inf if p[1] is None else p[1])
        kept.update([run[0], run[-1]])
    return sorted(kept.items())


def _mark(trial: int, look: str, curve: _Curve, x: Axis, y: Axis) -> Mark:
    parts, pen = [], "M"
    for step, value in curve:
        if value is not None:
            parts.append(f"{pen}{x.place(step):g} {y.place(value):g}")
        pen = "M" if value is None else "L"
    step, value = curve[-1]
    radius = 3.5 if look == "best" else 2
    end = cross(x.place(step)) if value is None else dot(x.place(step), y.place(value), radius)
    return Mark(trial, look, "".join(parts), end)
