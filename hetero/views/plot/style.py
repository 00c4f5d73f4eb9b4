"""Matplotlib's settings for a figure that is printed at its own size."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from hetero.views.plot.lettering import Lettering

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-4, 6),
    "figure.labelsize": 8,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.borderpad": 0.25,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1.3,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.3,
    "lines.markeredgewidth": 0.8,
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    **{f"{axis}tick.minor.size": 1.4 for axis in "xy"},
    **{f"{axis}tick.minor.width": 0.4 for axis in "xy"},
    # TrueType: publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
    # Without it, an SVG's ids are random.
    "svg.hashsalt": "hetero",
    "savefig.dpi": 300,
}


@contextmanager
def paper_style(letter: Lettering) -> Iterator[None]:
    """Matplotlib reads its settings until the figure is saved. The user's own don't count."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "font.family": letter.fonts})
        yield
