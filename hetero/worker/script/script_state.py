"""Finds the `@hydra.main` call that launched the sweep, and gives a rank the driver's state.

Under Hydra's basic sweeper a script's top runs once. Here it runs again in each rank, where the
clock, chance, a file or a Hydra call that is skipped may give its variables other values.
"""

import contextlib
import functools
import itertools
import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from hetero.record.code.snapshot import Snapshot
from hetero.worker.context import has_read
from hetero.worker.pickling import BoundedBuffer
from hetero.worker.script import imports, variables
from hetero.worker.script.data_flow import DataFlow
from hetero.worker.script.variables import TASK, Variable, VariablePath

_MODE_ARGUMENTS = ("-m", "--multirun", "hydra/sweeper=", "hydra/launcher=", "hydra.mode=")

# Marks a value that has no digest.
_OPAQUE = " "
# For all values together. They travel with every attempt.
_MOST_BYTES = 4 << 20
_NOT_HANDED_OVER = (
    "Trials may not see the driver's {}: each runs the script's top again, without its other Hydra "
    "calls, and only plain data can be handed over. Make it in the task."
)
_OWN = (
    "{} differs between the driver and trials. It may depend on the trial or on where that runs, "
    "so each trial keeps its own value. If all need the same, seed it."
)


@dataclass(frozen=True)
class MainCall:
    """One call of a `@hydra.main` function. A script may make several."""

    task: str
    config_name: str | None
    # As the script had left them.
    arguments: tuple[str, ...]

    @classmethod
    def now(cls, task: Any, config_name: str | None) -> "MainCall":
        name = getattr(task, "__qualname__", type(task).__qualname__)
        return cls(f"{getattr(task, '__module__', '')}.{name}", config_name, tuple(sys.argv[1:]))

    @property
    def kind(self) -> tuple[object, ...]:
        """What is the same in every process. Other arguments may hold a time or a random name."""
        how = [word for word in self.arguments if word.lstrip("+").startswith(_MODE_ARGUMENTS)]
        return self.task, self.config_name, *how


@dataclass(frozen=True)
class WantedCall:
    """Tells the call that launched the sweep from the script's other such calls."""

    call: MainCall
    # The sweeps of the same kind that the driver's script had launched before.
    earlier: int = 0
    # Whether one of those had the same arguments and the same variables.
    has_twin: bool = False


class CallFinder:
    """In a rank: sees the script's `@hydra.main` calls go by, and picks the wanted one."""

    def __init__(self, wanted: WantedCall, same_state: Callable[[Any], bool]) -> None:
        self._wanted = wanted
        self._same_state = same_state
        self._passed = 0

    def take_call(self, task: Any, config_name: str | None) -> bool:
        """Counts the call. True if it is the wanted one.

        The count alone would miss it where the script skips the sweeps that are done.
        """
        call = MainCall.now(task, config_name)
        wanted = self._wanted
        if call.kind != wanted.call.kind:
            return False
        self._passed += 1
        if self._passed > wanted.earlier:
            return True
        return call == wanted.call and not wanted.has_twin and self._same_state(task)


class StateDiffers(Exception):
    """The task would see another value than in the driver, and that can't be put right.

    Job folders may hold pickles of it, so it must keep its name and its module.
    """


@dataclass(frozen=True)
class ScriptState:
    """The script's variables in the driver, at its `@hydra.main` call."""

    # The machine and the script's path there.
    home: tuple[str, str] = ("", "")
    modules: tuple[str, ...] = ()
    # For plain data a digest; for all else `_OPAQUE`, and the name of its type.
    digests: Mapping[VariablePath, str] = field(default_factory=dict)
    pickles: Mapping[VariablePath, bytes] = field(default_factory=dict)


def take_state(task: Any, script: str, snapshot: Snapshot) -> ScriptState:
    """In the driver: the state of the variables that any function of the project mentions."""
    names = variables.choose_modules(script, snapshot)
    own = variables.imported_modules(names)
    used = set[str]()
    for source in variables.module_sources(names, snapshot):
        with contextlib.suppress(SyntaxError, ValueError):
            used |= variables.names_in_functions(compile(source, "", "exec", dont_inherit=True))
    found = dict(variables.of_task(task, own))
    for module in own.values():
        for path, variable in variables.of_module(module, own):
            if path[-1] in used:
                found[path] = variable
    digests = {path: _digest(variable) for path, variable in found.items()}
    plain = {path: found[path].get() for path in found if not digests[path].startswith(_OPAQUE)}
    return ScriptState((socket.gethostname(), script), names, digests, _pickles(plain))


