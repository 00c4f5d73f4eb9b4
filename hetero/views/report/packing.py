"""The page's data as JSON that a browser reads exactly."""

import base64
import gzip
import json
import math
import re
from typing import Any

from hetero.views.wording.notation import spell

_EXACT_IN_A_BROWSER = 2**53
_READS_AS_NO_TEXT = re.compile(
    r'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|true|false|null|nan|-?inf|["\[{].*|'
)
# What the page shows for a value: a finite number, or else a text.
Cell = float | str


def cell(value: Any) -> Cell:
    """Text that reads like another kind of value is quoted, so that '1' and 1 stay apart."""
    kind = type(value)
    if math.isfinite(value) if kind is float else kind is int and abs(value) <= _EXACT_IN_A_BROWSER:
        return value
    if kind is str and (value != value.strip() or _READS_AS_NO_TEXT.fullmatch(value)):
        return json.dumps(value, ensure_ascii=False)
    return spell(value)


def as_json(data: Any) -> bytes:
    """A lone surrogate becomes the escape that JSON has for it."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def squeezed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()


def unsqueezed(text: str) -> bytes:
    return gzip.decompress(base64.b64decode(text))
