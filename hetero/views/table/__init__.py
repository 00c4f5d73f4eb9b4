"""`hetero table`: a metric's mean and standard deviation, by swept keys."""

from collections.abc import Sequence
from pathlib import Path

from hetero.errors import Refusal, suggestion
from hetero.views.history import read_history
from hetero.views.table.cells import tabulate
from hetero.views.table.formats import FORMATS

__all__ = ["FORMATS", "make_table"]


def make_table(
    folder: Path,
    rows: Sequence[str],
    columns: Sequence[str] = (),
    metric: str | None = None,
    format: str = "markdown",
) -> str:
    """The table as text that ends in a newline. With no `metric`, it shows the objective."""
    if format not in FORMATS:
        raise Refusal(
            f"--format is '{format}', but the formats are: {', '.join(FORMATS)}."
            f"{suggestion(format, FORMATS)}"
        )
    history = read_history(
        Path(folder), lambda metrics, state: {metric: metrics[metric]} if metric in metrics else {}
    )
    return FORMATS[format](tabulate(history, rows, columns, metric))
