"""Finds the `@hydra.main` call that launched the sweep, and gives a rank the driver's state.

Under Hydra's basic sweeper a script's top runs once. Here it runs again in each rank, where the
clock, chance, a file or a Hydra call that is skipped may give its variables other values.
"""

import contextlib
import functools
import io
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
from hetero.worker.script import imports, variables
from hetero.worker.script.data_flow import DataFlow
from hetero.worker.script.variables import TASK, Place, Variable

_HOW = ("-m", "--multirun", "hydra/sweeper=", "hydra/launcher=", "hydra.mode=")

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
        how = [word for word in self.arguments if word.lstrip("+").startswith(_HOW)]
        return self.task, self.config_name, *how


@dataclass(frozen=True)
class WantedCall:
    call: MainCall
    # The sweeps of the same kind that the driver's script had launched before.
    earlier: int = 0
    # Whether one of those had the same arguments and the same variables.
    has_twin: bool = False


class CallFinder:
    def __init__(self, wanted: WantedCall, same_state: Callable[[Any], bool]) -> None:
        self._wanted = wanted
        self._same_state = same_state
        self._passed = 0

    def is_wanted(self, task: Any, config_name: str | None) -> bool:
        """The count alone would miss it where the script skips the sweeps that are done."""
        call = MainCall.now(task, config_name)
        wanted = self._wanted
        if call.kind != wanted.call.kind:
            return False
        self._passed += 1
        if self._passed > wanted.earlier:
            return True
        return call == wanted.call and not wanted.has_twin and self._same_state(task)


class StateDiffers(Exception):
    """The task would see another value than in the driver, and that can't be put right."""


@dataclass(frozen=True)
class ScriptState:
    """The driver's, at its `@hydra.main` call."""

    # The machine and the script's path there.
    home: tuple[str, str] = ("", "")
    modules: tuple[str, ...] = ()
    # For plain data a digest; for all else the name of its type, after a space.
    digests: Mapping[Place, str] = field(default_factory=dict)
    pickles: Mapping[Place, bytes] = field(default_factory=dict)


def take_state(task: Any, script: str, snapshot: Snapshot) -> ScriptState:
    """Of the variables that any function of the project mentions."""
    names = variables.choose_modules(script, snapshot)
    own = variables.imported_modules(names)
    used = set[str]()
    for source in variables.module_sources(names, snapshot):
        with contextlib.suppress(SyntaxError, ValueError):
            used |= variables.names_in_functions(compile(source, "", "exec", dont_inherit=True))
    found = dict(variables.of_task(task, own))
    for module in own.values():
        found.update(pair for pair in variables.of_module(module, own) if pair[0][-1] in used)
    digests = {place: _digest(variable) for place, variable in found.items()}
    plain = {place: found[place].get() for place in found if not digests[place].startswith(" ")}
    return ScriptState((socket.gethostname(), script), names, digests, _pickles(plain))


