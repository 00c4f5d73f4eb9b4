"""What the page shows of a large sweep while its journal is read: the data of its report.html."""

import time
import zlib
from pathlib import Path
from typing import Any

from hetero.record.journal import JOURNAL
from hetero.views.report import REPORT, page
from hetero.views.report.own_files import is_own

# A smaller journal is read before the browser has drawn anything.
LEAST_JOURNAL_BYTES = 2_000_000
_VERSION = "preview"


class Preview:
    def __init__(self, sweep: dict[str, Any], paper: dict[str, Any] | None) -> None:
        self._head = sweep["head"]
        self._rows = sweep["rows"]
        self.paper = paper
        self._order = [row[self._head["row_fields"].index("number")] for row in self._rows]

    def since(self, version: str | None) -> dict[str, Any]:
        answer = {"version": _VERSION, "now": time.time()}
        if version == _VERSION:
            return answer
        return {**answer, "head": self._head, "rows": self._rows, "order": self._order}


def preview_of(folder: Path) -> Preview | None:
    """Only if the sweep had ended when the report was written, and has not changed since."""
    if not (is_own(folder, JOURNAL) and is_own(folder, REPORT)):
        return None
    try:
        if (folder / JOURNAL).stat().st_size < LEAST_JOURNAL_BYTES:
            return None
        report = (folder / REPORT).read_text(encoding="utf-8")
        if page.part_of(report, "stamp") != page.stamp(folder):
            return None
        return Preview(page.part_of(report, "sweep"), page.part_of(report, "paper"))
    except (EOFError, LookupError, OSError, TypeError, ValueError, zlib.error):
        return None  # the journal has it all
