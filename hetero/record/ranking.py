"""Who wins among the trials of a search, or among any others that can be compared."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Repeated:
    """A point that is run with several seeds."""

    first: TrialState
    runs: list[TrialState]
    expected: int

    @property
    def values(self) -> list[Values]:
        return [run.values for run in self.runs if run.status == Status.COMPLETED and run.values]

    @property
    def lacks_runs(self) -> bool:
        return len(self.values) < self.expected

    @property
    def mean(self) -> Values:
        return tuple(map(mean_of, zip(*self.values, strict=True)))

    @property
    def std(self) -> Values | None:
        """The sample standard deviation, which takes two runs."""
        columns = zip(*self.values, strict=True)
        return tuple(map(std_of, columns)) if len(self.values) > 1 else None


class Ranking:
    """Ranks a search's trials, as they are when first asked."""

    def __init__(self, state: SweepState, trials: Iterable[TrialState]) -> None:
        self._state = state
        self.trials = list(trials)

    @cached_property
    def points(self) -> dict[int, Repeated]:
        """All repeated points, by their first trial."""
        state = self._state
        points = dict[int, Repeated]()
        for trial in self.trials:
            first = trial.repeat_of
            if first is not None:
                if first not in points:
                    points[first] = Repeated(state.trials[first], [], state.launch.repeats)
                points[first].runs.append(trial)
        return points

    @cached_property
    def repeated(self) -> dict[int, Repeated]:
        """Those that have a value, best mean first.

        One that lacks runs comes after all others: a lucky seed mustn't hide four that diverged.
        """
        loss = self._state.objective.loss
        valued = [_named_by_a_run_that_counts(one) for one in self.points.values() if one.values]
        valued.sort(key=lambda point: (point.lacks_runs, loss(point.mean)))
        return {point.first.number: point for point in valued}

    @cached_property
    def ranked(self) -> list[tuple[TrialState, Values]]:
        """The trials that can win, best first, each with the value that ranks it.

        Those are the repeated points' first trials with their means; else the completed trials;
        else the pruned ones.
        """
        if self.repeated:
            points = list(self.repeated.values())
            whole = [point for point in points if not point.lacks_runs]
            return [(point.first, point.mean) for point in whole or points]
        for status in (Status.COMPLETED, Status.PRUNED):
            scored = [(t, t.values) for t in self.trials if t.status == status and t.values]
            if scored:
                return sorted(scored, key=lambda found: self._state.objective.loss(found[1]))
        return []

    @cached_property
    def winners(self) -> list[tuple[TrialState, Values]]:
        """The best of `ranked`; with several objectives, the Pareto front."""
        objective = self._state.objective
        if len(objective.directions) == 1:
            return self.ranked[:1]
        return pareto_front((found, objective.loss(found[1])) for found in self.ranked)

    def passed_over(self, loss: Values) -> list[Repeated]:
        """The points that lack runs, and whose mean so far beats that loss."""
        short = (point for point in self.repeated.values() if point.lacks_runs)
        return [point for point in short if self._state.objective.loss(point.mean) < loss]

    def runs_of(self, trial: TrialState) -> list[TrialState]:
        """The runs that stand for a ranked trial's point.

        Under `repeat_top` the search's own run isn't among them: it was picked for being good.
        """
        point = self.repeated.get(trial.number)
        return point.runs if point else [trial]


def _named_by_a_run_that_counts(point: Repeated) -> Repeated:
    """A point may win without one of its seeds, but a cancelled trial is never the winner."""
    if point.first.status != Status.CANCELLED:
        return point
    return replace(point, first=next(run for run in point.runs if run.status == Status.COMPLETED))


def by_search(state: SweepState) -> list[Ranking]:
    """In the order of `state.searches`. Trials of different searches are never compared."""
    members: list[list[TrialState]] = [[] for _ in state.searches]
    for trial in state.trials.values():
        members[trial.search].append(trial)
    return [Ranking(state, trials) for trials in members]


def best_so_far(ranked: Iterable[tuple[_Item, Any]]) -> list[_Item]:
    """Of items that come in turn, each with its loss: those that beat all before them.

    A loss is anything that `<` orders, or None for an item that can't lead.
    """
    leaders = []
    least = None
    for item, loss in ranked:
        if loss is not None and (least is None or loss < least):
            leaders.append(item)
            least = loss
    return leaders


def pareto_front(ranked: Iterable[tuple[_Item, Values]]) -> list[_Item]:
    """Of items that come in the order of their losses: those that no other beats in all."""
    front: list[tuple[_Item, Values]] = []
    for item, loss in ranked:
        beaten = any(
            other != loss and all(a <= b for a, b in zip(other, loss, strict=True))
            for _, other in front
        )
        if not beaten:
            front.append((item, loss))
    return [item for item, _ in front]


def mean_of(values: Sequence[float]) -> float:
    try:
        return statistics.fmean(values)
    except OverflowError:  # in the sum
        return statistics.mean(values)


def std_of(values: Sequence[float]) -> float:
    try:
        return statistics.stdev(values)
    except OverflowError:
        return math.inf
