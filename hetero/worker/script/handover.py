"""Gives a rank the sweep's value of each top-level variable, unless its own comes from its place.

Under Hydra's basic sweeper a script's top runs once. Here it runs again in each rank, where the
clock, chance, a file or a Hydra call that is skipped may give its variables other values.
"""

import functools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from types import ModuleType
from typing import Any

from hetero.worker.script import digests, generators, imports, origins, variables
from hetero.worker.script.data_flow import SEEDING, DataFlow
from hetero.worker.script.script_state import Program
from hetero.worker.script.top import Value, describe
from hetero.worker.script.variables import ENVIRONMENT, TASK, Variable, VariablePath

_GIVEN = (
    "The script's top gives {} another value each time that it runs. All trials get one value, as "
    "under Hydra's basic sweeper. A value that is to be each trial's own belongs in the task."
)
_LEFT = (
    "All trials draw the same {} in the script's top, but the driver has drawn another. If code "
    "after the sweep needs the trials', seed the generator or sort the set."
)
_DIFFERS = "{} has another value in a trial than in the driver, so trials couldn't be compared. "
_MIXED = (
    "It comes both from chance or the clock and from the trial's place, such as its device or "
    "rank. Keep the two in separate variables, and join them in the task."
)
_CANT_TRAVEL = (
    "Every trial runs the script's top again, without its other Hydra calls, and only plain data "
    "up to 4 MiB can be handed over. Make it come out the same each time, as by a fixed seed or by "
    "sorting a set, or make it in the task."
)


class Handover:
    """Compares a rank's variables with the driver's. It has to be made before the top runs."""

    def __init__(
        self, program: Program, remark: Callable[[str], object], stop: Callable[[str], object]
    ) -> None:
        self._top = program.state
        self._snapshot = program.snapshot
        self._remark = remark
        self._stop = stop
        self._place = origins.Place.here(program.script or "")
        self._found: dict[VariablePath, Variable] = {}

    def matches(self, task: Any) -> bool:
        """Whether all variables now have the driver's values."""
        pairs = self._paired(self._variables(task), self._imported())
        return not any(value.is_read and _differs(variable, value) for _, variable, value in pairs)

    def settle(self, task: Any) -> None:
        """Hands over the driver's values, or stops the sweep."""
        imported = self._imported()
        self._settle(self._variables(task), imported)
        for name in set(self._top.modules) - set(imported):
            imports.when_imported(name, self._settle_module)

    def _imported(self) -> dict[str, ModuleType]:
        return variables.imported_modules(self._top.modules)

    def _variables(self, task: Any) -> dict[VariablePath, Variable]:
        exported = [path[-1] for path in self._top.values if path[0] == ENVIRONMENT]
        return variables.of_program(task, self._top.modules, exported)

    def _settle_module(self, module: ModuleType) -> None:
        """For one that the driver had imported by then, and this process only inside the task."""
        self.__dict__.pop("_flow", None)
        self._settle(dict(variables.of_module(module, self._imported())), {module.__name__: module})

    def _paired(
        self, found: Mapping[VariablePath, Variable], modules: Mapping[str, ModuleType]
    ) -> Iterator[tuple[VariablePath, Variable, Value]]:
        """The driver's variables, each with this process's."""
        for path, value in self._top.values.items():
            if path in found:
                yield path, found[path], value
            elif len(path) == 2 and path[0] in modules:  # a call that is skipped here has made it
                yield path, Variable(modules[path[0]], path[1]), value

    def _settle(
        self, found: Mapping[VariablePath, Variable], modules: Mapping[str, ModuleType]
    ) -> None:
        pairs = [pair for pair in self._paired(found, modules) if pair[2].is_read]
        left = [pair[0] for pair in pairs if pair[2].is_left and _is_unlike(*pair[1:])]
        if left:
            self._remark(_LEFT.format(_spelled(left)))
        pairs = [pair for pair in pairs if not pair[2].is_left]
        self._found.update(found)
        differing = [pair for pair in pairs if _differs(*pair[1:])]
        suspects = [pair for pair in pairs if pair[2].content and (differing or pair[2].recipe)]
        if not differing and not suspects:
            return
        equal = self._equal_names()
        given = []
        for path, variable, value in differing:
            # It may be an entry of a dict that has just been handed over.
            if not _differs(variable, value) or self._is_own(path, variable, equal):
                continue
            if value.pickled:
                variable.set(pickle.loads(value.pickled))
                given.append(path)
            else:
                self._stop(_DIFFERS.format(_spelled([path])) + _CANT_TRAVEL)
        causes = {path[-1] for path in given}
        for path, variable, value in suspects:
            if not value.recipe and causes.isdisjoint(self._flow.reach(variables.spelling(path))):
                continue
            if _is_unlike(variable, value) and not self._is_own(path, variable, equal):
                self._stop(_DIFFERS.format(_spelled([path])) + _CANT_TRAVEL)
        shown = [path for path in given if path[0] != ENVIRONMENT]
        if shown:
            self._remark(_GIVEN.format(_spelled(shown)))

    def _is_own(self, path: VariablePath, variable: Variable, equal: set[str]) -> bool:
        """Whether its value comes from this rank's place. The `equal` names explain nothing."""
        names = self._flow.reach(variables.spelling(path), equal)
        if not _is_chance(names):
            names |= self._flow.reach([SEEDING], equal)
        if not self._place.explains(names, self._top.place):
            return False
        # A name with a time and a pid or a rank in it is meant to be this process's alone.
        if _is_chance(names) and not issubclass(type(variable.get()), str | PurePath):
            self._stop(_DIFFERS.format(_spelled([path])) + _MIXED)
        return True

    def _equal_names(self) -> set[str]:
        """The names of the plain variables that have the driver's values, wherever they occur."""
        equal = set[str]()
        others = set[str]()
        for path, variable, value in self._paired(self._found, {}):
            is_equal = digests.digest(variable.get()) == value.digest
            names = equal if is_equal else others
            names.update((path[-1], ".".join(path[-2:])))
        return equal - others

    @functools.cached_property
    def _flow(self) -> DataFlow:
        return DataFlow(variables.module_sources(self._top.modules, self._snapshot))


def _is_chance(names: set[str]) -> bool:
    is_drawn = origins.is_drawn(names) and not generators.top_has_seeded_random()
    return is_drawn or origins.is_fresh(names)


def _differs(variable: Variable, value: Value) -> bool:
    return describe(variable) not in (value.digest, *value.first[:1])


def _is_unlike(variable: Variable, value: Value) -> bool:
    """Like `_differs`, but it also looks inside an object, which takes longer."""
    if value.content:
        return digests.content(variable.get()) not in (value.content, *value.first[1:])
    return _differs(variable, value)


def _spelled(paths: Sequence[VariablePath]) -> str:
    """The first ten, as the user would write them."""
    spellings = set()
    for path in paths:
        is_bare = path[0] in (TASK, ENVIRONMENT, "__main__")
        spellings.add(".".join(variables.spelling(path) if is_bare else path))
    return ", ".join(sorted(spellings)[:10])
