"""Which finished trials keep their checkpoints."""

from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.state import TrialState
from hetero.settings.schema import Objective

_ORDER = ("completed", "pruned", "timed_out", "failed", "diverged")


class Retention:
    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self._finished: dict[int, TrialState] = {}

    def add(self, trial: TrialState) -> None:
        if trial.steps and self._checkpoints(trial).steps():
            self._finished[trial.number] = trial

    def discard(self, trial: TrialState) -> None:
        self._finished.pop(trial.number, None)

    def trim(self, objective: Objective) -> None:
        def rank(trial: TrialState) -> tuple[object, ...]:
            loss = objective.loss(trial.values) if trial.values else ()
            return _ORDER.index(trial.status or "failed"), not loss, loss

        for trial in sorted(self._finished.values(), key=rank)[self._keep :]:
            self._checkpoints(trial).keep_only([])
            self.discard(trial)

    def _checkpoints(self, trial: TrialState) -> Checkpoints:
        return Checkpoints(self._folder / trial.folder, trial.number)
