"""What the template needs to draw a chart."""

from typing import NamedTuple

from hetero.views.report.axes import Axis, Tick

LEFT, TOP, BOTTOM, HEIGHT = 52, 20, 232, 272


class Mark(NamedTuple):
    """A trial on a chart, as SVG path data: a line, and the dot or cross where it ends."""

    trial: int
    look: str
    line: str
    end: str


class Chart(NamedTuple):
    title: str
    x_title: str
    remark: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marks: list[Mark]
    width: int
    left: int = LEFT
    top: int = TOP
    bottom: int = BOTTOM
    height: int = HEIGHT


def dot(x: float, y: float, radius: float) -> str:
    arc = f"a{radius:g} {radius:g} 0 1 0"
    return f"M{x - radius:.1f} {y:g}{arc} {2 * radius:g} 0{arc} {-2 * radius:g} 0"


def cross(x: float) -> str:
    """A value that isn't finite has no height, so it lies above the chart."""
    return f"M{x - 3:.1f} {TOP - 13}l6 6m0-6l-6 6"


def remark(y: Axis, off: int, not_finite: int) -> str:
    parts = ["log scale"] * y.log
    parts += [f"{off} off the scale, at its edge"] * bool(off)
    parts += ["\N{MULTIPLICATION SIGN} not finite"] * bool(not_finite)
    return ", ".join(parts)
