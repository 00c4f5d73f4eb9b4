"""The imported modules whose variables a rank compares with the driver's."""

import functools
import glob
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from hetero.own_code import is_installed, is_own_module
from hetero.record.code.snapshot import Snapshot

# A script may sit in a library's repository, whose source would take every trial long to read.
_MOST_SOURCE_BYTES = 512 << 10


def choose(script: str, snapshot: Snapshot) -> tuple[str, ...]:
    """In the driver: the project's, from the script outwards."""
    files = {}
    for name, module in imported(list(sys.modules)).items():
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


def imported(names: Iterable[str]) -> dict[str, ModuleType]:
    """Those that come from a file. Multiprocessing gives `__main__` a second name."""
    modules = ((name, sys.modules.get(name)) for name in names)
    return {
        name: module
        for name, module in modules
        if type(module) is ModuleType and vars(module).get("__name__") == name
        if isinstance(vars(module).get("__file__"), str)
    }


def sources(names: Iterable[str], snapshot: Snapshot) -> list[bytes]:
    files = (Path(snapshot.frozen(str(module.__file__))) for module in imported(names).values())
    return [file.read_bytes() for file in files if file.suffix == ".py" and file.is_file()]


def _came_from_pip(name: str, file: str) -> bool:
    """As with `pip install --target`, or a cluster's environment module."""
    depth = name.count(".") + file.endswith("__init__.py")
    return any(_has_packages(str(top)) for top in Path(file).parents[depth : depth + 1])


@functools.cache
def _has_packages(folder: str) -> bool:
    return bool(glob.glob("*.dist-info", root_dir=folder))
