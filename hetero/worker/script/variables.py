"""The variables that a script has set by the time of its `@hydra.main` call, and their digests.

They are looked for in the project's own modules, and in what the task has closed over.
"""

import argparse
import contextlib
import datetime
import enum
import functools
import glob
import hashlib
import itertools
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from hetero.own_code import is_installed, is_own_module
from hetero.record.code.snapshot import Snapshot

# A script may sit in a library's repository, whose source would take every trial long to read.
_MOST_SOURCE_BYTES = 512 << 10

# A module's name, or TASK, and then the names that lead from there to a variable.
VariablePath = tuple[str, ...]
TASK = "<task>"

_SCALARS = (int, float, complex, str, bytes, range, enum.Enum, PurePath, uuid.UUID)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
# Of a large value, only its size and so many of its parts are compared.
_MOST_PARTS = 2_000
_MOST_ELEMENTS = 100_000
_DEEPEST = 3
_METHODS = (classmethod, staticmethod, property, MemberDescriptorType)


def choose_modules(script: str, snapshot: Snapshot) -> tuple[str, ...]:
    """In the driver: the project's modules whose variables count, from the script outwards."""
    files = {}
    for name, module in imported_modules(list(sys.modules)).items():
        file = str(module.__file__)
        if not is_installed(file) and not is_own_module(name) and snapshot.frozen(file) != file:
            files[name] = file
    own = [name for name in files if name == "__main__" or not _came_from_pip(name, files[name])]
    sizes = {name: os.path.getsize(snapshot.frozen(files[name])) for name in own}

    def distance(name: str) -> tuple[bool, int, int]:
        return (
            name != "__main__",
            len(Path(os.path.relpath(files[name], script)).parts),
            sizes[name],
        )

    own.sort(key=distance)
    totals = itertools.accumulate(sizes[name] for name in own)
    return tuple(
        name for name, total in zip(own, totals, strict=True) if total <= _MOST_SOURCE_BYTES
    )


def imported_modules(names: Iterable[str]) -> dict[str, ModuleType]:
    """Those that are imported, from a file. Multiprocessing gives `__main__` a second name."""
    modules = ((name, sys.modules.get(name)) for name in names)
    return {
        name: module
        for name, module in modules
        if type(module) is ModuleType and vars(module).get("__name__") == name
        if isinstance(vars(module).get("__file__"), str)
    }


def module_sources(names: Iterable[str], snapshot: Snapshot) -> list[bytes]:
    files = (
        Path(snapshot.frozen(str(module.__file__))) for module in imported_modules(names).values()
    )
    return [file.read_bytes() for file in files if file.suffix == ".py" and file.is_file()]


def _came_from_pip(name: str, file: str) -> bool:
    """As with `pip install --target`, or a cluster's environment module."""
    depth = name.count(".") + file.endswith("__init__.py")
    parents = Path(file).parents
    return depth < len(parents) and _has_packages(str(parents[depth]))


@functools.cache
def _has_packages(folder: str) -> bool:
    return bool(glob.glob("*.dist-info", root_dir=folder))


@dataclass(frozen=True)
class Variable:
    """A name in a module, a class, an object or a closure's cell, to read and to set."""

    holder: Any
    name: str

    def get(self) -> Any:
        return getattr(self.holder, self.name, None)

    def set(self, value: Any) -> None:
        """A container is filled in place, since other modules may have imported it."""
        old = self.get()
        if type(old) is type(value) and isinstance(old, list):
            old[:] = value
        elif type(old) is type(value) and isinstance(old, dict | set):
            old.clear()
            old.update(value)
        elif isinstance(self.holder, type | FunctionType):
            setattr(self.holder, self.name, value)
        else:
            object.__setattr__(self.holder, self.name, value)  # also in a frozen dataclass


def of_module(
    module: ModuleType, own: Mapping[str, ModuleType]
) -> Iterator[tuple[VariablePath, Variable]]:
    """Its globals, and the attributes of its classes and objects. `own` is the project."""
    return _within(module, (module.__name__,), own)


def of_task(task: Any, own: Mapping[str, ModuleType]) -> Iterator[tuple[VariablePath, Variable]]:
    """The variables that the task and its decorators have closed over."""
    for depth, function in enumerate(_layers(task)):
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                path = (TASK, str(depth), name)
                value = cell.cell_contents
                yield path, Variable(cell, "cell_contents")
                if _is_holder(value, own) and not isinstance(value, type):
                    yield from _within(value, path, own, depth=2)


def names_in_functions(code: CodeType) -> set[str]:
    """All the globals and attributes that a module's functions and classes mention."""
    names = set[str]()
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names |= {*inner.co_names, *inner.co_freevars, *names_in_functions(inner)}
    return names


def digest(value: Any) -> str | None:
    """A hash to compare the value by. None unless it is plain data, or an array."""
    parts: list[str] = []
    try:
        _spell(value, parts)
    except (TypeError, ValueError, RuntimeError):
        return None
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def _layers(task: Any) -> Iterator[FunctionType]:
    """The task's functions, from its outermost decorator inwards."""
    for _ in range(20):
        if isinstance(task, FunctionType):
            yield task
        task = task.func if isinstance(task, partial) else getattr(task, "__wrapped__", None)


def _within(
    holder: Any, path: VariablePath, own: Mapping[str, ModuleType], depth: int = 1
) -> Iterator[tuple[VariablePath, Variable]]:
    for name, value in _attributes(holder).items():
        if not isinstance(name, str) or name.startswith("__") or type(value) in _METHODS:
            continue
        if type(value) is FunctionType and value.__defaults__ and value.__module__ == path[0]:
            yield (*path, name), Variable(value, "__defaults__")
        if _is_holder(value, own):
            imported = type(value) is type and value.__module__ != path[0]
            if depth < _DEEPEST and not imported:
                yield from _within(value, (*path, name), own, depth + 1)
        if type(value) is partial or not (callable(value) or issubclass(type(value), ModuleType)):
            yield (*path, name), Variable(holder, name)


def _attributes(holder: Any) -> dict[Any, Any]:
    slots = () if type(holder) is type else getattr(type(holder), "__slots__", ())
    filled = {name: getattr(holder, name) for name in slots if hasattr(holder, name)}
    return {**getattr(holder, "__dict__", {}), **filled}


def _is_holder(value: Any, own: Mapping[str, ModuleType]) -> bool:
    """Whether its attributes are variables too.

    It goes by `type` alone: a lazy proxy would load itself for `isinstance`.
    """
    kind = value if type(value) is type else type(value)
    ours = kind.__module__ in own or type(value) in (argparse.Namespace, SimpleNamespace)
    return ours and not issubclass(kind, enum.Enum | FunctionType)


def _spell(value: Any, parts: list[str]) -> None:
    kind = type(value)
    parts.append(kind.__name__)
    if value is None or issubclass(kind, _SCALARS + _TIMES):
        parts.append(repr(value[:_MOST_ELEMENTS] if kind in (str, bytes) else value))
    elif issubclass(kind, list | tuple | dict | set | frozenset):
        parts.append(str(len(value)))
        items = value.items() if isinstance(value, dict) else value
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


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    torch = sys.modules.get("torch")
    if not numpy:
        return False
    if torch and issubclass(type(value), torch.Tensor):
        return True
    return issubclass(type(value), (numpy.ndarray, numpy.generic))
