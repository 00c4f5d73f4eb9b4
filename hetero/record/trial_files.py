"""The driver's work on trials' checkpoints: where a trial goes on from, clones, and retention."""

import shutil
from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.state import TrialState
from hetero.settings.schema import Objective

_ORDER = ("completed", "pruned", "timed_out", "failed", "diverged")


class TrialFiles:
    def __init__(self, folder: Path, keep: int) -> None:
        """`keep` is the number of ended trials that keep their checkpoints."""
        self._folder, self._keep = folder, keep
        self._ended: dict[int, TrialState] = {}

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
        own, step = self.checkpoints(trial), trial.inherited_step
        if step is not None:
            staged = self._staged(trial, trial.clones).path(step)
            if staged.is_dir():
                own.keep_only([])
                staged.rename(own.path(step))
            for folder in own.path(step).parent.glob(f".clone-{trial.number}-*"):
                shutil.rmtree(folder, ignore_errors=True)
        usable = [saved for saved in own.steps() if saved <= trial.steps]
        own.keep_only(usable)
        return usable

    def add_ended(self, trial: TrialState) -> None:
        if trial.steps and self.checkpoints(trial).steps():
            self._ended[trial.number] = trial

    def discard_ended(self, trial: TrialState) -> None:
        self._ended.pop(trial.number, None)

    def trim(self, objective: Objective) -> None:
        """Removes the checkpoints of all ended trials but the best."""

        def rank(trial: TrialState) -> tuple[object, ...]:
            loss = objective.loss(trial.values) if trial.values else ()
            return _ORDER.index(trial.status or "failed"), not loss, loss

        for trial in sorted(self._ended.values(), key=rank)[self._keep :]:
            self.checkpoints(trial).keep_only([])
            self.discard_ended(trial)

    def _staged(self, trial: TrialState, clone: int) -> Checkpoints:
        """Numbered, so that a clone which a crash kept out of the journal is never used."""
        folder = self.folder(trial) / "checkpoints" / f".clone-{trial.number}-{clone}"
        return Checkpoints(folder, trial.number)
