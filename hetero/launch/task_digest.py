"""Tells whether a sweep that no script has started is launched again with the same task.

A script's trials run on the folder's copy of the code. These get the task and the config that are
in memory now, so an edit would mix with the old results, or those would pass for its own.
"""

import ast
import copyreg
import dis
import hashlib
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from hydra.core.singleton import Singleton
from omegaconf import DictConfig, OmegaConf

from hetero.config.space.composing import leaves
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.launch.environment import ACCEPT
from hetero.launch.identity import changeable_keys, is_under
from hetero.own_code import is_installed, is_own_module
from hetero.record.overrides import pasteable
from hetero.text import some_of

_IN_MAIN = re.compile(r"__main__\.(\w+)")
_RESOLVER = re.compile(r"\$\{\s*([\w.]+)\s*:")
_SCALARS = (type(None), bool, int, float, complex, str)
_METHODS = (FunctionType, classmethod, staticmethod, property)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def task_digests(task: object, study: Study, master: DictConfig) -> dict[str, str]:
    """By name: the task, each config key, and each global and project module that they lead to."""
    changeable = changeable_keys(master)
    values = defaultdict[str, list[object]](list)
    for overrides in study.examples:
        for key, value in leaves(study.composer.compose(overrides)).items():
            if not is_under(key, changeable):
                values[key].append(value)
    digests = _Digests()
    digests.add("task", task)
    for key, found in values.items():
        digests.add(key, found)
    text = str([dict(values), study.examples, OmegaConf.to_container(master.hydra.overrides)])
    text += str(master.hydra.sweeper.params)
    for name in _IN_MAIN.findall(text):
        digests.add_global(name, vars(sys.modules["__main__"]))
    resolvers = Singleton.get_state()["omegaconf_resolvers"]
    for name in resolvers.keys() & set(_RESOLVER.findall(text)):
        digests.add(name, resolvers[name])
    return digests.by_name()


def check_task(
    folder: Path, then: Mapping[str, str] | None, now: Mapping[str, str], accepted: Collection[str]
) -> list[str]:
    """Refuses a task that isn't that of the first launch, or warns if its changes are accepted."""
    if then is None:
        return [
            "This folder has no record of its task, so hetero can't tell whether that has changed. "
            "If it has, choose another hydra.sweep.dir."
        ]
    changed = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    if not changed:
        return []
    text = f"{some_of(changed, 30)} changed since the sweep in {folder} began"
    if not all(is_under(name, tuple(accepted)) for name in changed):
        raise UsageError(
            f"The task or its config isn't the same: {text}. Its results aren't those of today's "
            "task. Choose another hydra.sweep.dir, or undo the change. If it has no effect on "
            f"the results, add the override\n  {pasteable(ACCEPT, changed)}"
        )
    return [f"The old results are kept, although {text}."]


class _Digests:
    """Hashes objects by what they do and hold.

    A pickle won't do: it also has line numbers, cells' names, addresses and the order of sets.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[str, object]] = []
        self._globals: set[tuple[int, str]] = set()
        # By id. Each object is kept, so that no other gets that id.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._files: dict[str, str] = {}

    def add(self, name: str, value: object) -> None:
        self._waiting.append((name, value))

    def add_global(self, name: str, scope: Mapping[str, object]) -> None:
        if name in scope and (id(scope), name) not in self._globals:
            self._globals.add((id(scope), name))
            self.add(name, scope[name])

    def by_name(self) -> dict[str, str]:
        found = defaultdict[str, set[bytes]](set)
        while self._waiting:
            name, value = self._waiting.pop()
            self._seen = {}  # or the way into a cycle would depend on the others
            found[name].add(self._digest(value))
        for name, file in self._files.items():
            found[name].add(ast.dump(ast.parse(Path(file).read_bytes())).encode())
        return {name: _hash(sorted(found[name])).hex()[:12] for name in sorted(found)}

    def _digest(self, value: object) -> bytes:
        if type(value) in _SCALARS:
            return _hash([ascii(value).encode()])
        if isinstance(value, bytes):
            return _hash([b"bytes", value])
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, b"a cycle")
            parts = [type(value).__name__.encode(), *map(self._digest, self._parts(value))]
            self._seen[id(value)] = (value, _hash(parts))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[object]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            yield from value
        elif type(value) in (dict, MappingProxyType):
            yield from value.items()
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self._digest, value))
        elif isinstance(value, CodeType):
            yield from _instructions(value)
        elif isinstance(value, ModuleType):
            self._add_module(value.__name__)
            yield value.__name__
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, type):
            yield from self._of_class(value)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, classmethod | staticmethod):
            yield value.__func__
        elif torch and isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of TypedStorage, which tensors still reduce to
                storage = value.untyped().cpu()
            yield torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()
        else:
            yield from _reduced(value)

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        scope = function.__globals__
        module = scope.get("__name__")
        if module == "__main__":
            yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
            for name in _global_names(function.__code__):
                self.add_global(name, scope)
        else:
            self._add_module(str(module))
            yield from (module, function.__qualname__)
        # A library's decorator has the user's function here.
        for cell in function.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # an empty cell
                yield None

    def _of_class(self, kind: type) -> Iterator[object]:
        yield kind.__qualname__
        if kind.__module__ != "__main__":
            self._add_module(kind.__module__)
            yield kind.__module__
            return
        yield kind.__bases__
        for name, member in sorted(vars(kind).items()):
            if isinstance(member, _METHODS) or not name.startswith(("__", "_abc_")):
                yield name, member

    def _add_module(self, name: str) -> None:
        """One of the project's counts by its source, as do those that it has imported."""
        scope = getattr(sys.modules.get(name), "__dict__", {})
        file = str(scope.get("__file__"))
        is_foreign = name == "__main__" or is_own_module(name) or is_installed(file)
        if name in self._files or is_foreign or not (file.endswith(".py") and Path(file).exists()):
            return
        self._files[name] = file
        for value in list(scope.values()):
            if type(value) is ModuleType:
                self._add_module(value.__name__)
            elif issubclass(type(value), type | FunctionType):
                self._add_module(value.__module__)


def _instructions(code: CodeType) -> Iterator[object]:
    """What the code does, without its docstring and its layout."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for instruction in dis.get_instructions(code):
        if instruction.opname not in ("NOP", "EXTENDED_ARG"):
            yield instruction.opname, instruction.argval


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in _LOADS:
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _reduced(value: Any) -> Iterator[object]:
    """What pickle would make the object from. One that it refuses counts by its type alone."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return
    if isinstance(parts, str):  # it goes by its name, as a function under `functools.cache` does
        yield from (parts, getattr(value, "__wrapped__", None))
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in parts)


def _hash(parts: list[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()
