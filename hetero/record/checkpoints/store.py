"""The driver's side of the checkpoints: where a trial goes on from, clones, and which are kept."""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import Repeated, pareto_front, standing
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState, Values

# Of the points that have no mean over repeats, those with an earlier status rank higher.
_ORDER = (
    Status.COMPLETED,
    Status.PRUNED,
    Status.CANCELLED,
    Status.TIMED_OUT,
    Status.FAILED,
    Status.DIVERGED,
)


class CheckpointStore:
    """The checkpoints of all of a sweep's trials. `keep` is `keep_checkpoints`."""

    def __init__(self, folder: os.PathLike[str], state: SweepState, keep: int) -> None:
        self._folder = folder
        self._retention = defaultdict[int, _Retention](lambda: _Retention(state, keep))

    def of(self, trial: TrialState) -> Checkpoints:
        return Checkpoints(Path(self._folder, trial.folder), trial.number)

    def usable_steps(self, trial: TrialState) -> list[int]:
        """The checkpoints that a trial with no ranks can go on from, before or after `reclaim`.

        The journal has every step up to each. A staged clone counts in place of the trial's own.
        """
        if trial.cannot_restart:
            return []
        steps = (self._staged_clone(trial) or self.of(trial)).steps()
        return [saved for saved in steps if saved <= trial.steps]

    def reclaim(self, trial: TrialState) -> None:
        """Takes a trial's checkpoints over once its ranks are gone, and leaves only the usable."""
        own = self.of(trial)
        step = trial.inherited_step
        if step is not None:
            staged = self._staged_clone(trial)
            if staged:
                own.move_in(staged, step)
            for folder in own.path(step).parent.glob(f".clone-{trial.number}-*"):
                shutil.rmtree(folder, ignore_errors=True)
        own.roll_back(0 if trial.cannot_restart else trial.steps)

    def stage_clone(self, trial: TrialState, donor: TrialState, step: int) -> None:
        """Links the donor's checkpoint aside, since the trial's ranks may still write its own.

        That of the best step so far comes too, since that step may come to score the clone.
        """
        theirs = self.of(donor)
        staging = self._staging(trial, trial.clones + 1)
        staging.remove_all()
        best = donor.best_step_until(step)
        if best and best != step and best in theirs.steps():
            staging.adopt(theirs, best)
        staging.adopt(theirs, step)

    def add_live(self, trial: TrialState) -> None:
        self._retention[trial.search].add_live(trial)

    def add_ended(self, trial: TrialState) -> None:
        if trial.steps and self.of(trial).steps():
            self._retention[trial.search].add_holder(trial)

    def trim(self, search: int) -> None:
        """Removes the checkpoints of all the search's ended trials but the best."""
        for trial in self._retention[search].take_surplus():
            self.of(trial).remove_all()

    def _staging(self, trial: TrialState, clone: int) -> Checkpoints:
        """Where a clone waits. Numbered, so that one which the journal lacks is never used."""
        folder = Path(self._folder, trial.folder, "checkpoints", f".clone-{trial.number}-{clone}")
        return Checkpoints(folder, trial.number)

    def _staged_clone(self, trial: TrialState) -> Checkpoints | None:
        """The donor's checkpoint, if it has yet to take the place of the trial's own."""
        if trial.inherited_step is None:
            return None
        staged = self._staging(trial, trial.clones)
        return staged if staged.path(trial.inherited_step).is_dir() else None


class _Rank(NamedTuple):
    tier: tuple[int, bool]
    loss: Values


class _Retention:
    """Picks the ended trials of a search that lose their checkpoints: all but the best points."""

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
        """Gives the trials whose checkpoints are to go, and forgets them.

        A point with seeds still to run may yet win. Every winner keeps its own, and so does the
        point with the search's best step, however it went on.
        """
        if not self._keep:
            return self._take(list(self._holders))
        ranks = {point: self._rank(point) for point in self._holders if self._is_settled(point)}
        ranked = sorted(ranks, key=ranks.__getitem__)
        front = []
        if ranked and len(self._state.objective.directions) > 1:
            top_tier = ranks[ranked[0]].tier
            best = [point for point in ranked if ranks[point].tier == top_tier]
            front = pareto_front(
                [(point, ranks[point].loss) for point in best if ranks[point].loss]
            )
        others = [point for point in ranked if point not in front]
        surplus = others[max(0, self._keep - len(front)) :]
        peak = self._point_of_best_step() if surplus else None
        return self._take([point for point in surplus if point != peak])

    def _point_of_best_step(self) -> int | None:
        """The point that has the best step of all, which `score: best` would crown."""
        objective = self._state.objective
        peaks = [
            (objective.loss(best), point)
            for point, trials in self._holders.items()
            for trial in trials.values()
            if (best := trial.best_score(objective))
        ]
        return min(peaks)[1] if peaks else None

    def _take(self, points: Sequence[int]) -> list[TrialState]:
        return [trial for point in points for trial in self._holders.pop(point).values()]

    def _is_settled(self, point: int) -> bool:
        runs = self._runs.get(point, {}).values()
        return not runs or sum(bool(run.status) for run in runs) >= self._state.launch.repeats

    def _rank(self, point: int) -> _Rank:
        """Lower is better. The order is that of `Ranking.ranked`."""
        state = self._state
        first = self._state.trials[point]
        repeated = Repeated(first, list(self._runs.get(point, {}).values()), state.launch.repeats)
        if repeated.values:
            return _Rank((-1, repeated.lacks_runs), state.objective.loss(repeated.mean))
        loss = state.objective.loss(first.values) if first.values else ()
        if first.status == Status.PRUNED and len(loss) == 1:
            loss = standing(first, state.objective)
        return _Rank((_ORDER.index(first.status or Status.FAILED), not loss), loss)


def _point_of(trial: TrialState) -> int:
    return trial.number if trial.repeat_of is None else trial.repeat_of
