"""Seconds per step, by shape and kind of trial.

The logarithm of a step's time is fitted as a sum: the kind's cost, the shape's slowness, and how
the two bear on each other. A trial that ran in two shapes compares them with its cost left out.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hetero.config.cluster import Group
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.estimates.regression import DataPoint, Features, LinearFit, difference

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

_LEAST_SECONDS = 1e-3
# Older steps fade, since a trial's step time changes with its neighbours.
_MEMORY = 32
# The fit takes the latest trials of each shape, so that its cost doesn't grow with the sweep.
_TRIALS_A_SHAPE = 32
# How far one trial's gain from a shape strays from that of its kind, as a variance.
_OWN_WAY = 0.05**2
_FIRST_NOISE = 0.1**2


class Shape(NamedTuple):
    """Where and how large an attempt runs."""

    group: str
    workers: int
    cpu: float
    # Its workers are on several machines.
    apart: bool = False

    def same_size(self, other: "Shape") -> bool:
        """Whether it has the same group, workers and cores, on however many machines."""
        return self[:3] == other[:3]


@dataclass(frozen=True)
class TrialKind:
    """A trial's swept values, as far as they may tell its cost."""

    names: tuple[tuple[str, str], ...] = ()
    numbers: tuple[tuple[str, float], ...] = ()


def shape_of(ledger: Ledger, placement: Placement) -> Shape:
    machines = {ledger.nodes[node].machine for node in placement.nodes if node in ledger.nodes}
    return Shape(placement.group.name, len(placement.slots), placement.group.cpu, len(machines) > 1)


def _model(group: Group) -> Hashable:
    """What tells its model of card. Nodes that are asked for in another way may have another."""
    if group.accelerator_type:
        return group.accelerator_type
    offer = group.offer
    return offer.kind if offer else None


def _hardware(group: Group) -> Hashable:
    """A share of a card counts as the card."""
    cards = max(group.gpu, 1) if group.gpu else 0
    return _model(group), cards, group.labels


class FeatureEncoder:
    """Turns a trial's kind and shape into the features of a fit, and gives their priors."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._names: set[tuple[str, str]] = set()
        self._origins: dict[str, float] = {}

    def register(self, params: Mapping[str, Any]) -> TrialKind:
        """Gives a new trial's kind. Its swept values become features, while there is room."""
        names = []
        numbers = []
        for key, value in params.items():
            if isinstance(value, bool) or not isinstance(value, int | float):
                name = (key, str(value))
                if len(self._names) < _MOST_NAMES:
                    self._names.add(name)
                if name in self._names:
                    names.append(name)
                continue
            has_room = key in self._origins or len(self._origins) < _MOST_NUMBERS
            if has_room and abs(value) < 1e300:
                # Cost tends to go with a power of a size. Zero has no logarithm, so it gets a half.
                size = math.log(abs(value) or 0.5)
                numbers.append((key, size - self._origins.setdefault(key, size)))
        return TrialKind(tuple(names), tuple(numbers))

    def of_kind(self, kind: TrialKind) -> Features:
        features: dict[Hashable, float] = {("any",): 1}
        features.update((("name", name), 1) for name in kind.names)
        features.update((("number", key), size) for key, size in kind.numbers)
        return features

    def of_shape(self, shape: Shape, kind: TrialKind) -> Features:
        name = shape.group
        group = self._group(shape.group)
        features: dict[Hashable, float] = {("group", name): 1}
        if group.gpu:
            features["model", _model(group)] = 1
        else:
            features["no gpu",] = 1
        features.update((("name on group", trait, name), 1) for trait in kind.names)
        doublings = math.log2(shape.workers)
        if doublings:
            features["workers",] = doublings
            features.update((("workers of name", trait), doublings) for trait in kind.names)
            # A doubling's term counts in all later ones too, so each begins as the one before it.
            for level in range(math.ceil(doublings)):
                features["workers on group", name, level] = doublings - level
        doublings = math.log2(shape.cpu / group.cpu)
        if doublings:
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
        position = names.index(feature[1]) if feature[1] in names else 0
        return _HINT * position, _GROUP_DEVIATION

    def alike(self, first: Shape, second: Shape) -> bool:
        """Whether nothing but a measurement could suggest that one is faster than the other."""
        if first._replace(group=second.group) != second:
            return False
        return _hardware(self._group(first.group)) == _hardware(self._group(second.group))

    def _group(self, name: str) -> Group:
        """A resumed sweep's journal can name a group that the cluster no longer has."""
        found = (group for group in self._ledger.groups if group.name == name)
        return next(found, None) or Group(name, gpu=1, accelerator_type=name)


