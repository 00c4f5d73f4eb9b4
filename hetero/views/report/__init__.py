"""report.html: one file that opens offline.

The charts are SVG that is drawn here. A plotting library would take longer to import than the whole
report takes to write, or add megabytes of script to each file.
"""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hetero.errors import Refusal
from hetero.record.files import write_whole
from hetero.record.state import SweepState
from hetero.text import count
from hetero.views.history import read_history
from hetero.views.notation import duration, is_number, spell
from hetero.views.report import curves, overview, parameters, provenance, timeline, trials, use

__all__ = ["write_report"]

REPORT = "report.html"
_TEMPLATES = Path(__file__).with_name("templates")


def write_report(folder: Path) -> Path:
    """Write the report of the sweep in `folder`, finished or not, and give its path."""
    folder, charted = Path(folder), set[str]()

    def keep(metrics: dict[str, Any], state: SweepState) -> dict[str, Any]:
        """A task may report thousands of metrics. Only those that get a chart are held."""
        charted.update(state.objective.metrics)
        for name, value in metrics.items():
            if len(charted) >= curves.MOST_CHARTS:
                break
            if is_number(value):
                charted.add(name)
        return {name: value for name, value in metrics.items() if name in charted}

    history = read_history(folder, keep)
    looks = trials.looks(history)
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters.update(duration=duration, spell=spell, counted=count)
    page = environment.get_template("report.html").render(
        style=(_TEMPLATES / "report.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        overview=overview.describe(history),
        timeline=timeline.draw(history, looks),
        moves=timeline.moves(history),
        curves=curves.draw(history, looks),
        parameters=parameters.draw(history, looks),
        groups=use.by_group(history),
        speeds=use.speeds(history),
        table=trials.table(history, looks),
        failures=trials.failures(history),
        provenance=provenance.describe(history),
        looks=trials.LOOKS,
    )
    try:
        write_whole(folder / REPORT, page)
    except OSError as error:
        raise Refusal(f"{folder / REPORT} can't be written: {error.strerror}.") from None
    return folder / REPORT
