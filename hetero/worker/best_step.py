"""A trial's best step so far, and its checkpoint as `context.best_checkpoint` gives it."""

import contextlib
import json
import math
from collections.abc import Callable
from pathlib import Path

from hetero.record.checkpoints import Checkpoints
from hetero.record.files import write_whole
from hetero.worker.messages import RankSpec

NOT_KEPT = (
    "A task asked for best_checkpoint, and got None, since keep_checkpoints is 0. Raise that, or "
    "the task can't test its best step."
)
NOT_SAVED = (
    "A task asked for best_checkpoint, but its best step has no checkpoint, so it got that of a "
    "worse step, or None. Pass save= with every report of the metric. Under PBT, a clone has only "
    "the checkpoints from its cloning on."
)


class BestStep:
    """Rank 0 knows the best step from its reports, and leaves it in a file for the other ranks."""

    def __init__(self, spec: RankSpec, remark: Callable[[str], None]) -> None:
        self._context = spec.context
        self._rules = spec.rules
        self._remark = remark
        self._checkpoints = Checkpoints(spec.context.folder, spec.context.trial)
        self._attempt = spec.name.partition("/")[0]
        self._file = spec.context.folder / f".trial{spec.context.trial}-best.json"
        # The best of the steps that have a checkpoint, and the best value of any step.
        best = spec.rules.best
        self.step: int | None = best[0] if best else None
        self._saved_value: float | None = best[1] if best else None
        self._value = spec.rules.best_value
        self._publish()

    def is_beaten_by(self, value: float) -> bool:
        """Takes in a step's value. True if no step with a checkpoint is as good."""
        if self._beats(value, self._value):
            self._value = value
        return self._beats(value, self._saved_value)

    def saved(self, step: int, value: float) -> None:
        self.step = step
        self._saved_value = value
        self._publish()

    def forget(self) -> None:
        self.step = self._saved_value = self._value = None
        self._publish()

    def checkpoint(self) -> Path | None:
        if not self._rules.keep_best:
            if self._value is not None:
                self._remark(NOT_KEPT)
            return None
        if self._value != self._saved_value:
            self._remark(NOT_SAVED)
        step = self._published() if self._context.rank else self.step
        if step is None:
            return None
        damage = step < self._context.step and self._checkpoints.damage(step)
        if damage:
            raise OSError(f"the checkpoint of the best step, {step}, is damaged: {damage}")
        return self._checkpoints.path(step)

    def _beats(self, value: float, other: float | None) -> bool:
        if not math.isfinite(value) or other is None:
            return math.isfinite(value)
        return value > other if self._rules.maximize else value < other

    def _publish(self) -> None:
        if self._context.world_size > 1 and not self._context.rank and self._rules.keep_best:
            with contextlib.suppress(OSError):  # a full disk shows at the next checkpoint
                self._file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self._file, json.dumps({self._attempt: self.step}))

    def _published(self) -> int | None:
        try:
            step: int | None = json.loads(self._file.read_text())[self._attempt]
        except (OSError, ValueError, KeyError):
            if self._context.nodes == 1:  # so rank 0 has yet to start
                return self.step
            raise RuntimeError(
                f"best_checkpoint is on rank 0's machine, whose disk rank {self._context.rank} "
                "doesn't see. Load it on rank 0, and broadcast the weights."
            ) from None
        return step
