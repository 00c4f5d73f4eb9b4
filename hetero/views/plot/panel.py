"""One panel of a figure: its lines and marks, and its scales, limits and ticks."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from hetero.errors import UsageError
from hetero.text import count
from hetero.views.plot.chart import Chart, ChartStyle, Numbers, Series, XAxis
from hetero.views.plot.options import PlotOptions
from hetero.views.plot.style import LETTERS_PER_INCH, Fonts, SeriesStyle
from hetero.views.wording.notation import spell

_MARKER_SIZE = 3.8
# A band with more corners makes a large file, and looks no different.
_MOST_CORNERS = 2000
# Beyond any axis, and yet far from overflowing on the way to pixels.
_FAR = 1e120

# Matplotlib's ticks overflow not far beyond.
_LARGEST = 1e100
# A log axis goes this many times below the lowest mean at most: a deviation that nearly reaches 0
# would take up most of it.
_DEEPEST = 3


def draw_series(
    axes: Axes, style: ChartStyle, series: Series, look: SeriesStyle, shift: float, row: int
) -> None:
    """Draw a series as a line or as marks.

    `shift` moves marks off those of other colours, and `row` does so for crosses.
    """
    if style in ("curves", "stairs"):
        _draw_line(axes, series, look, stairs=style == "stairs")
    else:
        _draw_marks(axes, style, series, look, shift, row)


def legend_entry(style: ChartStyle, look: SeriesStyle) -> Line2D:
    entry = Line2D([], [], color=look.color, dashes=look.dashes, markersize=_MARKER_SIZE)
    if style != "curves":
        entry.set_marker(look.marker)
    if style in ("marks", "scatter"):
        entry.set_linestyle("none")
    return entry


def _draw_line(axes: Axes, series: Series, look: SeriesStyle, stairs: bool) -> None:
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


def _draw_marks(
    axes: Axes, style: ChartStyle, series: Series, look: SeriesStyle, shift: float, row: int
) -> None:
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


def _error_bars(axes: Axes, x: Numbers, mean: Numbers, std: Numbers, look: SeriesStyle) -> None:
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


def check_scales(chart: Chart, options: PlotOptions) -> list[str]:
    """Refuses what can't be drawn, and gives a sentence for each thing that will be cut off."""
    series = list(chart.series.values())
    sentences = []
    values = np.concatenate([one.values for one in series])
    if np.abs(values).max() > _LARGEST and not options.y_range:
        raise UsageError(
            f"{chart.y_title} reaches {max(values, key=abs):.3g}, which no axis can show. "
            "Choose a part with --y-range LOW HIGH."
        )
    if options.log_x and any((one.x <= 0).any() for one in series):
        raise UsageError(f"--log-x needs values above 0, but {chart.x.title} has others.")
    if options.log_y and not (values > 0).any():
        raise UsageError(f"--log-y needs values above 0, but {chart.y_title} has none.")
    if options.y_range:
        low, high = options.y_range
        outside = int(((values < low) | (values > high)).sum())
        if outside == len(values):
            raise UsageError(
                f"--y-range is {low:g} to {high:g}, but the values are all outside it, "
                f"from {spell(values.min())} to {spell(values.max())}."
            )
        if outside:
            sentences.append(f"The axis cuts off {count(outside, 'value')}.")
    elif options.log_y and (values <= 0).any():
        sentences.append(
            f"The log axis cuts off {count((values <= 0).sum(), 'value')} of 0 or less."
        )
    if options.log_y and any((one.mean - one.std < one.mean / _DEEPEST).any() for one in series):
        sentences.append("A deviation that nears or passes 0 may run off the log axis.")
    return sentences


def set_y(axes: Axes, series: Sequence[Series], options: PlotOptions) -> None:
    """Set the vertical scale, limits and ticks. `series` are those of all panels that share it."""
    log = options.log_y
    ends = [one.mean + side * one.std for one in series for side in (-1, 1)]
    heights = np.concatenate([[], *(one.values for one in series), *ends])
    heights = heights[np.isfinite(heights)]
    if log:
        heights = heights[heights > 0]
        axes.set_yscale("log")
        lowest = min((y for one in series for y in one.values if y > 0), default=1.0)
        heights = heights.clip(min=lowest / _DEEPEST)
    low, high = options.y_range or _around(heights.tolist() or [1.0], log, margin=0.06)
    axes.set_ylim(low, high)
    _number_ticks(axes.yaxis, low, high, log, most=6)


def set_x(axes: Axes, x: XAxis, series: Sequence[Series], fonts: Fonts, inches: float) -> None:
    """Set the horizontal scale, limits and ticks, for a panel that is so many `inches` wide."""
    if x.categories:
        axes.set_xlim(-0.5, len(x.ticks) - 0.5)
        labels = [fonts.wrap(label, 24) for label in x.ticks.values()]
        room = inches * LETTERS_PER_INCH / len(labels)
        if max(map(len, labels)) < room:
            axes.set_xticks(list(x.ticks), labels)
        elif room > 3:
            axes.set_xticks(list(x.ticks), labels, rotation=35, ha="right", rotation_mode="anchor")
        else:
            axes.set_xticks(list(x.ticks), labels, rotation=90)
        return
    strays = (places for one in series for places, _ in one.strays)
    places = np.concatenate([list(x.ticks), *(one.x for one in series), *strays])
    low, high = _around(places.tolist() or [1.0], x.log, margin=0.06 if x.ticks else 0.04)
    axes.set_xscale("log" if x.log else "linear")
    axes.set_xlim(low, high)
    if x.ticks and _have_room(x, low, high, inches):
        axes.set_xticks(list(x.ticks), [fonts.wrap(label) for label in x.ticks.values()])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        digits = len(f"{high:.0f}") if high >= 5 else 4
        most = max(2, min(6, int(inches * LETTERS_PER_INCH / (digits + 3))))
        _number_ticks(axes.xaxis, low, high, x.log, most, x.counts)


def _around(values: Sequence[float], log: bool, margin: float) -> tuple[float, float]:
    """An axis's limits, with a margin around the values."""
    low = min(values)
    high = max(values)
    if log:
        low = math.log10(low)
        high = math.log10(high)
    room = (high - low) * margin
    if room <= 1e-12 * abs(high):
        room = 0.3 if log else (abs(high) / 10 or 1)
    if log:
        return 10 ** max(low - room, -300), 10 ** (high + room)
    return low - room, high + room


def _have_room(x: XAxis, low: float, high: float, inches: float) -> bool:
    """Whether the key's own values can be the ticks, with no two labels touching."""
    scale = math.log if x.log else float
    per_unit = inches * LETTERS_PER_INCH / (scale(high) - scale(low))
    return all(
        (scale(right) - scale(left)) * per_unit > (len(x.ticks[left]) + len(x.ticks[right])) / 2 + 1
        for left, right in itertools.pairwise(sorted(x.ticks))
    )


def _number_ticks(
    axis: Axis, low: float, high: float, log: bool, most: int, whole: bool = False
) -> None:
    decades = math.log10(high) - math.log10(low) if log else 0
    if decades > 2:
        axis.set_major_locator(ticker.LogLocator(numticks=most + 2))
    elif decades > 0.7:
        subs = (1, 2, 5) if decades * 3 < most else (1, 3)
        axis.set_major_locator(ticker.LogLocator(subs=subs))
    else:
        axis.set_major_locator(
            ticker.MaxNLocator(
                most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 3
            )
        )
    if log:
        axis.set_minor_formatter(ticker.NullFormatter())
    if log and decades <= 2:
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: spell(float(value), 6)))
