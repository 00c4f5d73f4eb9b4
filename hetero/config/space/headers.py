"""Finds a `# @package` line that Hydra passes over, which puts a file's keys in the wrong place."""

import re
from pathlib import Path

from hetero.errors import UsageError

_MEANT = re.compile(
    r"\s*#[#\s]*(@\s*package\b:?\s*\S*|package:?\s+_(global|group|here)_\S*)\s*(#.*)?",
    re.IGNORECASE,
)


def ignored_header(file: str, shown_as: str) -> str | None:
    """A warning, for a file in which Hydra has found no package."""
    if not Path(file).is_file():
        return None
    text = Path(file).read_text(encoding="utf-8", errors="replace")
    if re.match(r"\ufeff\s*#\s*@package\s", text):
        raise UsageError(
            f"{shown_as} starts with a byte-order mark, which hides its '# @package' line from "
            "Hydra. Save the file as UTF-8 without a byte-order mark (BOM)."
        )
    for number, line in enumerate(text.split("\n"), 1):
        if _MEANT.fullmatch(line):
            return (
                f"Hydra ignores '{line.strip()}' in {shown_as}, line {number}. It counts only as "
                "the file's first line, above any comment or ---, and spelled '# @package NAME'."
            )
    return None