class StateCheck:
    """Compares a rank's variables with the driver's, and puts right those that differ.

    It has to be made before the rank's script runs.
    """

    def __init__(
        self, wanted: ScriptState, script: str, snapshot: Snapshot, remark: Callable[[str], None]
    ) -> None:
        self._wanted = wanted
        self._snapshot = snapshot
        self._remark = remark
        self._elsewhere = wanted.home != (socket.gethostname(), script)
        # It has what the script's top made of the environment in the driver.
        self._environment = dict(os.environ)
        self._knows_its_trial = False

    def matches(self, task: Any) -> bool:
        """Whether all variables now have the driver's values."""
        own = variables.imported_modules(self._wanted.modules)
        return not self._differing(self._variables(task, own), {TASK, *own})

    def settle(self, task: Any) -> None:
        """Hands over the driver's values. Warns, or raises `StateDiffers`, where it can't."""
        own = variables.imported_modules(self._wanted.modules)
        # Such a top may have seeded a generator, or chosen a path, for this very trial.
        self._knows_its_trial = any(map(has_read, ("seed", "trial", "rank", "folder")))
        self._settle(self._variables(task, own), {TASK, *own})
        self._settle_environment()
        for name in {path[0] for path in self._wanted.digests} - {TASK, *own}:
            imports.when_imported(name, self._settle_module)

    def _variables(self, task: Any, own: Mapping[str, ModuleType]) -> dict[VariablePath, Variable]:
        found = dict(variables.of_task(task, own))
        for module in own.values():
            found.update(variables.of_module(module, own))
        return found

    def _settle_module(self, module: ModuleType) -> None:
        """For one that the driver had imported by then, and this process only inside the task."""
        found = dict(variables.of_module(module, variables.imported_modules(self._wanted.modules)))
        self._settle(found, {module.__name__})

    def _differing(
        self, found: Mapping[VariablePath, Variable], owners: set[str]
    ) -> dict[VariablePath, Variable]:
        differing = {}
        for path, wanted in self._wanted.digests.items():
            if path[0] not in owners:
                continue
            # A call that is skipped here may have made a new global.
            new = Variable(sys.modules[path[0]], path[1]) if len(path) == 2 else None
            variable = found.get(path, new)
            if variable and (path not in found or _digest(variable) != wanted):
                differing[path] = variable
        return differing

    def _settle(self, found: Mapping[VariablePath, Variable], owners: set[str]) -> None:
        given = []
        others = []
        for path, variable in self._differing(found, owners).items():
            placed = self._data_flow.is_placed(_names(path), self._elsewhere)
            if placed and not self._data_flow.is_drawn(_names(path)):
                continue
            if placed or self._knows_its_trial:
                self._remark(_OWN.format(_spelled([path])))
            elif path in self._wanted.pickles:
                variable.set(pickle.loads(self._wanted.pickles[path]))
                given.append(path)
            elif self._wanted.digests[path].startswith(_OPAQUE):
                others.append(path)
            else:
                raise StateDiffers(
                    f"{_spelled([path])} has another value here than in the driver, and is too "
                    "large or odd to be handed over. Every trial runs the script from its top, so "
                    "make it come out the same each time, as by a seed, or compute it in the task."
                )
        if given:
            self._tell_of(given, others, found)
        elif others:
            self._remark(_NOT_HANDED_OVER.format(_spelled(others)))

    def _tell_of(
        self, given: list[VariablePath], others: list[VariablePath], found: Iterable[VariablePath]
    ) -> None:
        causes = {path[-1] for path in given}
        for path in found:
            opaque = self._wanted.digests.get(path, "").startswith(_OPAQUE)
            holds = any(
                other[: len(path)] == path for other in self._wanted.digests if other != path
            )
            if opaque and not holds and causes & self._data_flow.reach(path[-1:]):
                others.append(path)
        self._remark(
            f"The script's top gives {_spelled(given)} another value each time that it runs. "
            "Trials get the driver's, as under Hydra's basic sweeper, so a resume or a rerun may "
            "have another. A value that is to be each trial's own belongs in the task."
        )
        if others:
            self._remark(_NOT_HANDED_OVER.format(_spelled(others)))

    def _settle_environment(self) -> None:
        """Undoes the top's changes. It ran on the driver's environment, so `+=` came twice."""
        if not self._wanted.home[1]:  # the driver has taken no state
            return
        for name, before in self._environment.items():
            now = os.environ.get(name, before)
            if now == before or self._knows_its_trial or not self._data_flow.is_set(name):
                continue
            if not self._data_flow.is_placed([name], self._elsewhere):
                os.environ[name] = before

    @functools.cached_property
    def _data_flow(self) -> DataFlow:
        return DataFlow(variables.module_sources(self._wanted.modules, self._snapshot))


def _digest(variable: Variable) -> str:
    value = variable.get()
    return variables.digest(value) or f"{_OPAQUE}{type(value).__name__}"


def _pickles(values: Mapping[VariablePath, Any]) -> dict[VariablePath, bytes]:
    """The smallest ones, as many as may travel."""
    found = {}
    for path, value in values.items():
        with contextlib.suppress(Exception), BoundedBuffer(_MOST_BYTES) as file:
            if getattr(value, "nbytes", 0) <= _MOST_BYTES:
                pickle.dump(value, file)
                found[path] = file.getvalue()
    ordered = sorted(found, key=lambda path: len(found[path]))
    totals = itertools.accumulate(len(found[path]) for path in ordered)
    return {
        path: found[path]
        for path, total in zip(ordered, totals, strict=True)
        if total <= _MOST_BYTES
    }


def _names(path: VariablePath) -> VariablePath:
    return path[2:] if path[0] == TASK else path[1:]


def _spelled(paths: Iterable[VariablePath]) -> str:
    """The first ten, as the user would write them."""
    spellings = set()
    for path in paths:
        names = _names(path) if path[0] in (TASK, "__main__") else path
        spellings.add(".".join(names))
    return ", ".join(sorted(spellings)[:10])


@dataclass(frozen=True)
class Program:
    """How a fresh process gets to the user's task function."""

    # As they were when the script started.
    cwd: str
    argv: tuple[str, ...]
    sys_path: tuple[str, ...]
    snapshot: Snapshot
    wanted: WantedCall
    # Hydra 1.4's list of what a config may instantiate.
    whitelist: bytes
    # Either the script (or its module) is run again up to its @hydra.main call...
    script: str | None = None
    module: str | None = None
    # The working directory and the variables at that call.
    task_cwd: str | None = None
    state: ScriptState = field(default_factory=ScriptState)
    # ...or there is no such script, and the task is pickled.
    task: bytes | None = None
    callbacks: bytes | None = None
