"""Wording that messages share, and printing that is safe for any text."""

import contextlib
import re
import sys
from collections.abc import Sequence

from hetero.secrets import active_secrets

# For a terminal that lacks them. The escape of a minus would run into the digits after it.
_IN_ASCII = {"\N{MINUS SIGN}": "-", "\N{GREEK SMALL LETTER RHO}": "rho", "≥": ">="}


def count(amount: float, noun: str, plural: str | None = None) -> str:
    return f"{amount:g} {noun if amount == 1 else plural or noun + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def some_of(names: Sequence[str], most: int = 10) -> str:
    """The first names, and how many are left out."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def all_of(conditions: Sequence[str]) -> str:
    """Joins conditions into one that means the same."""
    if len(conditions) == 1:
        return conditions[0]
    return " and ".join(f"({one})" if re.search(r"\b(or|if)\b", one) else one for one in conditions)


def say(text: str, error: bool = False) -> None:
    """Prints a line, with no secret. A closed pipe or a lost terminal must not cost the sweep."""
    stream = sys.stderr if error else sys.stdout
    with contextlib.suppress(OSError):
        print(encodable(active_secrets().mask(text), stream.encoding), file=stream, flush=True)


def encodable(text: str, encoding: str | None) -> str:
    encoding = encoding or "utf-8"
    for sign, plain in _IN_ASCII.items():
        if sign in text and not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def first_line(error: str, most: int = 300) -> str:
    return printable(error.partition("\n")[0][:most])


def printable(text: str) -> str:
    """Blanks the control characters, so that users' text can't move the cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
