"""Which point of a search was the best at each moment, and what the search had cost by then."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetero.record.history import PastAttempt
from hetero.record.ranking import best_so_far
from hetero.record.scores import Sample
from hetero.record.trial import Values
from hetero.views.plot.chart import Numbers
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.names import names_a_data_set
from hetero.views.wording.notation import identity

_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))

# The runs of one point: several under `repeats` without `repeat_top`.
Point = list[Run]


class DeviceTime:
    """The device time that trials have used, up to any moment of their sweep.

    It counts cards, or cores if none of the runs had a card.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        by_trial = defaultdict(list)
        for sweep in dict.fromkeys(run.sweep for run in runs):
            for attempt in sweep.attempts:
                by_trial[sweep, attempt.trial].append(attempt)
        self._attempts = {run: by_trial[run.sweep, run.trial.number] for run in runs}
        attempts = [attempt for some in self._attempts.values() for attempt in some]
        self._on_cards = any(attempt.gpu for attempt in attempts)
        self._mixed = self._on_cards and not all(attempt.gpu for attempt in attempts)
        self._groups = sorted({attempt.group for attempt in attempts})

    def end_of(self, runs: Sequence[Run]) -> float:
        """When the last of the runs ended, on their sweep's clock."""
        return max((attempt.end for run in runs for attempt in self._attempts[run]), default=0.0)

    def used(self, runs: Sequence[Run], moments: Sequence[float]) -> Numbers:
        """The device seconds of runs of one sweep, also of those that were still running."""
        changes = defaultdict(float, {0.0: 0.0})
        for run in runs:
            for attempt in self._attempts[run]:
                changes[attempt.start] += self._devices(attempt)
                changes[attempt.end] -= self._devices(attempt)
        times = sorted(changes)
        held = np.cumsum([changes[time] for time in times]).clip(min=0)
        return np.interp(moments, times, [0.0, *np.cumsum(held[:-1] * np.diff(times))])

    def unit(self, most_seconds: float) -> tuple[str, int]:
        """The axis's title, and the seconds in its unit."""
        fitting = ((name, seconds) for name, seconds in _UNITS if most_seconds >= 3 * seconds)
        name, seconds = next(fitting, _UNITS[-1])
        if self._mixed:
            device = "GPU + CPU "
        elif self._on_cards:
            device = "GPU-"
        else:
            device = "core-"
        return f"total device time ({device}{name})", seconds

    def sentences(self) -> list[str]:
        held = "cards, a shared one by its share" if self._on_cards else "CPU cores"
        if self._mixed:
            held += ", and a CPU worker as one card"
        sentences = [f"Device time adds up how long trials held {held}."]
        if len(self._groups) > 1:
            sentences.append(f"The groups {', '.join(self._groups)} count alike, fast or slow.")
        return sentences

    def _devices(self, attempt: PastAttempt) -> float:
        each = attempt.gpu if self._on_cards else attempt.cpu
        return len(attempt.workers) * (each or 1)


@dataclass(frozen=True)
class IncumbentTrace:
    """A search's incumbents, each with the cost from which it led and its value of the metric."""

    runs: list[Run]
    incumbents: list[Point]
    costs: Numbers
    values: Numbers
    total: float

    @property
    def has_values(self) -> bool:
        return bool(np.isfinite(self.values).any())


def is_searched(run: Run) -> bool:
    """Whether the run is no repeat of a point that the search had already found."""
    return run.trial.repeat_of is None or not run.sweep.state.launch.repeat_top


def comparison_groups(sweeps: Sweeps, members: Sequence[Run]) -> list[list[Run]]:
    """The runs that may be compared: those of one search, on one data set."""
    data_keys = list(filter(names_a_data_set, sweeps.keys))
    groups = defaultdict(list)
    for run in filter(is_searched, members):
        data = identity([sweeps.value(run, key) for key in data_keys])
        groups[run.sweep, run.trial.search, data].append(run)
    return list(groups.values())


def trace_incumbents(
    runs: list[Run], objective: str, y: str, clock: DeviceTime | None
) -> IncumbentTrace:
    """Follow the best point through the runs of one search.

    Without a clock, the cost is the number of points, in the order in which they were drawn.
    """
    points = _ended_points(runs)
    if clock:
        points.sort(key=clock.end_of)
        *costs, total = clock.used(runs, [*map(clock.end_of, points), clock.end_of(runs)])
    else:
        costs = list(range(1, len(points) + 1))
        total = len(points)
    leaders = best_so_far((index, _rank(point, objective)) for index, point in enumerate(points))
    means = (_sample(points[index], y).mean for index in leaders)
    return IncumbentTrace(
        runs,
        [points[index] for index in leaders],
        np.array([costs[index] for index in leaders], dtype=float),
        np.array([math.nan if mean is None else mean for mean in means]),
        total,
    )


def lacks_runs(point: Point, metric: str) -> bool:
    return bool(_sample(point, metric).missing)


def _ended_points(runs: Sequence[Run]) -> list[Point]:
    points = defaultdict(list)
    for run in runs:
        first = run.trial.repeat_of
        points[run.trial.number if first is None else first].append(run)
    return [point for point in points.values() if any(run.trial.status for run in point)]


def _rank(point: Point, objective: str) -> tuple[bool, float, Values, int] | None:
    """A point's sort key, lowest first, or None if it lacks an objective.

    As for a table's winner: whole points first, and the earlier of two that tie.
    """
    sweep = point[0].sweep
    names = sweep.scores.objectives
    means = [_sample(point, name).mean for name in names]
    if None in means:
        return None
    loss = sweep.state.objective.loss(tuple(mean or 0.0 for mean in means))
    return lacks_runs(point, objective), loss[names.index(objective)], loss, point[0].trial.number


def _sample(point: Point, metric: str) -> Sample:
    return point[0].sweep.scores.sample([run.trial for run in point], metric)
