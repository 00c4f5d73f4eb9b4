"""The driver's work on trials' checkpoints: where a trial goes on from, clones, and retention."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.ranking import Repeated, pareto_front
from hetero.record.state import SweepState
from hetero.record.trial import TrialState, Values

_ORDER = ("completed", "pruned", "cancelled", "timed_out", "failed", "diverged")


class TrialFiles:
    def __init__(self, folder: Path, state: SweepState, keep: int) -> None:
        self._folder = folder
        self._retention = defaultdict[int, Retention](lambda: Retention(state, keep))

    def folder(self, trial: TrialState) -> Path:
        return self._folder / trial.folder

    def checkpoints(self, trial: TrialState) -> Checkpoints:
        return Checkpoints(self.folder(trial), trial.number)

    def stage_clone(self, trial: TrialState, donor: TrialState, step: int) -> None:
        """Links the donor's checkpoint aside, since the trial's ranks may still write its own."""
        self._staged(trial, trial.clones + 1).adopt(self.checkpoints(donor), step)

    def usable_steps(self, trial: TrialState) -> list[int]:
        """Of a trial with no ranks: the checkpoints that the journal has every step of.

        Any others are removed, and a staged clone takes the place of all.
        """
        own = self.checkpoints(trial)
        step = trial.inherited_step
        if step is not None:
            staged = self._staged(trial, trial.clones)
            if staged.path(step).is_dir():
                own.move_in(staged, step)
            for folder in own.path(step).parent.glob(f".clone-{trial.number}-*"):
                shutil.rmtree(folder, ignore_errors=True)
        usable = [saved for saved in own.steps() if saved <= trial.steps]
        own.keep_only(usable)
        return usable

    def discard(self, trial: TrialState, step: int) -> None:
        own = self.checkpoints(trial)
        own.keep_only([other for other in own.steps() if other != step])

    def add_live(self, trial: TrialState) -> None:
        self._retention[trial.search].add_live(trial)

    def add_ended(self, trial: TrialState) -> None:
        if trial.steps and self.checkpoints(trial).steps():
            self._retention[trial.search].add_holder(trial)

    def trim(self, search: int) -> None:
        """Removes the checkpoints of all the search's ended trials but the best."""
        for trial in self._retention[search].take_surplus():
            self.checkpoints(trial).keep_only([])

    def _staged(self, trial: TrialState, clone: int) -> Checkpoints:
        """Numbered, so that a clone which a crash kept out of the journal is never used."""
        folder = self.folder(trial) / "checkpoints" / f".clone-{trial.number}-{clone}"
        return Checkpoints(folder, trial.number)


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
