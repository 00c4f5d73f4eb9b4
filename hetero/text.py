"""Wording that messages share, and printing that is safe for any text."""

import contextlib
import sys
from collections.abc import Sequence

from hetero.secrets import active_secrets


def count(amount: float, noun: str, plural: str | None = None) -> str:
    return f"{amount:g} {noun if amount == 1 else plural or noun + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def some_of(names: Sequence[str], most: int = 10) -> str:
    """The first names, and how many are left out."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def say(text: str, error: bool = False) -> None:
    """Prints a line, with no secret. A closed pipe or a lost terminal must not cost the sweep."""
    stream = sys.stderr if error else sys.stdout
    with contextlib.suppress(OSError):
        print(encodable(active_secrets().mask(text), stream.encoding), file=stream, flush=True)


def encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def first_line(error: str, most: int = 300) -> str:
    return printable(error.partition("\n")[0][:most])


def printable(text: str) -> str:
    """Blanks the control characters, so that users' text can't move the cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
