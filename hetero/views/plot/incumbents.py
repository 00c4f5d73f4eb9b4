"""Which point of a search was the best at each moment, and what the search had cost by then."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetero.record.scores import Sample
from hetero.record.trial import Values
from hetero.views.plot.chart import Numbers
from hetero.views.plot.device_time import DeviceTime
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.naming import names_a_data_set
from hetero.views.wording.notation import identity

# The runs of one point: several under `repeats` without `repeat_top`.
Point = list[Run]


@dataclass(frozen=True)
class Course:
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


def contests_of(sweeps: Sweeps, members: Sequence[Run]) -> list[list[Run]]:
    """The runs that may be compared: those of one search, on one data set."""
    data_keys = list(filter(names_a_data_set, sweeps.keys))
    contests = defaultdict(list)
    for run in filter(is_searched, members):
        data = identity([sweeps.value(run, key) for key in data_keys])
        contests[run.sweep, run.trial.search, data].append(run)
    return list(contests.values())


def follow(runs: list[Run], objective: str, y: str, clock: DeviceTime | None) -> Course:
    """Without a clock, the cost is the number of points, in the order in which they were drawn."""
    points = _ended_points(runs)
    if clock:
        points.sort(key=clock.end_of)
        *costs, total = clock.used(runs, [*map(clock.end_of, points), clock.end_of(runs)])
    else:
        costs = list(range(1, len(points) + 1))
        total = len(points)
    leaders = []
    best = None
    for index, point in enumerate(points):
        rank = _rank(point, objective)
        if rank and (best is None or rank < best):
            leaders.append(index)
            best = rank
    means = (_sample(points[index], y).mean for index in leaders)
    return Course(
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
    """As for a table's winner: whole points first, and the earlier of two that tie."""
    sweep = point[0].sweep
    names = sweep.scores.objectives
    means = [_sample(point, name).mean for name in names]
    if None in means:
        return None
    loss = sweep.state.objective.loss(tuple(mean or 0.0 for mean in means))
    return lacks_runs(point, objective), loss[names.index(objective)], loss, point[0].trial.number


def _sample(point: Point, metric: str) -> Sample:
    return point[0].sweep.scores.sample([run.trial for run in point], metric)
