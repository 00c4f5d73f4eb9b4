"""`hetero table`: metrics' means and standard deviations, by swept keys."""

from collections.abc import Sequence
from pathlib import Path

from hetero.errors import UsageError, suggestion
from hetero.views.runs.sweeps import Sweeps, read_histories
from hetero.views.t_tests import TTests, t_tests
from hetero.views.table.cells import tabulate
from hetero.views.table.formats import FORMATS
from hetero.views.table.layout import Layout, Style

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
    tests: TTests = t_tests,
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
    sweeps = Sweeps(read_histories(paths, keep=lambda metrics, state: {}))
    table = tabulate(sweeps, rows, columns, metrics or (), select)
    return FORMATS[format](Layout(table, style, tests))
