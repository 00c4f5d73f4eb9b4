"""What a step's time may depend on, and what is assumed of each before it is measured."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hetero.config.schema import Group
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.estimates.regression import Features

# Each costs the fit a column or more, and a sweep over file names would bring one for each trial.
_MOST_NAMES = 24
_MOST_NUMBERS = 24
# Mean and standard deviation, in the natural logarithm of seconds.
_PRIORS = {
    "any": (0.0, 10.0),
    "name": (0.0, 1.5),
    "number": (0.0, 0.5),
    "model": (0.0, 0.7),
    "no gpu": (math.log(10), 1.0),
    "name on group": (0.0, 0.2),
    "workers": (math.log(0.65), 0.2),
    "workers on group": (0.0, 0.15),
    "workers of name": (0.0, 0.1),
    "cores": (math.log(0.7), 0.2),
    "cores on group": (0.0, 0.15),
    "apart": (0.2, 0.3),
}
# The config's order is a hint: each group is taken for a little slower than the one before it.
_HINT = 0.1
_GROUP_DEVIATION = 0.5


class Shape(NamedTuple):
    """Where and how large an attempt runs."""

    group: str
    workers: int
    cpu: float
    # Its workers are on several machines.
    apart: bool = False


@dataclass(frozen=True)
class Kind:
    """A trial's swept values, as far as they may tell its cost."""

    names: tuple[tuple[str, str], ...] = ()
    numbers: tuple[tuple[str, float], ...] = ()


def shape_of(ledger: Ledger, placement: Placement) -> Shape:
    machines = {ledger.nodes[node].machine for node in placement.nodes if node in ledger.nodes}
    return Shape(placement.group.name, len(placement.slots), placement.group.cpu, len(machines) > 1)


def _model(group: Group) -> Hashable:
    """Jobs that are asked for in another way may have other cards."""
    slurm = group.slurm
    if group.accelerator_type or not slurm:
        return group.accelerator_type
    return slurm.partition, slurm.gres, slurm.constraint


class Shapes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._names: set[tuple[str, str]] = set()
        self._origins: dict[str, float] = {}

    def kind(self, params: Mapping[str, Any]) -> Kind:
        names = []
        numbers = []
        for key, value in params.items():
            if isinstance(value, bool) or not isinstance(value, int | float):
                if len(self._names) < _MOST_NAMES:
                    self._names.add((key, str(value)))
                if (key, str(value)) in self._names:
                    names.append((key, str(value)))
            elif abs(value) < 1e300 and (
                key in self._origins or len(self._origins) < _MOST_NUMBERS
            ):
                # Cost tends to go with a power of a size. Zero has no logarithm, so it gets a half.
                size = math.log(abs(value) or 0.5)
                numbers.append((key, size - self._origins.setdefault(key, size)))
        return Kind(tuple(names), tuple(numbers))

    def of_kind(self, kind: Kind) -> Features:
        features: dict[Hashable, float] = {("any",): 1}
        features.update((("name", name), 1) for name in kind.names)
        features.update((("number", key), size) for key, size in kind.numbers)
        return features

    def of_shape(self, shape: Shape, kind: Kind) -> Features:
        name = shape.group
        group = self._group(shape.group)
        features: dict[Hashable, float] = {("group", name): 1}
        features[("model", _model(group)) if group.gpu else ("no gpu",)] = 1
        features.update((("name on group", trait, name), 1) for trait in kind.names)
        if doublings := math.log2(shape.workers):
            features["workers",] = doublings
            features.update((("workers of name", trait), doublings) for trait in kind.names)
            for level in range(math.ceil(doublings)):
                features["workers on group", name, level] = min(1, doublings - level)
        if doublings := math.log2(shape.cpu / group.cpu):
            # Cores do the arithmetic on a CPU, and only feed it on a GPU.
            features["cores", bool(group.gpu)] = doublings * (0.5 if group.gpu else 1)
            features["cores on group", name, round(doublings)] = 1
        if shape.apart:
            features["apart",] = 1
        return features

    def prior(self, feature: Any) -> tuple[float, float]:
        if feature[0] != "group":
            return _PRIORS[feature[0]]
        names = [group.name for group in self._ledger.groups]
        return _HINT * (names.index(feature[1]) if feature[1] in names else 0), _GROUP_DEVIATION

    def alike(self, first: Shape, second: Shape) -> bool:
        """Nothing but a measurement could suggest that one is faster than the other."""
        a = self._group(first.group)
        b = self._group(second.group)
        hardware = [(_model(g), max(g.gpu, 1) * bool(g.gpu), g.labels) for g in (a, b)]
        return hardware[0] == hardware[1] and first[1:] == second[1:]

    def _group(self, name: str) -> Group:
        """A resumed sweep's journal can name a group that the cluster no longer has."""
        found = (group for group in self._ledger.groups if group.name == name)
        return next(found, None) or Group(name, gpu=1, accelerator_type=name)
