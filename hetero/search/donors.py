"""The checkpoints that PBT may hand on, and the clones that wait for one to be whole."""

from collections.abc import Iterator
from typing import Any


class Donors:
    def __init__(self) -> None:
        # By trial: the step of the checkpoint that it was last asked for, once that is whole.
        self.offers: dict[int, int] = {}
        # By the trial that is to become a clone: its donor, and its new config.
        self.wanted: dict[int, tuple[int, dict[str, Any]]] = {}
        self._saving: dict[int, int] = {}

    def asked(self, trial: int, step: int) -> None:
        self.offers.pop(trial, None)
        self._saving[trial] = step

    def saved(self, trial: int, step: int) -> None:
        if self._saving.get(trial) == step:
            self.offers[trial] = self._saving.pop(trial)

    def cancel_save(self, trial: int) -> None:
        self._saving.pop(trial, None)

    def forget(self, trial: int) -> None:
        """The trial has ended, or its checkpoints are another's now."""
        for by_trial in (self.offers, self.wanted, self._saving):
            by_trial.pop(trial, None)

    def take_ready(self) -> Iterator[tuple[int, int, int, dict[str, Any]]]:
        """Each clone that can be made now, with its donor, step and config.

        One whose donor has no checkpoint, and is saving none, is dropped.
        """
        for trial, (donor, config) in list(self.wanted.items()):
            if donor not in self._saving:
                del self.wanted[trial]
            if donor in self.offers:
                step = self.offers[donor]
                self.forget(trial)  # so that no later clone takes it for a donor
                yield trial, donor, step, config
