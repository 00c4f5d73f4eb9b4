"""What a script's top has made in the driver, and what of that a sweep keeps for later launches."""

import contextlib
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hetero.record.code.secrets import is_secret_variable, secret_values
from hetero.record.code.snapshot import MARKER, Snapshot
from hetero.worker.pickling import BoundedBuffer
from hetero.worker.script import digests, generators, origins, variables
from hetero.worker.script.data_flow import LIBRARY, SEEDING, DataFlow
from hetero.worker.script.variables import ENVIRONMENT, TASK, Variable, VariablePath

# For all values together. They travel with every attempt.
_MOST_BYTES = 4 << 20
# Beside a code snapshot, so that `continue` and `reproduce` take it along.
_FILE = ".hetero-top"


@dataclass(frozen=True)
class Value:
    """One variable at the driver's `@hydra.main` call."""

    # For plain data a hash, and for any other object the name of its type.
    digest: str
    # Whether a function of the project mentions it. No other is handed over.
    is_read: bool = False
    is_plain: bool = False
    pickled: bytes | None = None
    # Only for an object that isn't plain data.
    content: str | None = None
    # Only if it comes from chance or the clock: a hash of the code that computes it.
    recipe: str | None = None
    # It is left to the seeds that all trials share, though the driver has drawn another.
    is_left: bool = False
    # The digest and the content at the first launch, which a rank may come to by its seeds.
    first: tuple[str | None, ...] = ()

    @property
    def is_stuck(self) -> bool:
        """Whether it holds data that can't be handed over."""
        return bool(self.content) or (self.is_plain and not self.pickled)


@dataclass(frozen=True)
class Top:
    """The state in which a script's top has left the driver."""

    seeds: generators.Seeds = field(default_factory=dict)
    place: origins.Place = field(default_factory=origins.Place)
    modules: tuple[str, ...] = ()
    values: Mapping[VariablePath, Value] = field(default_factory=dict)
    # An earlier release began the sweep. Its trials must draw and split as they did then.
    is_of_old_sweep: bool = False

    @property
    def starts_alike(self) -> bool:
        """Whether the global generators have the same seeds wherever the top runs."""
        return bool(self.seeds) and not self.is_of_old_sweep


_running = Top()


def running_top() -> Top:
    """That of the sweep whose trial this process runs."""
    return _running


def begin(top: Top, seed: int | None) -> None:
    """Call it before the script's top runs again for that sweep, in a rank with its own seed."""
    global _running
    _running = top
    if top.starts_alike:
        generators.start_alike(top.seeds)
    elif seed is not None:
        generators.seed_all(seed)


def end(seed: int) -> None:
    """Call it after the top, with the rank's own seed."""
    if _running.starts_alike:
        generators.start_own_streams(seed)


def describe(variable: Variable) -> str:
    """What `Value.digest` has of it."""
    value = variable.get()
    return variable.digest() or ("callable" if callable(value) else type(value).__name__)


def take_top(task: Any, script: str, snapshot: Snapshot, seeds: generators.Seeds) -> Top:
    """In the driver: the project's variables as they are now."""
    modules = variables.choose_modules(script, snapshot)
    flow = DataFlow(variables.module_sources(modules, snapshot))
    found = variables.of_program(task, modules, flow.exported & set(os.environ))
    holders = {path[:-1] for path in found}
    values = {path: Value(describe(variable)) for path, variable in found.items()}
    behind = {
        path: _behind(path, flow)
        for path in found
        if path[0] in (TASK, ENVIRONMENT) or not flow.in_functions.isdisjoint(path[1:])
    }
    for path, names in behind.items():
        data = found[path].get()
        value = replace(values[path], is_read=True, recipe=_recipe(names, flow))
        if digests.digest(data):
            value = replace(value, is_plain=True, pickled=_pickled(data))
        elif path not in holders:
            value = replace(value, content=digests.content(data))
        values[path] = value
    values = _within_bound(values)
    for source in generators.with_unknown_start():
        drawn = [
            path
            for path, names in behind.items()
            if origins.is_drawn(names, source) and not origins.is_fresh(names)
        ]
        # With half of a split from the driver and half from the rank, the two would overlap.
        if any(values[path].is_stuck for path in drawn):
            values.update({path: replace(values[path], is_left=True) for path in drawn})
    return Top(seeds, origins.Place.here(script), modules, values)