class Ratio(NamedTuple):
    """The logarithm of one step time over another, and the standard deviation of that."""

    mean: float
    deviation: float

    @property
    def surely_faster(self) -> bool:
        return self.mean + self.deviation < math.log(0.95)

    @property
    def maybe_faster(self) -> bool:
        """Whether it is faster, or too little is measured to rule out that it is by much."""
        return self.surely_faster or (self.deviation > 0.2 and self.mean < self.deviation / 2)


@dataclass
class StepTime:
    """The mean time of one trial's steps in one shape."""

    seconds: float = 0.0
    # With none, `seconds` is a guess from the first report, whose time includes the start.
    samples: int = 0


@dataclass(eq=False)
class Timings:
    """All that is measured of one trial."""

    kind: TrialKind = field(default_factory=TrialKind)
    step_times: dict[Shape, StepTime] = field(default_factory=dict)


class Speeds:
    """Learns step times from all trials, and estimates those of a trial in any shape."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self.encoder = encoder
        self._latest: dict[Shape, dict[Timings, None]] = {}
        self._samples: Counter[Shape] = Counter()
        self._squares = _FIRST_NOISE
        self._compared = 1
        self._fit = LinearFit([], encoder.prior)
        # The changes since the latest fit, and the data points that it had.
        self._updates = 0
        self._fitted = 0
        self._ratios: dict[tuple[Any, Shape, Shape], Ratio] = {}
        self._expected: dict[tuple[TrialKind, Shape], float] = {}
        # As of the latest fit: the step of the costliest kind measured, over that of the cheapest.
        self.cost_range = 1.0

    @property
    def noise(self) -> float:
        """The variance of the logarithm of a step's time, within one trial and shape."""
        return self._squares / self._compared

    def knows(self, shape: Shape) -> bool:
        return shape in self._latest

    def guess(self, trial: Timings, shape: Shape, seconds: float) -> None:
        """Takes in a time that includes the trial's start. The first clean step replaces it."""
        if shape not in trial.step_times:
            trial.step_times[shape] = StepTime(max(seconds, _LEAST_SECONDS))
            self._remember(trial, shape)

    def add(self, trial: Timings, shape: Shape, seconds: float) -> None:
        """Takes in the time of a step."""
        seconds = max(seconds, _LEAST_SECONDS)
        step_time = trial.step_times.setdefault(shape, StepTime())
        if step_time.samples:
            stray = min(math.log(seconds / step_time.seconds) ** 2, 1.0)
            self._squares += stray * step_time.samples / (step_time.samples + 1)
            self._compared += 1
        step_time.samples += 1
        step_time.seconds += (seconds - step_time.seconds) / min(step_time.samples, _MEMORY)
        self._samples[shape] += 1
        if step_time.samples.bit_count() == 1:  # the fit hears of it each time that they double
            self._remember(trial, shape)

    def seconds(self, trial: Timings, shape: Shape) -> float | None:
        """A step of the trial in any shape. None while nothing at all is measured."""
        if step_time := trial.step_times.get(shape):
            return step_time.seconds
        if trial.step_times:
            known = max(trial.step_times, key=lambda other: trial.step_times[other].samples)
            return trial.step_times[known].seconds * math.exp(self.ratio(trial, shape, known).mean)
        if not self._latest:
            return None
        fit = self.fit()
        key = (trial.kind, shape)
        if key not in self._expected:
            logarithm = fit.mean(self.encoder.of_kind(trial.kind))
            logarithm += fit.mean(self.encoder.of_shape(shape, trial.kind))
            self._expected[key] = math.exp(min(logarithm + fit.scatter / 2, 50))
        return self._expected[key]

    def ratio(self, trial: Timings, shape: Shape, other: Shape) -> Ratio:
        """The trial's step in `shape` over its step in `other`."""
        if shape == other:
            return Ratio(0, 0)
        fit = self.fit()
        kind = trial.kind
        key = (kind.names, shape, other)
        found = self._ratios.get(key)
        if found is None:
            apart = difference(
                self.encoder.of_shape(shape, kind), self.encoder.of_shape(other, kind)
            )
            found = self._ratios[key] = Ratio(fit.mean(apart), fit.deviation(apart))
        here = trial.step_times.get(shape)
        there = trial.step_times.get(other)
        if not (here and there and here.samples and there.samples):
            return found
        own = 1 / (self._variance(here) + self._variance(there))
        others = 1 / (found.deviation**2 + 2 * _OWN_WAY)
        mean = own * math.log(here.seconds / there.seconds) + others * found.mean
        return Ratio(mean / (own + others), (own + others) ** -0.5)

    def cost_ratio(self, kind: TrialKind, other: TrialKind) -> Ratio:
        """The step of one kind of trial over that of another, whatever the shape."""
        fit = self.fit()
        apart = difference(self.encoder.of_kind(kind), self.encoder.of_kind(other))
        return Ratio(fit.mean(apart), fit.deviation(apart))

    def rows(self) -> list[dict[str, Any]]:
        """Each measured shape, for one and the same mix of trials, whichever of them ran there."""
        fit = self.fit()
        rows = []
        trials = list({trial: None for latest in self._latest.values() for trial in latest})
        for shape in sorted(self._latest):
            if shape.apart and shape._replace(apart=False) in self._latest:
                continue
            effects = {
                names: fit.mean(self.encoder.of_shape(shape, TrialKind(names)))
                for names in {trial.kind.names for trial in trials}
            }
            seconds = [
                trial.step_times[shape].seconds
                if shape in trial.step_times
                else math.exp(self._cost(trial) + effects[trial.kind.names])
                for trial in trials
            ]
            rows.append(
                {
                    "group": shape.group,
                    "workers": shape.workers,
                    "cpu": shape.cpu,
                    "seconds_per_step": float(f"{sum(seconds) / len(seconds):.4g}"),
                    "samples": self._samples[shape],
                }
            )
        return rows

    def fit(self) -> LinearFit:
        """The current fit. It is made anew once the updates amount to a quarter of its data."""
        if self._updates > self._fitted / 4:
            trials = {trial: None for latest in self._latest.values() for trial in latest}
            rows = [row for trial in trials for row in self._rows(trial)]
            self._fit = LinearFit(rows, self.encoder.prior)
            self._updates = 0
            self._fitted = len(rows)
            self._ratios.clear()
            self._expected.clear()
            costs = [self._fit.mean(self.encoder.of_kind(trial.kind)) for trial in trials]
            self.cost_range = math.exp(min(max(costs) - min(costs), 50))
        return self._fit

    def _cost(self, trial: Timings) -> float:
        shape, step_time = max(trial.step_times.items(), key=lambda found: found[1].samples)
        return math.log(step_time.seconds) - self._fit.mean(
            self.encoder.of_shape(shape, trial.kind)
        )

    def _remember(self, trial: Timings, shape: Shape) -> None:
        latest = self._latest.setdefault(shape, {})
        latest.pop(trial, None)
        latest[trial] = None
        if len(latest) > _TRIALS_A_SHAPE:
            del latest[next(iter(latest))]
        # An update of a shape that few trials have tried is never put off.
        self._updates += 1 if len(latest) > 2 else self._fitted + 1

    def _variance(self, step_time: StepTime) -> float:
        if not step_time.samples:
            return self.noise + 0.3**2
        return self.noise / min(step_time.samples, _MEMORY) + 1e-6

    def _rows(self, trial: Timings) -> list[DataPoint]:
        """Its best-measured shape, and each of its other shapes against that one."""
        by_samples = sorted(trial.step_times.items(), key=lambda found: -found[1].samples)
        shape, here = by_samples[0]
        base = self.encoder.of_shape(shape, trial.kind)
        variance = self._variance(here)
        features = {**self.encoder.of_kind(trial.kind), **base}
        rows = [DataPoint(features, math.log(here.seconds), variance, scattered=True)]
        for other, there in by_samples[1:]:
            apart = difference(self.encoder.of_shape(other, trial.kind), base)
            ratio = math.log(there.seconds / here.seconds)
            doubt = variance + self._variance(there) + 2 * _OWN_WAY
            rows.append(DataPoint(apart, ratio, doubt, scattered=False))
        return rows
