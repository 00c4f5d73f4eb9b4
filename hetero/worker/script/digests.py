"""Hashes by which a value is compared with another process's."""

import contextlib
import datetime
import enum
import hashlib
import itertools
import logging
import sys
import uuid
from functools import partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

_SCALARS = (int, float, complex, str, bytes, range, enum.Enum, PurePath, uuid.UUID)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
# Of a large value, only its size and so many of its parts are compared.
_MOST_PARTS = 2_000
_MOST_ELEMENTS = 100_000


def digest(value: Any) -> str | None:
    """A hash to compare the value by. None unless it is plain data, or an array."""
    parts: list[str] = []
    try:
        _spell(value, parts)
    except (TypeError, ValueError, RuntimeError):
        return None
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def content(value: Any) -> str | None:
    """A hash of the data inside an object, such as a model's weights or a subset's indices.

    Its single numbers and texts don't count: a logger or a client has those of its process.
    """
    found = []
    pending = [value]
    for part in itertools.islice(pending, _MOST_PARTS):
        kind = type(part)
        if _is_array(part) or _is_table(part):
            with contextlib.suppress(Exception):
                found.append(
                    digest(part.detach().ravel()[:1000].cpu() if _is_tensor(part) else part)
                )
        elif kind in (list, tuple) and _is_column(part):
            found.append(digest(part))
        elif issubclass(kind, list | tuple | dict):
            parts = dict.values(part) if issubclass(kind, dict) else part
            pending += itertools.islice(parts, 100)
        elif not issubclass(kind, FunctionType | type | ModuleType | logging.Logger):
            with contextlib.suppress(AttributeError):
                fields = object.__getattribute__(part, "__dict__")
                found += [
                    digest(fields[name]) for name in ("seed", "random_state") if name in fields
                ]
                pending += fields.values()
    return digest(found) if found else None


def _spell(value: Any, parts: list[str]) -> None:
    kind = type(value)
    parts.append(kind.__name__)
    if value is None or issubclass(kind, _SCALARS + _TIMES):
        parts.append(repr(value[:_MOST_ELEMENTS] if kind in (str, bytes) else value))
    elif issubclass(kind, list | tuple | dict | set | frozenset):
        parts.append(str(len(value)))
        items = dict.items(value) if isinstance(value, dict) else value
        if isinstance(value, set | frozenset):
            items = sorted(value, key=repr)
        for item in items:
            if len(parts) > _MOST_PARTS:
                return
            _spell(item, parts)
    elif kind is partial:
        _spell((value.args, value.keywords), parts)
    elif kind in (DictConfig, ListConfig):
        _spell(OmegaConf.to_container(value), parts)
    elif _is_a(value, "torch", "device"):
        parts.append(str(value))
    elif _is_table(value):
        parts.append(str(value.shape))
        _spell(sys.modules["pandas"].util.hash_pandas_object(value.head(_MOST_PARTS)).values, parts)
    elif _is_array(value):
        array = sys.modules["numpy"].asarray(value)
        if array.dtype.hasobject:
            raise TypeError("its bytes are addresses")
        parts += [
            str(array.shape),
            hashlib.sha256(array.flat[:_MOST_ELEMENTS].tobytes()).hexdigest(),
        ]
    else:
        raise TypeError("no plain data")


def _is_column(values: Any) -> bool:
    """Whether the list is data, such as indices or file names, and no handful of settings."""
    if len(values) > 20:
        return issubclass(type(values[0]), _SCALARS) or _is_array(values[0])
    return len(values) > 3 and type(values[0]) in (int, float)


def _is_array(value: Any) -> bool:
    return "numpy" in sys.modules and (
        _is_tensor(value) or _is_a(value, "numpy", "ndarray", "generic")
    )


def _is_tensor(value: Any) -> bool:
    return _is_a(value, "torch", "Tensor")


def _is_table(value: Any) -> bool:
    return _is_a(value, "pandas", "DataFrame", "Series")


def _is_a(value: Any, module: str, *kinds: str) -> bool:
    """`isinstance`, for a library that may not be imported."""
    library = sys.modules.get(module)
    return any(issubclass(type(value), getattr(library, kind, ())) for kind in kinds)
