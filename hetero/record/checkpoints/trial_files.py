"""The driver's work on trials' checkpoints: where a trial goes on from, clones, and retention."""

import shutil
from collections import defaultdict
from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.checkpoints.retention import Retention
from hetero.record.state import SweepState
from hetero.record.trial import TrialState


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
