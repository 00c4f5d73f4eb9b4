"""Pickles a config or a result for a process that has run the same script.

Job folders hold pickles that name `_find_named` and `_find_alike`, so those must stay as they are.
"""

import contextlib
import enum
import io
import marshal
import pickle
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle


def dump(value: object) -> bytes:
    """By reference where possible, so that a rank gets its own script's classes and no copies."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _dump_with(_FindingClasses, value, io.BytesIO())


def dump_by_value(value: object, file: io.BytesIO | None = None) -> bytes:
    """With copies of the script's classes and functions, for a process that hasn't run it."""
    return _dump_with(_KeepingFileNames, value, file or io.BytesIO())


class BoundedBuffer(io.BytesIO):
    """Breaks off the pickling of something too large, such as a data set, by an OverflowError."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise OverflowError
        return super().write(data)


def _dump_with(pickler: type[cloudpickle.Pickler], value: object, file: io.BytesIO) -> bytes:
    pickler(file).dump(value)
    return file.getvalue()


class _KeepingFileNames(cloudpickle.Pickler):
    """Keeps code's file names, where cloudpickle would leave "<dynamic-code>" in tracebacks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _FindingClasses(_KeepingFileNames):
    """Pickles a class so that the other process looks for its own.

    A class that was made on the spot has no name to import, but the script has made it again. With
    a copy in its place, `cfg.kind is Kind.fast` and `isinstance` would be false.
    """

    def reducer_override(self, value: Any) -> Any:
        in_script = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not (in_script or isinstance(value, type)):
            return reduced
        if _is_named(value):
            return _find_named, (value.__module__, value.__qualname__, _copy_of(value))
        if isinstance(value, FunctionType) or value.__module__ == "builtins":
            return reduced
        base = value.__bases__[0]
        looks = _looks(value)
        alike = _classes_like(base, looks)
        return _find_alike, (base, looks, alike.index(value), len(alike), _copy_of(value))


def _copy_of(value: object) -> bytes | None:
    with contextlib.suppress(Exception):
        return dump_by_value(value)
    return None


def _lookup(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_named(value: Any) -> bool:
    return _lookup(value.__module__, value.__qualname__) is value


def _find_named(module: str, name: str, copy: bytes | None) -> Any:
    """A notebook's classes and functions are in no other process."""
    return _lookup(module, name) or _load_copy(name, copy)


def _looks(kind: type) -> tuple[str, ...]:
    members = getattr(kind, "__members__", None) or vars(kind).get("__annotations__", ())
    return kind.__module__, kind.__qualname__, *map(str, members)


def _classes_like(base: type, looks: tuple[str, ...]) -> list[type]:
    """In the order in which they were made."""
    kinds: list[type] = type.__subclasses__(base)
    return [kind for kind in kinds if kind.__qualname__ == looks[1] and _looks(kind) == looks]


def _find_alike(
    base: type, looks: tuple[str, ...], index: int, count: int, copy: bytes | None
) -> Any:
    alike = _classes_like(base, looks)
    if len(alike) == count:
        return alike[index]
    if issubclass(base, enum.Enum) and len(alike) > 1:
        raise pickle.UnpicklingError(
            f"The config has an enum {looks[1]}, but the script has made {len(alike)} such enums "
            f"here and {count} in the driver. Define it once, with a class statement."
        )
    if issubclass(base, enum.Enum) and alike:
        return alike[0]
    return _load_copy(looks[1], copy)


def _load_copy(name: str, copy: bytes | None) -> Any:
    if copy is None:
        raise pickle.UnpicklingError(f"{name} is neither in this process, nor can it be pickled.")
    return pickle.loads(copy)
