"""Users' text in Markdown, LaTeX and CSV, where it has to stay text."""

import re
import unicodedata
from collections.abc import Sequence

from hetero.text import printable

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a row's end, LaTeX would take these for an option of \\.
    **{character: f"{{{character}}}" for character in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "\N{EN DASH}": "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The rows are escaped already, and the first is the head."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def escape_markdown(text: str) -> str:
    # An underscore inside a word, as in val_loss, is no emphasis.
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])|^#"
    return re.sub(special, r"\\\g<0>", printable(text))


def escape_csv(text: str) -> str:
    """Keep a spreadsheet from running text that starts like a formula."""
    text = printable(text)
    is_number = re.fullmatch(r"-[\d.]+(e-?\d+)?", text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number:
        return "'" + text
    return text


def escape_latex(text: str) -> str:
    """`text` in ASCII, so that every engine compiles it with no package but booktabs."""
    composed = unicodedata.normalize("NFC", printable(text))
    # Two hyphens in a row would become a dash.
    return "".join(
        "-{}" if character == following == "-" else _latex_character(character)
        for character, following in zip(composed, composed[1:] + " ", strict=False)
    )


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFKD", character)
    base = parts[0]
    accent = parts[1:]
    if base.isascii() and base.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{base}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(base, ""))
    if greek and "\u03b1" <= base <= "\u03c9":
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"{{[U+{ord(character):04X}]}}"
