"""How a figure looks: fonts, Matplotlib's settings, and each series' colour, dashes and marker."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib import colormaps, font_manager
from matplotlib.colors import to_hex

from hetero.text import printable
from hetero.views.runs.sweeps import Labels

# It comes with Matplotlib, so a figure looks the same on every machine.
_FONT = "DejaVu Sans"
LETTERS_PER_INCH = 16

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": True,
    "axes.formatter.limits": (-4, 6),
    "figure.labelsize": 8,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.borderpad": 0.25,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1.3,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.3,
    "lines.markeredgewidth": 0.8,
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    **{f"{axis}tick.minor.size": 1.4 for axis in "xy"},
    **{f"{axis}tick.minor.width": 0.4 for axis in "xy"},
    # TrueType: publishers refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
    # Without it, an SVG's ids are random.
    "svg.hashsalt": "hetero",
    "savefig.dpi": 300,
}

# From Paul Tol's schemes for colour-blind readers. The first five also differ in lightness.
_COLORS = ("#004488", "#ddaa33", "#bb5566", "#44aa99", "#000000", "#88ccee", "#882255", "#999933")
# Their numbers have no factor in common with that of the colours, so no two looks are the same.
_DASHES = ((), (4, 1.4), (1, 1.1), (5, 1.2, 1, 1.2), (2.2, 2.2))
_MARKERS = ("o", "s", "^", "D", "v", "P", "<")


class Fonts:
    """The fonts that have the characters of `texts`. `missing` has those that no font here has."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.families = [_FONT]
        own = font_manager.findfont(font_manager.FontProperties(family=[_FONT]))
        self.missing = _lacking(own, set(_plain("".join(texts))))
        if not self.missing:
            return
        for name, file in _installed():
            lacking = _lacking(file, self.missing)
            if lacking != self.missing:
                self.families.append(name)
                self.missing = lacking

    def wrap(self, text: str, width: int = 60) -> str:
        """A user's text as Matplotlib must get it, in lines of at most `width` characters.

        A dollar sign starts no formula.
        """
        spelled = "".join(f"[U+{ord(c):04X}]" if c in self.missing else c for c in _plain(text))
        return "\n".join(textwrap.wrap(spelled, max(width, 8))).replace("$", r"\$")


def _plain(text: str) -> str:
    encodable = text.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", printable(encodable))


def _installed() -> list[tuple[str, str]]:
    """The names and files of the fonts to fall back on.

    Only TrueType can be embedded as such. Matplotlib's other fonts are for formulas.
    """
    bundled = Path(matplotlib.get_data_path())
    return sorted(
        (font.name, font.fname)
        for font in font_manager.fontManager.ttflist
        if font.fname.lower().endswith(".ttf")
        and (font.style, font.weight) == ("normal", 400)
        and not Path(font.fname).is_relative_to(bundled)
    )


def _lacking(file: str, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(file)
    except (OSError, RuntimeError):  # it has gone since Matplotlib listed it
        return characters
    return {character for character in characters if not font.get_char_index(ord(character))}


@contextmanager
def paper_style(fonts: Fonts) -> Iterator[None]:
    """Use the settings for a figure that is printed at its own size, and none of the user's.

    Matplotlib reads them until the figure is saved.
    """
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "font.family": fonts.families})
        yield


class SeriesStyle(NamedTuple):
    """How one value of the colour's keys is drawn, the same in every panel."""

    color: str
    dashes: tuple[float, ...]
    marker: str


def series_styles(values: Sequence[Labels]) -> dict[Labels, SeriesStyle]:
    """A style for each value. Numbers, which come in rising order, go from dark to light."""
    colors: Sequence[str] = _COLORS
    if len(values) > 3 and all(len(value) == 1 and _is_number(value[0]) for value in values):
        shades = (0.85 * index / (len(values) - 1) for index in range(len(values)))
        colors = [to_hex(colormaps["viridis"](shade)) for shade in shades]
    return {
        value: SeriesStyle(
            colors[n % len(colors)], _DASHES[n % len(_DASHES)], _MARKERS[n % len(_MARKERS)]
        )
        for n, value in enumerate(values)
    }


def _is_number(label: str) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True
