"""Wording that messages share."""

from collections.abc import Sequence


def count(amount: float, noun: str, plural: str | None = None) -> str:
    return f"{amount:g} {noun if amount == 1 else plural or noun + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
