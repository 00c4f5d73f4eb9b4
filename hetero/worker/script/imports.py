"""Imports the project as it was at launch, under the paths that it has on disk.

`__file__` and tracebacks keep the original paths, so code finds its data files as usual.
"""

import importlib.abc
import importlib.util
import linecache
import os
import sys
import types
import zipfile
import zipimport
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from typing import Any

from hetero.internals import cpython
from hetero.own_code import is_installed, is_own_module
from hetero.record.code.snapshot import Snapshot
from hetero.record.code.usage import note_used

# A global of a script that `run_main` has started: the working directory at that moment.
STARTED_IN = "__hetero_started_in__"


class _FrozenLoader(SourceFileLoader):
    """Loads a module's source from the snapshot."""

    def __init__(self, name: str, path: str, snapshot: Snapshot) -> None:
        super().__init__(name, path)
        self._snapshot = snapshot

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._snapshot.frozen(path))

    def get_code(self, fullname: str | None) -> types.CodeType:
        _finder.note_used([self.path])
        source = self.get_data(self.path)
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        # With no modification time, linecache never goes back to the file on disk.
        linecache.cache[self.path] = (len(source), None, lines, self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


class _Finder(importlib.abc.MetaPathFinder):
    """Asks the other finders, and then points the project's modules at the snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        # Called with each file of the project that is imported, although the snapshot lacks it.
        self.unfrozen: Callable[[str], object] = str
        # In a trial: the file that lists what it loads of the project.
        self.usage: Path | None = None
        self.after: dict[str, Callable[[Any], None]] = {}
        # Some libraries look for an optional package at every step.
        self.missed: set[tuple[object, ...]] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if is_own_module(name):
            return None  # a snapshot that an earlier release took in a clone has them too
        folders = sys.path if path is None else path
        search = (name, len(sys.meta_path), *map(os.path.abspath, folders))
        if search in self.missed:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None or spec.origin is None:
            spec = self._removed(name, folders) or spec
        elif type(spec.loader) is SourceFileLoader and self._has(spec.origin):
            spec.loader = _FrozenLoader(name, spec.origin, self.snapshot)
        elif type(spec.loader) is SourceFileLoader and self._is_project(spec.origin):
            self.unfrozen(spec.origin)
            self.note_used([spec.origin])
        if spec and spec.loader and name in self.after:
            _call_after(spec.loader, self.after[name])
        if spec is None:
            self.missed.add(search)
        return spec

    def note_used(self, files: Iterable[str]) -> None:
        if self.usage:
            note_used(self.usage, filter(None, map(self.snapshot.name_of, files)))

    def _has(self, path: str) -> bool:
        return self.snapshot.frozen(path) != path

    def _is_project(self, path: str) -> bool:
        return not is_installed(path) and bool(self.snapshot.copy_of(path))

    def _removed(self, name: str, folders: Sequence[str]) -> ModuleSpec | None:
        """A module or package that is no longer on disk."""
        bases = [os.path.join(os.path.abspath(f), name.rpartition(".")[2]) for f in folders]
        for base in bases:
            for file, inside in ((f"{base}/__init__.py", [base]), (f"{base}.py", None)):
                if self._has(file):
                    loader = _FrozenLoader(name, file, self.snapshot)
                    return importlib.util.spec_from_file_location(
                        name, file, loader=loader, submodule_search_locations=inside
                    )
        for base in bases:
            if not os.path.exists(base) and os.path.isdir(self.snapshot.copy_of(base) or ""):
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [base]
                return spec
        return None


_finder = _Finder(Snapshot())


def use_snapshot(snapshot: Snapshot, unfrozen: Callable[[str], object] = str) -> None:
    """Imports from the snapshot from now on, also in forks and in what multiprocessing spawns.

    `unfrozen` is called with each file of the project that is imported although it isn't there.
    """
    _finder.snapshot = snapshot
    _finder.unfrozen = unfrozen
    _finder.missed = set()
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        cpython.hook_spawn(_InSpawned(), _import_main_in_spawned)


def list_usage(usage: Path | None, loaded: Iterable[str] = ()) -> None:
    """Lists in that file what was `loaded` of the project, and what is imported from now on."""
    _finder.usage = usage
    _finder.note_used(loaded)


def snapshot_in_use() -> Snapshot:
    return _finder.snapshot


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Call `action` with the module now if it is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _finder.after[name] = action


def run_main(script: str, module: str | None, name: str = "__main__") -> None:
    """Run the script as `python script` or `python -m module` would."""
    main = new_main(name)
    frozen = _finder.snapshot.frozen(script)
    main.__file__ = script
    main.__dict__[STARTED_IN] = os.getcwd()
    loader: Any = _FrozenLoader(name, script, _finder.snapshot)
    archive = not script.endswith(".py") and zipfile.is_zipfile(frozen)
    if archive:
        sys.path[:] = [frozen if os.path.abspath(entry) == script else entry for entry in sys.path]
        main.__spec__ = zipimport.zipimporter(frozen).find_spec("__main__")
    if module:
        main.__spec__ = importlib.util.find_spec(module)
        main.__package__ = module.rpartition(".")[0]
    code_name = name
    if archive or script.endswith(".pyc"):
        _finder.note_used([script])
    if archive and main.__spec__:
        code_name = main.__spec__.name
        loader = main.__spec__.loader
        main.__file__ = main.__spec__.origin
    elif script.endswith(".pyc"):
        loader = SourcelessFileLoader(name, frozen)
    main.__loader__ = loader
    exec(loader.get_code(code_name), main.__dict__)


def new_main(name: str = "__main__") -> types.ModuleType:
    """Puts an empty module in the place of `__main__`."""
    _mains.append(sys.modules["__main__"])
    main = sys.modules["__main__"] = sys.modules[name] = types.ModuleType(name)
    return main


_mains: list[types.ModuleType] = []  # keeps a replaced __main__ alive while its code still runs


def _import_main_in_spawned(script: str) -> None:
    if getattr(sys.modules["__main__"], "__file__", None) != script:
        run_main(script, None, "__mp_main__")


class _InSpawned:
    """Unpickled in a spawned process before that imports anything of the project."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _begin_in_spawned, (_finder.snapshot, _finder.usage)


def _begin_in_spawned(snapshot: Snapshot, usage: Path | None) -> None:
    use_snapshot(snapshot)
    list_usage(usage)


def _call_after(loader: Any, action: Callable[[Any], None]) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        action(module)

    loader.exec_module = exec_module
