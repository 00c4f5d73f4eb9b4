"""Lays a chart out as a Matplotlib figure, with its panels, titles and legend, and writes it."""

import io
import math
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from hetero.errors import UsageError
from hetero.views.plot.chart import Chart, Series
from hetero.views.plot.options import PlotOptions, inches
from hetero.views.plot.panel import draw_series, legend_entry, set_x, set_y
from hetero.views.plot.style import LETTERS_PER_INCH, Fonts, series_styles
from hetero.views.runs.sweeps import Labels, is_finished
from hetero.views.wording.names import names_a_data_set

# In inches: a column of a two-column paper, and the text of a one-column paper.
_COLUMN = 3.25
_TEXT = 5.5

_Entry = tuple[Line2D, str]

_NO_DATE: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}


def fonts_for(chart: Chart) -> Fonts:
    """The fonts that the chart's titles and labels need."""
    groups = chart.groups
    return Fonts(
        [
            *(chart.x.title, chart.y_title, groups.legend_title(), *chart.x.ticks.values()),
            *map(groups.color_name, groups.colors),
            *map(groups.panel_name, groups.panels),
        ]
    )


def draw(chart: Chart, options: PlotOptions, fonts: Fonts) -> Figure:
    """Lay the chart out. Call it under `paper_style`."""
    n_panels = len(chart.groups.panels)
    size = inches(options.size) if options.size else None
    usual_width = _COLUMN if n_panels == 1 else _TEXT
    width = size[0] if size else usual_width
    least_panel_width = 1.6 if n_panels <= 9 else 1.3
    most_columns = max(1, int(width / least_panel_width))
    rows = math.ceil(n_panels / most_columns)
    columns = math.ceil(n_panels / rows)
    figure = Figure((width, 2), layout=ConstrainedLayoutEngine(h_pad=0.025, w_pad=0.03))
    FigureCanvasAgg(figure)
    legend_height = _add_legend(figure, chart, fonts)
    panel_height = min(1.9, 0.4 + 0.6 * width / columns)
    height = size[1] if size else 0.35 + rows * panel_height + legend_height
    figure.set_size_inches(width, height)

    for index, panel in enumerate(chart.groups.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(axes, chart, panel, options, fonts, width / columns - 0.55)
        if _shares_y(chart, options) and index % columns:
            axes.tick_params(labelleft=False)
    x_title = fonts.wrap(_x_title(chart), int((width - 0.6) * LETTERS_PER_INCH))
    y_title = fonts.wrap(chart.y_title, int((height - 0.25) * LETTERS_PER_INCH))
    below = figure.supxlabel(x_title)
    beside = figure.supylabel(y_title, multialignment="center")
    _settle(figure)
    # Matplotlib centres the two on the figure, whose legend and ticks are on one side only.
    panels = Bbox.union([axes.get_position() for axes in figure.axes])
    half = below.get_window_extent().width / figure.bbox.width / 2
    below.set_x(min((panels.x0 + panels.x1) / 2, 0.99 - half))
    half = beside.get_window_extent().height / figure.bbox.height / 2
    beside.set_y(min(max((panels.y0 + panels.y1) / 2, 0.01 + half), 0.99 - half))
    return figure


def _x_title(chart: Chart) -> str:
    """A figure is often seen without its caption, so it says itself that results may change."""
    if all(map(is_finished, chart.groups.sweeps.histories)):
        return chart.x.title
    return f"{chart.x.title} (unfinished sweep)"


def _shares_y(chart: Chart, options: PlotOptions) -> bool:
    return bool(options.y_range) or not _by_data_set(chart)


def _by_data_set(chart: Chart) -> bool:
    """Whether panels are data sets. Each then has its own scales, for results and for time."""
    return any(map(names_a_data_set, chart.groups.facet_keys))


def _draw_panel(
    axes: Axes, chart: Chart, panel: Labels, options: PlotOptions, fonts: Fonts, width: float
) -> None:
    colors = chart.groups.colors
    every = list(chart.series.values())
    own = {place.color: one for place, one in chart.series.items() if place.panel == panel}
    x = replace(chart.x, log=chart.x.log or options.log_x)
    has_own_x = own and _by_data_set(chart) and chart.style in ("curves", "stairs")
    set_x(axes, x, list(own.values()) if has_own_x else every, fonts, width)
    set_y(axes, every if _shares_y(chart, options) else list(own.values()), options)
    look_of = series_styles(colors)
    cross_row = 0
    for color, series in own.items():
        slot = colors.index(color) - (len(colors) - 1) / 2
        apart = min(0.18, 0.7 / len(colors)) if chart.style == "marks" else 0.25 / len(colors)
        shift = slot * apart if x.categories else 0.0
        draw_series(axes, chart.style, series, look_of[color], shift, cross_row)
        if chart.style != "marks" and _has_crosses(chart, series):
            cross_row += 1
    if not any(len(series.values) for series in own.values()):
        axes.text(0.5, 0.5, "no value", ha="center", color="grey", transform=axes.transAxes)
        if not _shares_y(chart, options):
            axes.set_yticks([])
    title = fonts.wrap(chart.groups.panel_name(panel), int((width + 0.3) * LETTERS_PER_INCH))
    axes.set_title(title, y=1, pad=4 + 4 * _cross_rows(chart))


def _has_crosses(chart: Chart, series: Series) -> bool:
    """Whether some marks have no value, and so are crosses above the panel."""
    return chart.style not in ("curves", "stairs") and len(series.values) < len(series.x)


def _cross_rows(chart: Chart) -> int:
    """The most rows of crosses above any panel. All leave that room, so that titles are level."""
    rows = Counter(place.panel for place, one in chart.series.items() if _has_crosses(chart, one))
    most = max(rows.values(), default=0)
    return min(most, 1) if chart.style == "marks" else most


def _settle(figure: Figure) -> None:
    """Fixes the layout, so that all formats have the same one."""
    with warnings.catch_warnings(record=True) as gave_up:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "constrained_layout not applied")
        figure.draw_without_rendering()
    least = min(min(axes.bbox.width, axes.bbox.height) for axes in figure.axes) / figure.dpi
    if gave_up or least < 0.3:
        width, height = figure.get_size_inches()
        raise UsageError(
            f"The panels and their labels don't fit into {width:.3g} by {height:.3g} inches. "
            "Give a greater --size, or shorter names with --label."
        )
    figure.set_layout_engine("none")


