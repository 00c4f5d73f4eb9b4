"""Wording that messages share, and printing that is safe for any text."""

import contextlib
import sys
from collections.abc import Sequence


def count(amount: float, noun: str, plural: str | None = None) -> str:
    return f"{amount:g} {noun if amount == 1 else plural or noun + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def say(text: str, error: bool = False) -> None:
    """A closed pipe or a lost terminal must not cost the sweep."""
    stream = sys.stderr if error else sys.stdout
    with contextlib.suppress(OSError):
        print(encodable(text, stream.encoding), file=stream, flush=True)


def encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def first_line(error: str, most: int = 300) -> str:
    return printable(error.partition("\n")[0][:most])


def printable(text: str) -> str:
    """Users' text must not move the cursor or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
