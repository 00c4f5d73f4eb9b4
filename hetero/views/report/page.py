"""The page as one file: its markup, style, script and charting library, and its data as JSON."""

import base64
import functools
import gzip
import hashlib
import json
import math
from collections.abc import Callable, Collection
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from hetero.views.wording.notation import equal_numbers, spell, spell_exactly

_STATIC = Path(__file__).with_name("static")
# They share one scope, and each uses only those before it while it loads.
_SCRIPTS = (
    *("dom", "text", "address", "source", "columns", "sweep", "filter", "colours", "chart"),
    *("header", "progress", "overview", "importance", "parallel", "keys", "curves", "timeline"),
    *("use", "table", "trial", "compare", "sweeps", "steering", "main"),
)
# Up to this size, data stays text that grep can search.
_MOST_PLAIN_BYTES = 500_000
_EXACT_IN_A_BROWSER = 2**53
# What the page shows for a value: a finite number, or else a text.
Cell = float | str


def live() -> str:
    """The page that asks a server for its data."""
    return _render("hetero", "'self'", "", {})


def standalone(head: dict[str, Any], parts: dict[str, Any]) -> str:
    """The page with its data inside, for report.html."""
    return _render(f"{head['title']} · hetero", "'none'", head["verdict"], parts)


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M} UTC"


def _render(title: str, connect: str, verdict: str, parts: dict[str, Any]) -> str:
    script = _script()
    library, library_hash = _library()
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(_read("page.html")).render(
        title=title,
        connect=connect,
        verdict=verdict,
        style=_read("page.css"),
        script=script,
        hashes=[_hash(script), library_hash],
        parts=[(name, *_packed(data)) for name, data in parts.items()],
        library=library,
    )


def _script() -> str:
    script = "\n".join(_read(f"script/{name}.js") for name in _SCRIPTS)
    return f'(() => {{\n"use strict";\n{script}}})();\n'


def _packed(data: Any) -> tuple[str, str]:
    """Its media type, and text that can't end the element that holds it."""
    content = as_json(data)
    if len(content) > _MOST_PLAIN_BYTES:
        return "application/gzip", _compressed(content)
    return "application/json", content.decode().replace("<", "\\u003c")


@functools.cache
def _library() -> tuple[str, str]:
    source = get_plotlyjs()
    return _compressed(source.encode()), _hash(source)


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def cell(value: Any) -> Cell:
    """A value as a browser reads it exactly.

    Text that reads like another kind of value is quoted, so that '1' and 1 stay apart.
    """
    kind = type(value)
    if kind is float and math.isfinite(value):
        return value
    if kind is int and abs(value) <= _EXACT_IN_A_BROWSER:
        return value
    return spell_exactly(value) if kind is str else spell(value)


def cell_among(values: Collection[Any]) -> Callable[[Any], Cell]:
    """`cell` for the values of one key. A browser reads 1.0 as 1, so beside that it is a text."""
    twins = equal_numbers(values)
    if not twins:
        return cell
    return lambda value: repr(value) if type(value) is float and value in twins else cell(value)


def as_json(data: Any) -> bytes:
    """Strict JSON, in which a lone surrogate becomes the escape that JSON has for it."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _compressed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()
