"""Draws a series into a panel, and its entry in the legend."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from hetero.views.plot.chart import Numbers, Series
from hetero.views.plot.palette import Look

_MARKER_SIZE = 3.8
# A band with more corners makes a large file, and looks no different.
_MOST_CORNERS = 2000
# Beyond any axis, and yet far from overflowing on the way to pixels.
_FAR = 1e120


def draw_series(axes: Axes, style: str, series: Series, look: Look, shift: float, row: int) -> None:
    """`shift` moves marks off those of other colours, and `row` does so for crosses."""
    if style in ("curves", "stairs"):
        _draw_line(axes, series, look, stairs=style == "stairs")
    else:
        _draw_marks(axes, style, series, look, shift, row)


def legend_entry(style: str, look: Look) -> Line2D:
    entry = Line2D([], [], color=look.color, dashes=look.dashes, markersize=_MARKER_SIZE)
    if style != "curves":
        entry.set_marker(look.marker)
    if style in ("marks", "scatter"):
        entry.set_linestyle("none")
    return entry


def _draw_line(axes: Axes, series: Series, look: Look, stairs: bool) -> None:
    x = series.x
    mean = series.mean.clip(-_FAR, _FAR)
    std = series.std.clip(max=_FAR)
    if stairs:  # Each value holds up to the next x, also if the next value is missing.
        x = x.repeat(2)[1:]
        mean = mean.repeat(2)[:-1]
        std = std.repeat(2)[:-1]
    if np.isfinite(std).any():
        band = _thinned(x, mean - std, mean + std)
        axes.fill_between(*band, color=look.color, alpha=0.18, linewidth=0)
    for stray_x, stray_y in series.strays:
        stray_y = stray_y.clip(-_FAR, _FAR)
        axes.plot(stray_x, stray_y, color=look.color, linewidth=0.45, alpha=0.8)
        alone = _isolated(stray_x, stray_y)
        axes.plot(stray_x[alone], stray_y[alone], ".", color=look.color, markersize=2)
    axes.plot(x, mean, color=look.color, dashes=look.dashes, zorder=3)
    alone = _isolated(x, mean)
    _error_bars(axes, x[alone], mean[alone], std[alone], look)
    if stairs:  # or a gain in the last trial would hardly show
        alone.append(len(x) - 1)
    axes.plot(x[alone], mean[alone], look.marker, color=look.color, markersize=_MARKER_SIZE)


def _draw_marks(axes: Axes, style: str, series: Series, look: Look, shift: float, row: int) -> None:
    x = series.x + shift
    mean = series.mean.clip(-_FAR, _FAR)
    std = series.std.clip(max=_FAR)
    if style == "joined marks":
        axes.plot(x, mean, color=look.color, dashes=look.dashes, linewidth=1)
    _error_bars(axes, x, mean, std, look)
    hollow = np.isin(np.arange(len(x)), series.unrepeated)
    size = _MARKER_SIZE if len(x) <= 60 else 2.4
    for which, face, order in ((hollow, "none", 3), (~hollow, look.color, 4)):
        (dots,) = axes.plot(x[which], mean[which], look.marker, color=look.color, zorder=order)
        dots.set(markersize=size, markerfacecolor=face, markeredgewidth=0.7)
    empty = x[np.isnan(mean)]
    if len(empty):
        (crosses,) = axes.plot(empty, np.ones_like(empty), "x", color=look.color, clip_on=False)
        up = ScaledTranslation(0, (3 + 3.5 * row) / 72, axes.figure.dpi_scale_trans)
        crosses.set(transform=axes.get_xaxis_transform() + up, markersize=2.6, markeredgewidth=0.6)


def _error_bars(axes: Axes, x: Numbers, mean: Numbers, std: Numbers, look: Look) -> None:
    has = np.isfinite(std)
    if has.any():
        axes.errorbar(
            x[has], mean[has], std[has], fmt="none", color=look.color, elinewidth=0.8, capsize=1.8
        )


def _isolated(x: Numbers, y: Numbers) -> list[int]:
    """The indices of the values that no piece of line would show."""
    joined = np.isfinite(y[1:] + y[:-1]) & (x[1:] != x[:-1])
    shown = np.append(joined, False) | np.append(False, joined)
    shown[1:] |= shown[:-1] & (x[1:] == x[:-1])  # the other end of a stair's riser
    return np.flatnonzero(np.isfinite(y) & ~shown).tolist()


def _thinned(x: Numbers, low: Numbers, high: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """A long band's outline. Its start is kept whole, since a log axis stretches it."""
    if len(x) <= _MOST_CORNERS:
        return x, low, high
    even = np.arange(0, len(x), math.ceil(len(x) / _MOST_CORNERS))
    starts = np.union1d(even, np.geomspace(1, len(x) - 1, _MOST_CORNERS // 4).astype(int))
    return x[starts], np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
