"""Writes a figure whole or not at all, with no date in it."""

import io
import os
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

from hetero.errors import UsageError

_NO_DATE: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
    "png": {},
}


def format_of(path: Path) -> str:
    suffix = path.suffix[1:].lower()
    if suffix not in _NO_DATE:
        raise UsageError(f"-o is '{path}', but its suffix must be .pdf, .svg or .png.")
    return suffix


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    kind = format_of(path)
    figure.savefig(content, format=kind, metadata=_NO_DATE[kind])
    # A link, such as one into the paper's folder, stays a link.
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".figure-{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.getvalue())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"{path} can't be written: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
