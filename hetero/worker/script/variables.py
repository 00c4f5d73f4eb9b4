"""The variables that a script has set by the time of its `@hydra.main` call.

They are looked for in the project's own modules, and in what the task has closed over.
"""

import argparse
import contextlib
import enum
import functools
import glob
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from hetero.own_code import is_installed, is_own_module
from hetero.record.code.snapshot import Snapshot
from hetero.worker.script.digests import digest

# A script may sit in a library's repository, whose source would take every trial long to read.
_MOST_SOURCE_BYTES = 512 << 10

# A module's name, TASK or ENVIRONMENT, and then the names that lead from there to a variable.
VariablePath = tuple[str, ...]
TASK = "<task>"
ENVIRONMENT = "<environment>"

_DEEPEST = 3
# The entries of a dict up to this size are variables of their own.
_MOST_ENTRIES = 50
_METHODS = (classmethod, staticmethod, property, MemberDescriptorType)
_DEFINITIONS = (FunctionType, type, ModuleType)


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


def module_sources(names: Iterable[str], snapshot: Snapshot) -> dict[str, bytes]:
    modules = imported_modules(names).items()
    files = {name: Path(snapshot.frozen(str(module.__file__))) for name, module in modules}
    return {name: f.read_bytes() for name, f in files.items() if f.suffix == ".py" and f.is_file()}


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
    """A name in a module, a class, an object, a dict or a closure's cell, to read and to set."""

    holder: Any
    name: str

    def get(self) -> Any:
        if _has_entries(self.holder):
            return self.holder.get(self.name)
        return getattr(self.holder, self.name, None)

    def set(self, value: Any) -> None:
        """A container is filled in place, since other modules may have imported it."""
        old = self.get()
        if type(old) is type(value) and isinstance(old, list):
            old[:] = value
        elif type(old) is type(value) and isinstance(old, dict | set):
            old.clear()
            old.update(value)
        elif _has_entries(self.holder):
            self.holder[self.name] = value
        elif isinstance(self.holder, type | FunctionType):
            setattr(self.holder, self.name, value)
        else:
            object.__setattr__(self.holder, self.name, value)  # also in a frozen dataclass

    def digest(self) -> str | None:
        """That of its value. Where the entries are variables too, that of their keys."""
        value = self.get()
        return digest(list(value) if _is_record(value) else value)


def of_program(
    task: Any, modules: Iterable[str], exported: Iterable[str]
) -> dict[VariablePath, Variable]:
    """The variables of the task and of the project's `modules`, and those of the environment."""
    own = imported_modules(modules)
    found = dict(_of_task(task, own))
    for module in own.values():
        found.update(of_module(module, own))
    for name in sorted(exported):
        found[ENVIRONMENT, "environ", name] = Variable(os.environ, name)
    return found


def spelling(path: VariablePath) -> VariablePath:
    """The names by which the source gets to the variable."""
    return path[2:] if path[0] == TASK else path[1:]


def of_module(
    module: ModuleType, own: Mapping[str, ModuleType]
) -> Iterator[tuple[VariablePath, Variable]]:
    """Its globals, and the attributes of its classes and objects. `own` is the project."""
    return _within(module, (module.__name__,), own)


def _of_task(task: Any, own: Mapping[str, ModuleType]) -> Iterator[tuple[VariablePath, Variable]]:
    """The variables that the task and its decorators have closed over."""
    for depth, function in enumerate(_layers(task)):
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                path = (TASK, str(depth), name)
                value = cell.cell_contents
                yield path, Variable(cell, "cell_contents")
                if _is_record(value) or (_is_holder(value, own) and not isinstance(value, type)):
                    yield from _within(value, path, own, depth=2)


def _layers(task: Any) -> Iterator[FunctionType]:
    """The task's functions, from its outermost decorator inwards."""
    for _ in range(20):
        if isinstance(task, FunctionType):
            yield task
        task = task.func if isinstance(task, partial) else getattr(task, "__wrapped__", None)


def _within(
    holder: Any, path: VariablePath, own: Mapping[str, ModuleType], depth: int = 1
) -> Iterator[tuple[VariablePath, Variable]]:
    if depth > 2 * _DEEPEST:  # a dict may hold itself
        return
    for name, value in _attributes(holder).items():
        if not isinstance(name, str) or name.startswith("__") or type(value) in _METHODS:
            continue
        if type(value) is FunctionType and value.__defaults__ and value.__module__ == path[0]:
            yield (*path, name), Variable(value, "__defaults__")
        if not issubclass(type(value), _DEFINITIONS):
            yield (*path, name), Variable(holder, name)
        imported = type(value) is type and value.__module__ != path[0]
        if _is_record(value) or (_is_holder(value, own) and depth < _DEEPEST and not imported):
            yield from _within(value, (*path, name), own, depth + 1)


def _has_entries(holder: Any) -> bool:
    return type(holder) is dict or holder is os.environ


def _is_record(value: Any) -> bool:
    """Whether it is a dict of settings, which may each have another origin."""
    if type(value) is not dict or len(value) > _MOST_ENTRIES:
        return False
    return all(type(key) is str and not key.startswith("__") for key in value)


def _attributes(holder: Any) -> dict[Any, Any]:
    if type(holder) is dict:
        return dict(holder)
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
