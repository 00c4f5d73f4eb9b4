"""`hetero appendix`: what was searched, what was chosen, and what that has cost."""

from collections.abc import Sequence
from pathlib import Path

from hetero.views.appendix.facts import gather
from hetero.views.appendix.formats import FORMATS
from hetero.views.runs.sweeps import read_histories


def make_appendix(folders: Sequence[Path], format: str = "markdown") -> str:
    """The appendix as text that ends in a newline."""
    return FORMATS[format](gather(read_histories(folders, keep=lambda metrics, state: {})))
