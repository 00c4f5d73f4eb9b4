"""How the experiment turns down its input, and the checks of single config values."""

import os
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path


class ExperimentError(ValueError):
    """Input that can't be trained on. The message says what was found and what is needed."""


def whole_number(key: str, value: Any, minimum: int) -> int:
    """`value` as an int. A whole float counts, because `1e2` on a command line is one."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not float(value).is_integer() or value < minimum:
        raise ExperimentError(f"{key} is {value!r}; it must be a whole number, {minimum} or more.")
    return int(value)


def true_or_false(key: str, value: Any) -> bool:
    """`value` as a bool; null is false. Text is refused, because `no` would count as true."""
    if value is not None and not isinstance(value, bool):
        raise ExperimentError(f"{key} is {value!r}; it must be true or false.")
    return bool(value)


def describe(value: Any) -> str:
    """The type of `value`, with its shape or the types of its items."""
    name = type(value).__name__
    if isinstance(value, tuple | list):
        shown = ", ".join(type(item).__name__ for item in value[:4])
        if len(value) > 4:
            shown += ", ..."
        return f"a {name} of ({shown})"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"a {value.dtype} {name} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a value of type {name}"


def existing_file(path: str | Path, pattern: str) -> Path:
    """The file that `data.path` names, relative to where the command was typed.

    If there is none, the error lists the files beside it that match `pattern`.
    """
    file = Path(to_absolute_path(os.path.expanduser(str(path))))
    if not file.is_file():
        nearby = ", ".join(sorted(each.name for each in file.parent.glob(pattern))[:10])
        hint = f" Its folder has: {nearby}." if nearby else ""
        raise ExperimentError(f"data.path: there is no file {file}.{hint}")
    return file
