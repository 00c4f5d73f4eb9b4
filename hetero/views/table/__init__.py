"""`hetero table`: metrics' means and standard deviations, by swept keys."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from hetero.errors import UsageError, suggestion
from hetero.views.runs.sweeps import Sweeps, read_histories
from hetero.views.table.cells import tabulate
from hetero.views.table.formats import FORMATS
from hetero.views.table.layout import Layout, Style
from hetero.views.table.t_tests import t_tests, t_tests_ahead

__all__ = ["FORMATS", "Style", "make_table"]
_PLAIN = Style()


def make_table(
    folders: Path | Sequence[Path],
    rows: Sequence[str],
    columns: Sequence[str] = (),
    metrics: str | Sequence[str] | None = None,
    format: str = "markdown",
    select: str = "auto",
    style: Style = _PLAIN,
) -> str:
    """The table as text that ends in a newline. With no `metrics`, it shows the objective."""
    if format not in FORMATS:
        raise UsageError(
            f"--format is '{format}', but the formats are: {', '.join(FORMATS)}."
            f"{suggestion(format, FORMATS)}"
        )
    paths = [Path(folders)] if isinstance(folders, str | Path) else folders
    if isinstance(metrics, str):
        metrics = [metrics]
    with t_tests_ahead() if style.against else nullcontext(t_tests) as tests:
        sweeps = Sweeps(read_histories(paths, keep=lambda metrics, state: {}))
        table = tabulate(sweeps, rows, columns, metrics or (), select)
        layout = Layout(table, style, tests)
    return FORMATS[format](layout)