def _add_legend(figure: Figure, chart: Chart, fonts: Fonts) -> float:
    """Put the legend above the panels, and give its height in inches.

    It is in one line with its title, or else in as few rows as fit.
    """
    groups = chart.groups
    drawn = {place.color for place in chart.series}
    if not groups.color_keys:
        return 0
    room = int((figure.get_figwidth() - 0.5) * LETTERS_PER_INCH)
    title = fonts.wrap(groups.legend_title(), room)
    entries = [
        (legend_entry(chart.style, look), fonts.wrap(groups.color_name(color), room))
        for color, look in series_styles(groups.colors).items()
        if color in drawn
    ]
    handle = 0.8 if chart.style in ("marks", "scatter") else 2.2
    heading = [(Line2D([], [], visible=False), f"{title}:")] if title else []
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


def format_of(path: Path) -> str:
    suffix = path.suffix[1:].lower()
    if suffix not in _NO_DATE:
        raise UsageError(f"-o is '{path}', but its suffix must be .pdf, .svg or .png.")
    return suffix


def save(figure: Figure, path: Path) -> None:
    """Write the figure whole or not at all, with no date in it."""
    content = io.BytesIO()
    kind = format_of(path)
    figure.savefig(content, format=kind, metadata=_NO_DATE[kind])
    # A link, such as one into the paper's folder, stays a link.
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".figure-{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.getvalue())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
