"""`# @package` lines that Hydra passes over, which leaves a file's keys in the wrong place."""

import re
from dataclasses import dataclass
from pathlib import Path

from hetero.errors import UsageError

_MEANT_AS_HEADER = re.compile(
    r"\s*#[#\s]*(?:@\s*package\b:?\s*(\S*)|package:?\s+(_(?:global|group|here)_\S*))\s*(?:#.*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class IgnoredHeader:
    """A line that looks like a file's `# @package` header, but that Hydra hasn't read as one."""

    line: str
    # The file and the line's number.
    place: str
    package: str

    def __str__(self) -> str:
        return (
            f"Hydra ignores '{self.line}' in {self.place}. It counts only as the file's first "
            "line, above any comment or ---, and spelled '# @package NAME'."
        )

    def would_move(self, package: str) -> bool:
        """Whether it was meant to put the keys somewhere else than in that package."""
        is_commented_out = re.match(r"#\s+#", self.line)
        if is_commented_out or not self.package or re.search("_(group|here|name)_", self.package):
            return False
        return self.package.removeprefix("_global_").lstrip(".") != package


def ignored_header(file: str, shown_as: str) -> IgnoredHeader | None:
    """The line that seems to name a package, in a file for which Hydra has found none."""
    if not Path(file).is_file():
        return None
    text = Path(file).read_text(encoding="utf-8", errors="replace")
    if re.match(r"\ufeff\s*#\s*@package\s", text):
        raise UsageError(
            f"{shown_as} starts with a byte-order mark, which hides its '# @package' line from "
            "Hydra. Save the file as UTF-8 without a byte-order mark (BOM)."
        )
    for number, line in enumerate(text.split("\n"), 1):
        found = _MEANT_AS_HEADER.fullmatch(line)
        if found:
            package = found[1] or found[2] or ""
            return IgnoredHeader(line.strip(), f"{shown_as}, line {number}", package)
    return None
