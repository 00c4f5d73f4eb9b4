"""`hetero plot`: a figure for a paper, and its caption."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetero.record.state import SweepState
from hetero.text import printable, say, some_of
from hetero.views.plot.best_so_far import best_so_far_chart
from hetero.views.plot.chart import Chart, Groups
from hetero.views.plot.curves import curves_chart
from hetero.views.plot.figure import draw, fonts_for, format_of, save
from hetero.views.plot.marks import marks_chart
from hetero.views.plot.options import SECONDS, STEP, PlotOptions, read_x
from hetero.views.plot.panel import check_scales
from hetero.views.plot.style import paper_style
from hetero.views.runs.sweeps import Sweeps, read_histories

__all__ = ["PlotOptions", "make_chart", "write_plot"]


def write_plot(folders: Sequence[Path], output: Path, options: PlotOptions) -> str:
    """Writes the figure in the format of the suffix, and gives its caption."""
    format_of(output)
    chart = make_chart(folders, options)
    cut_off = check_scales(chart, options)
    fonts = fonts_for(chart)
    with paper_style(fonts):
        save(draw(chart, options, fonts), output)
    if fonts.missing:
        say(
            f"hetero: no TrueType font here has {some_of(sorted(fonts.missing))}, so the figure "
            "shows code points. Install one, or give other names with --label.",
            error=True,
        )
    return printable(" ".join(chart.sentences + cut_off))


def make_chart(folders: Sequence[Path], options: PlotOptions) -> Chart:
    """Read the sweeps, and work out the figure's numbers and caption."""

    def keep(metrics: dict[str, Any], state: SweepState) -> dict[str, Any]:
        wanted = state.objective.metrics if options.y is None else (options.y,)
        return {name: metrics[name] for name in (*wanted, options.x) if name in metrics}

    sweeps = Sweeps(read_histories(folders, keep))
    x = read_x(sweeps, options.x)
    y = sweeps.metric("--y", options.y)
    groups = Groups(sweeps, options, x, y)
    if x.is_key:
        return marks_chart(groups, x.name, y, options)
    if x.is_metric or x.name in (STEP, SECONDS):
        return curves_chart(groups, x.name, y)
    return best_so_far_chart(groups, x.name, y, options.select)
