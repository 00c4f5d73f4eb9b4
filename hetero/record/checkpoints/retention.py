"""Which ended trials of a search keep their checkpoints: those of the points that rank best."""

from collections import defaultdict
from collections.abc import Sequence

from hetero.record.ranking import Repeated, pareto_front
from hetero.record.state import SweepState
from hetero.record.trial import TrialState, Values

_ORDER = ("completed", "pruned", "cancelled", "timed_out", "failed", "diverged")


class Retention:
    def __init__(self, state: SweepState, keep: int) -> None:
        """`keep` counts points. A repeated one goes by its first trial, and has all its seeds."""
        self._state = state
        self._keep = keep
        self._runs: defaultdict[int, dict[int, TrialState]] = defaultdict(dict)
        # By point: its ended trials that have checkpoints.
        self._holders: defaultdict[int, dict[int, TrialState]] = defaultdict(dict)

    def add_live(self, trial: TrialState) -> None:
        if trial.repeat_of is not None:
            self._runs[trial.repeat_of][trial.number] = trial
        self._holders.get(_point_of(trial), {}).pop(trial.number, None)

    def add_holder(self, trial: TrialState) -> None:
        self._holders[_point_of(trial)][trial.number] = trial

    def take_surplus(self) -> list[TrialState]:
        """A point with seeds still to run may yet win, and every winner keeps its own."""
        if not self._keep:
            return self._take(list(self._holders))
        ranks = {point: self._rank(point) for point in self._holders if self._is_settled(point)}
        ranked = sorted(ranks, key=ranks.__getitem__)
        best = [
            (point, ranks[point][1]) for point in ranked if ranks[point][0] == ranks[ranked[0]][0]
        ]
        several = len(self._state.objective.directions) > 1
        front = pareto_front([found for found in best if found[1]]) if several else []
        others = [point for point in ranked if point not in front]
        return self._take(others[max(0, self._keep - len(front)) :])

    def _take(self, points: Sequence[int]) -> list[TrialState]:
        return [trial for point in points for trial in self._holders.pop(point).values()]

    def _is_settled(self, point: int) -> bool:
        runs = self._runs.get(point, {}).values()
        return not runs or sum(bool(run.status) for run in runs) >= self._state.launch.repeats

    def _rank(self, point: int) -> tuple[tuple[int, bool], Values]:
        """Its tier, and its loss. The order is that of `Ranking.ranked`."""
        state = self._state
        first = self._state.trials[point]
        repeated = Repeated(first, list(self._runs.get(point, {}).values()), state.launch.repeats)
        if repeated.values:
            return (-1, repeated.lacks_runs), state.objective.loss(repeated.mean)
        loss = state.objective.loss(first.values) if first.values else ()
        return (_ORDER.index(first.status or "failed"), not loss), loss


def _point_of(trial: TrialState) -> int:
    return trial.number if trial.repeat_of is None else trial.repeat_of
