"""`${hetero:NAME}`: the context's fields, for a config."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from hetero.errors import suggestion
from hetero.worker.context import Context
from hetero.worker.reporting import get_context

NAMES = tuple(field.name for field in fields(Context) if not field.name.startswith("_"))

_placing = False


@contextmanager
def before_placement() -> Iterator[None]:
    """Refuses every `${hetero:...}` inside, where the sweep reads `hydra.*` keys.

    Those may point at other keys, so a key's own name doesn't tell.
    """
    global _placing
    outer = _placing
    _placing = True
    try:
        yield
    finally:
        _placing = outer


def resolve(name: str, key: str) -> Any:
    """The value of `${hetero:name}` at the config's `key`."""
    if name not in NAMES:
        raise ValueError(
            f"${{hetero:{name}}} in '{key}' is unknown.{suggestion(name, NAMES)} "
            f"The names are: {', '.join(NAMES)}."
        )
    if _placing or key.startswith("hydra."):
        raise ValueError(
            f"${{hetero:{name}}} can't be used under hydra.* (here through '{key}'): those keys "
            "are read before a trial is placed. For the trial's number use ${hydra.job.num}."
        )
    value = getattr(get_context(), name)
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value
