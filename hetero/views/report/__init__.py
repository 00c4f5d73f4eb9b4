"""report.html: the page that `hetero ui` serves, with one sweep's data inside."""

import time
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.files import write_derived
from hetero.record.history import HistoryReader
from hetero.text import say
from hetero.views.report import curves, details, export, page, paper
from hetero.views.report.sweep import KeptMetrics, describe

__all__ = ["REPORT", "mark_outdated", "write_report"]

REPORT = "report.html"
_OUTDATED = '<body><p class="notice" id="outdated">'


def write_report(folder: Path) -> Path:
    """Write the report of the sweep in `folder`, finished or not, and give its path."""
    folder = Path(folder)
    kept = KeptMetrics()
    reader = HistoryReader(folder, kept)
    history = reader.launched_history()
    liveness = reader.catch_up()
    table, means = paper.describe(history)
    head, rows = describe(history, liveness, kept.charted(history), means)
    ranked = [row.number for row in rows]
    # These two name the folder, which may itself be named after the overrides.
    head, table = history.secrets.mask_all((head, table))
    parts = {
        "sweep": {"head": head, "rows": rows, "now": time.time()},
        "paper": table,
        "export": export.describe(history),
        "curves": curves.for_report(history, head["charted"], ranked),
        "details": details.for_report(history, ranked),
    }
    try:
        _write(folder, page.standalone(head, parts))
    except OSError as error:
        raise UsageError(f"{folder / REPORT} can't be written: {error.strerror}.") from None
    return folder / REPORT


def mark_outdated(folder: Path) -> None:
    """Puts a notice on the report at a resume. If that driver is killed, no later one comes."""
    text = (folder / REPORT).read_text(encoding="utf-8")
    if "<body>" in text and _OUTDATED not in text:
        notice = (
            f"This page is outdated: the sweep was resumed on {page.moment(time.time())}, after it "
            "was written. Its winner is the best so far. <code>hetero report</code> writes it anew."
        )
        _write(folder, text.replace("<body>", f"{_OUTDATED}{notice}</p>", 1))


def _write(folder: Path, text: str) -> None:
    if moved := write_derived(folder, REPORT, text):
        say(f"hetero: {moved}", error=True)