def as_first_launched(top: Top, snapshot: Snapshot) -> Top:
    """The top, with what chance and the clock gave at the sweep's first launch.

    It is recorded beside the snapshot, if that has no record yet.
    """
    if not snapshot.roots:
        return top
    home = Path(snapshot.roots[0][1]).parent
    first = _load(home / _FILE) or first_launch(home.parent)
    values = dict(top.values)
    for path, then in first.values.items():
        now = top.values.get(path)
        if not top.modules:  # this driver runs other code than the trials
            values[path] = replace(then, is_read=bool(then.recipe))
        elif now and then.recipe and then.recipe == now.recipe:
            values[path] = then
        elif now:
            values[path] = replace(now, first=(then.digest, then.content))
    modules = top.modules or first.modules
    top = Top(first.seeds or top.seeds, top.place, modules, values, first.is_of_old_sweep)
    if not (home / _FILE).exists():
        _save(top, home / _FILE)
    return top


def first_launch(folder: Path) -> Top:
    """What the sweep in the folder has kept of its top, which at first is nothing."""
    files = sorted(folder.glob(f"code*/{_FILE}"), key=os.path.getmtime)
    is_old = any(not file.stat().st_size for file in folder.glob(f"code*/{MARKER}"))
    return (files and _load(files[-1])) or Top(is_of_old_sweep=is_old)


def _load(file: Path) -> Top | None:
    """The file names no class of hetero's, so any release can read it."""
    try:
        seeds, modules, values, is_old = pickle.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    values = {path: Value(**fields) for path, fields in values.items()}
    return Top(seeds, modules=modules, values=values, is_of_old_sweep=is_old)


def _save(top: Top, file: Path) -> None:
    """Keeps only the values that no later launch could compute, and a digest of the others."""
    values = {
        path: {**vars(value), "pickled": value.recipe and value.pickled}
        for path, value in top.values.items()
    }
    content = pickle.dumps((top.seeds, top.modules, values, top.is_of_old_sweep))
    is_secret = any(secret in content for secret in secret_values()) or any(
        value["pickled"] and is_secret_variable(path[-1]) for path, value in values.items()
    )
    partial = file.with_suffix(".partial")
    partial.touch(0o600 if is_secret else 0o666)
    partial.write_bytes(content)
    partial.replace(file)


def _behind(path: VariablePath, flow: DataFlow) -> set[str]:
    """All that the variable is computed from. Any library may draw from the global generators."""
    names = flow.reach(variables.spelling(path))
    if any(name.startswith(LIBRARY) and "env" not in name for name in names):
        names |= flow.reach([SEEDING])
    return names


def _recipe(names: set[str], flow: DataFlow) -> str | None:
    if origins.is_fresh(names) or origins.is_drawn(names) or origins.is_drawn(names, "set"):
        return flow.recipe(names)
    return None


def _pickled(value: Any) -> bytes | None:
    with contextlib.suppress(Exception), BoundedBuffer(_MOST_BYTES) as file:
        if getattr(value, "nbytes", 0) <= _MOST_BYTES:
            pickle.dump(value, file)
            return file.getvalue()
    return None


def _within_bound(values: dict[VariablePath, Value]) -> dict[VariablePath, Value]:
    """Keeps the pickles of the smallest values, as many as may travel."""
    room = _MOST_BYTES
    for path, value in sorted(values.items(), key=lambda item: len(item[1].pickled or b"")):
        room -= len(value.pickled or b"")
        if room < 0:
            values[path] = replace(value, pickled=None)
    return values
