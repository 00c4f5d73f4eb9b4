"""The scales, limits and ticks of a panel, and what a caption must say about them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from hetero.errors import UsageError
from hetero.text import count
from hetero.views.plot.chart import Chart, Series, XAxis
from hetero.views.plot.lettering import LETTERS_PER_INCH, Lettering
from hetero.views.plot.options import PlotOptions
from hetero.views.wording.notation import spell

# Matplotlib's ticks overflow not far beyond.
_LARGEST = 1e100
# A log axis goes this many times below the lowest mean at most: a deviation that nearly reaches 0
# would take up most of it.
_DEEPEST = 3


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
        sentences += [f"The axis cuts off {count(outside, 'value')}."] * bool(outside)
    elif options.log_y and (values <= 0).any():
        sentences.append(
            f"The log axis cuts off {count((values <= 0).sum(), 'value')} of 0 or less."
        )
    if options.log_y and any((one.mean - one.std < one.mean / _DEEPEST).any() for one in series):
        sentences.append("A deviation that nears or passes 0 may run off the log axis.")
    return sentences


def set_y(axes: Axes, series: Sequence[Series], options: PlotOptions) -> None:
    """`series` are those of all panels that share the axis."""
    log = options.log_y
    ends = [one.mean + side * one.std for one in series for side in (-1, 1)]
    heights = np.concatenate([[], *(one.values for one in series), *ends])
    heights = heights[np.isfinite(heights) & ((heights > 0) | (not log))]
    if log:
        axes.set_yscale("log")
        lowest = min((y for one in series for y in one.values if y > 0), default=1.0)
        heights = heights.clip(min=lowest / _DEEPEST)
    low, high = options.y_range or _around(heights.tolist() or [1.0], log, margin=0.06)
    axes.set_ylim(low, high)
    _number_ticks(axes.yaxis, low, high, log, most=6)


def set_x(axes: Axes, x: XAxis, series: Sequence[Series], letter: Lettering, inches: float) -> None:
    if x.categories:
        axes.set_xlim(-0.5, len(x.ticks) - 0.5)
        labels = [letter(label, 24) for label in x.ticks.values()]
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
        axes.set_xticks(list(x.ticks), [letter(label) for label in x.ticks.values()])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        digits = len(f"{high:.0f}") if high >= 5 else 4
        most = max(2, min(6, int(inches * LETTERS_PER_INCH / (digits + 3))))
        _number_ticks(axes.xaxis, low, high, x.log, most, x.counts)


def _around(values: Sequence[float], log: bool, margin: float) -> tuple[float, float]:
    low, high = (math.log10(end) if log else end for end in (min(values), max(values)))
    room = (high - low) * margin
    if room <= 1e-12 * abs(high):
        room = 0.3 if log else abs(high) / 10 or 1
    return (10 ** max(low - room, -300), 10 ** (high + room)) if log else (low - room, high + room)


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
