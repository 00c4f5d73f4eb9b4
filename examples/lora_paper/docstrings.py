"""A data set that every Python has: the first lines of its library's docstrings, by topic."""

import random
import re
import sysconfig
from pathlib import Path

# For each topic: the modules that are split into three parts, and others, for a harder test.
TOPICS = {
    "network": (
        "http urllib socket socketserver ssl smtplib ftplib ipaddress",
        "imaplib poplib xmlrpc wsgiref",
    ),
    "files": ("os pathlib shutil tarfile zipfile _pyio", "tempfile glob gzip bz2 lzma filecmp"),
    "numbers": ("_pydecimal statistics numbers", "fractions random"),
    "graphics": ("tkinter", "turtle"),
}
# Of every ten lines of the first modules.
_PARTS = {"train": range(6), "validation": range(6, 8), "held_out": range(8, 10)}
_FIRST_LINE = re.compile(r':\n +r?"""\s*([A-Z][^\n"]{20,})')


def load(part: str, rows: int) -> list[tuple[str, int]]:
    """Up to so many lines of each topic, with its number. `other_modules` is a fourth part."""
    found = []
    for topic, (modules, others) in enumerate(TOPICS.values()):
        lines = _lines(modules)
        if part == "other_modules":
            lines = [line for line in _lines(others) if line not in lines]
        else:
            lines = [line for index, line in enumerate(lines) if index % 10 in _PARTS[part]]
        found += [(line, topic) for line in lines[:rows]]
    return found


def _lines(modules: str) -> list[str]:
    """Each once, in an order that is the same in every run."""
    library = Path(sysconfig.get_path("stdlib"))
    patterns = (pattern for name in modules.split() for pattern in (f"{name}.py", f"{name}/*.py"))
    files = (file for pattern in patterns for file in library.glob(pattern))
    lines = sorted(
        {line for file in files for line in _FIRST_LINE.findall(file.read_text("utf-8"))}
    )
    random.Random(0).shuffle(lines)
    return lines
