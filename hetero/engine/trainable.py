"""Tune's actor for a running trial. It carries reports to Tune, and Tune's saves to the task.

It holds none of the trial's resources and runs none of its code, so any trial can reuse any one.
"""

import json
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError

from hetero.worker.messages import Report

BATCH = "hetero_batch"
POINTER = "pointer.json"


class Batch:
    """Opaque to Tune, which would otherwise flatten, overwrite and keep the task's metrics."""

    def __init__(self, reports: list[Report], last: bool) -> None:
        self.reports, self.last = reports, last


class Relay(tune.Trainable):
    def attach(self, agent: Any, name: str, trial: int, recorded: int) -> None:
        self._agent, self._name, self._trial, self._recorded = agent, name, trial, recorded

    def step(self) -> dict[str, Any]:
        """Tune calls this once it has dealt with the batch before, so that one is recorded."""
        try:
            reports, gone = ray.get(self._agent.reports.remote(self._name, self._recorded))
        except RayError:
            reports, gone = [], True
        if reports:
            self._recorded = reports[-1].step
        return {BATCH: Batch(reports, gone)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """The task saves in its own folder. Tune gets a pointer, which PBT may hand on."""
        try:
            step = ray.get(self._agent.save.remote(self._name))
        except RayError:
            step = None
        Path(checkpoint_dir, POINTER).write_text(json.dumps({"trial": self._trial, "step": step}))

    def load_checkpoint(self, checkpoint: Any) -> None:
        """The driver has told the task which checkpoint to load."""

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
