"""The legend, above the panels."""

import math
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from hetero.views.plot.chart import Chart
from hetero.views.plot.lettering import LETTERS_PER_INCH, Lettering
from hetero.views.plot.palette import looks
from hetero.views.plot.panel import legend_entry

_Entry = tuple[Line2D, str]


def add_legend(figure: Figure, chart: Chart, letter: Lettering) -> float:
    """In one line with its title, or else in as few rows as fit. Gives its height in inches."""
    groups = chart.groups
    drawn = {place.color for place in chart.series}
    if not groups.color_keys:
        return 0
    room = int((figure.get_figwidth() - 0.5) * LETTERS_PER_INCH)
    title = letter(groups.legend_title(), room)
    entries = [
        (legend_entry(chart.style, look), letter(groups.color_name(color), room))
        for color, look in looks(groups.colors).items()
        if color in drawn
    ]
    handle = 0.8 if chart.style in ("marks", "scatter") else 2.2
    heading = [(Line2D([], [], visible=False), f"{title}:")] * bool(title)
    layouts = [([*heading, *entries], "", len(heading) + len(entries))]
    layouts += [
        (entries, title, math.ceil(len(entries) / rows)) for rows in range(1, len(entries) + 1)
    ]
    for layout in layouts:
        legend = _legend(figure, *layout, handle)
        box = legend.get_window_extent()
        if box.width <= 0.98 * figure.bbox.width or layout is layouts[-1]:
            break
        legend.remove()
    return box.height / figure.dpi + 0.08


def _legend(
    figure: Figure, entries: Sequence[_Entry], title: str, columns: int, handle: float
) -> Legend:
    # Matplotlib fills it by columns, and people read it by rows.
    ordered = [entry for column in range(columns) for entry in entries[column::columns]]
    legend = figure.legend(
        [line for line, _ in ordered],
        ["-"] * len(ordered),
        loc="outside upper center",
        ncols=columns,
        title=title,
        handlelength=handle,
    )
    # Only now, since some releases of Matplotlib drop a label that starts with an underscore.
    for text, (_, label) in zip(legend.get_texts(), ordered, strict=True):
        text.set_text(label)
    return legend
