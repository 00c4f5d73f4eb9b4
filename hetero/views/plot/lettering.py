"""Users' text as Matplotlib must get it, to draw it as it is."""

import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import matplotlib
from matplotlib import font_manager

from hetero.views.wording.phrases import printable

# It comes with Matplotlib, so a figure looks the same on every machine.
_FONT = "DejaVu Sans"
LETTERS_PER_INCH = 16


class Lettering:
    """Finds fonts for the characters of `texts`."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.fonts = [_FONT]
        own = font_manager.findfont(font_manager.FontProperties(family=[_FONT]))
        self.missing = _lacking(own, set(_plain("".join(texts))))
        for name, file in _installed() if self.missing else ():
            lacking = _lacking(file, self.missing)
            if lacking != self.missing:
                self.fonts.append(name)
                self.missing = lacking

    def __call__(self, text: str, width: int = 60) -> str:
        """In lines of at most `width` characters. A dollar sign starts no formula."""
        spelled = "".join(f"[U+{ord(c):04X}]" if c in self.missing else c for c in _plain(text))
        return "\n".join(textwrap.wrap(spelled, max(width, 8))).replace("$", r"\$")


def _plain(text: str) -> str:
    encodable = text.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", printable(encodable))


def _installed() -> list[tuple[str, str]]:
    """Only TrueType can be embedded as such. Matplotlib's other fonts are for formulas."""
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
