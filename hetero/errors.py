"""How hetero says no, and how it reads others' errors."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hetero.secrets import active_secrets

REFUSED = 2


class UsageError(Exception):
    """Input that can't be run. The message says what was asked, what there is and what to do."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice closest to `word`, with a leading space, or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""


def with_causes(error: BaseException) -> list[BaseException]:
    """The error and all that are behind it, each once, since they may form a circle."""
    errors = [error]
    for each in errors:
        members = getattr(each, "exceptions", None)  # of an ExceptionGroup
        behind = (each.__cause__, each.__context__, *(members if type(members) is tuple else ()))
        for other in behind:
            if isinstance(other, BaseException) and all(other is not known for known in errors):
                errors.append(other)
    return errors


@contextmanager
def exit_on_usage_error() -> Iterator[None]:
    """Turn a refusal into one message and exit status 2."""
    try:
        yield
    except UsageError as refusal:
        print(active_secrets().mask(f"hetero: {refusal}"), file=sys.stderr)
        raise SystemExit(REFUSED) from None