class StateCheck:
    """In a rank, from before its script runs."""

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
        own = variables.imported_modules(self._wanted.modules)
        return not self._differing(self._variables(task, own), {TASK, *own})

    def settle(self, task: Any) -> None:
        own = variables.imported_modules(self._wanted.modules)
        # Such a top may have seeded a generator, or chosen a path, for this very trial.
        self._knows_its_trial = any(map(has_read, ("seed", "trial", "rank", "folder")))
        self._settle(self._variables(task, own), {TASK, *own})
        self._settle_environment()
        for name in {place[0] for place in self._wanted.digests} - {TASK, *own}:
            imports.when_imported(name, self._settle_module)

    def _variables(self, task: Any, own: Mapping[str, ModuleType]) -> dict[Place, Variable]:
        found = dict(variables.of_task(task, own))
        for module in own.values():
            found.update(variables.of_module(module, own))
        return found

    def _settle_module(self, module: ModuleType) -> None:
        """One that the driver had imported by then, and this process only inside the task."""
        found = dict(variables.of_module(module, variables.imported_modules(self._wanted.modules)))
        self._settle(found, {module.__name__})

    def _differing(
        self, found: Mapping[Place, Variable], owners: set[str]
    ) -> dict[Place, Variable]:
        differing = {}
        for place, wanted in self._wanted.digests.items():
            if place[0] not in owners:
                continue
            # A call that is skipped here may have made a new global.
            new = Variable(sys.modules[place[0]], place[1]) if len(place) == 2 else None
            variable = found.get(place, new)
            if variable and (place not in found or _digest(variable) != wanted):
                differing[place] = variable
        return differing

    def _settle(self, found: Mapping[Place, Variable], owners: set[str]) -> None:
        given = []
        others = []
        for place, variable in self._differing(found, owners).items():
            placed = self._origins.is_placed(_names(place), self._elsewhere)
            if placed and not self._origins.is_drawn(_names(place)):
                continue
            if placed or self._knows_its_trial:
                self._remark(_OWN.format(_spelled([place])))
            elif place in self._wanted.pickles:
                variable.set(pickle.loads(self._wanted.pickles[place]))
                given.append(place)
            elif self._wanted.digests[place].startswith(" "):
                others.append(place)
            else:
                raise StateDiffers(
                    f"{_spelled([place])} has another value here than in the driver, and is too "
                    "large or odd to be handed over. Every trial runs the script from its top, so "
                    "make it come out the same each time, as by a seed, or compute it in the task."
                )
        if given:
            self._tell_of(given, others, found)
        elif others:
            self._remark(_NOT_HANDED_OVER.format(_spelled(others)))

    def _tell_of(self, given: list[Place], others: list[Place], found: Iterable[Place]) -> None:
        causes = {place[-1] for place in given}
        for place in found:
            opaque = self._wanted.digests.get(place, "").startswith(" ")
            holds = any(
                other[: len(place)] == place for other in self._wanted.digests if other != place
            )
            if opaque and not holds and causes & self._origins.reach(place[-1:]):
                others.append(place)
        self._remark(
            f"The script's top gives {_spelled(given)} another value each time that it runs. "
            "Trials get the driver's, as under Hydra's basic sweeper, so a resume or a rerun may "
            "have another. A value that is to be each trial's own belongs in the task."
        )
        if others:
            self._remark(_NOT_HANDED_OVER.format(_spelled(others)))

    def _settle_environment(self) -> None:
        """The top has run on the driver's environment, so `+=` has been applied twice."""
        for name, before in self._environment.items() if self._wanted.home[1] else ():
            now = os.environ.get(name, before)
            if now == before or self._knows_its_trial or not self._origins.is_set(name):
                continue
            if not self._origins.is_placed([name], self._elsewhere):
                os.environ[name] = before

    @functools.cached_property
    def _origins(self) -> DataFlow:
        return DataFlow(variables.module_sources(self._wanted.modules, self._snapshot))


def _digest(variable: Variable) -> str:
    value = variable.get()
    return variables.digest(value) or f" {type(value).__name__}"


def _pickles(values: Mapping[Place, Any]) -> dict[Place, bytes]:
    """The smallest ones, as many as may travel."""
    found = {}
    for place, value in values.items():
        with contextlib.suppress(Exception), _Bounded() as file:
            if getattr(value, "nbytes", 0) <= _MOST_BYTES:
                pickle.dump(value, file)
                found[place] = file.getvalue()
    ordered = sorted(found, key=lambda place: len(found[place]))
    totals = itertools.accumulate(len(found[place]) for place in ordered)
    return {
        place: found[place]
        for place, total in zip(ordered, totals, strict=True)
        if total <= _MOST_BYTES
    }


class _Bounded(io.BytesIO):
    """Breaks off the pickling of a data set."""

    def write(self, data: Any) -> int:
        if self.tell() > _MOST_BYTES:
            raise OverflowError
        return super().write(data)


def _names(place: Place) -> Place:
    return place[2:] if place[0] == TASK else place[1:]


def _spelled(places: Iterable[Place]) -> str:
    names = (_names(place) if place[0] in (TASK, "__main__") else place for place in places)
    return ", ".join(sorted({".".join(name) for name in names})[:10])
