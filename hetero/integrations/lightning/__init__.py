"""A Lightning callback that reports, checkpoints and resumes."""

import importlib
import importlib.util
import os
import signal
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import hetero
from hetero.integrations.lightning import obstacles
from hetero.integrations.lightning.checkpoint import sign
from hetero.integrations.lightning.delivery import Evaluation, record_of, share
from hetero.integrations.lightning.fit import FitHooks
from hetero.integrations.lightning.parts import scalars
from hetero.integrations.restoring import remark, stop_sweep
from hetero.worker.reporting import listener

__all__ = ["Report"]

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_TRAIN_APART = (
    "A trial has {} workers, but its Lightning trainer has a world size of {}, so they would "
    "train apart. Use strategy=ddp and devices: ${{hetero:local_world_size}}, or lower "
    "resources.workers."
)


def _callback_classes() -> tuple[type, ...]:
    """The `Callback` of each Lightning package that is imported, or else of each that is installed.

    Lightning ships as two packages with separate classes, and each is slow to import.
    """
    names = [name for name in _PACKAGES if name in sys.modules]
    if not names:
        names = [name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0])]
    if not names:
        raise ModuleNotFoundError(
            "hetero.integrations.lightning needs Lightning: pip install 'hetero[lightning]'"
        )
    return tuple(importlib.import_module(name).Callback for name in names)


if TYPE_CHECKING:
    _Callback = object
else:
    _Callback = type("_Callback", _callback_classes(), {"__module__": __name__})


class Report(_Callback):
    """Makes `fit` a trial's steps, resumes it from the trial's checkpoint, and records `test`.

    A step is a training epoch, or with `every="validation"` each validation. It has the scalar
    metrics that were logged up to then.
    """

    def __init__(self, every: str = "epoch") -> None:
        if every not in ("epoch", "validation"):
            raise ValueError(f"Report(every=...) takes 'epoch' or 'validation', not {every!r}.")
        self.every = every
        self._fit: FitHooks | None = None
        self._evaluation: Evaluation | None = None
        self._sigterm: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fit": None, "_evaluation": None, "_sigterm": None}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        trial = listener()
        if stage != "fit" or trial is None:
            return
        context = hetero.get_context()
        self._sigterm = signal.getsignal(signal.SIGTERM)
        # Under `runner: process` there is one process, which may use its cards as it likes.
        if trainer.world_size < context.world_size and "RANK" in os.environ:
            stop_sweep(_TRAIN_APART.format(context.world_size, trainer.world_size))
        if not obstacles.is_tuning(trainer):
            self._fit = FitHooks(self, trainer, trial, record_of(trial))
        elif reason := obstacles.in_settings(trainer, self.every):
            trial.forbid_restarts(reason)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._fit:
            self._fit.keeper.add_to(checkpoint)
        if listener():
            sign(checkpoint)

    def on_sanity_check_start(self, trainer: Any, pl_module: Any) -> None:
        if self._fit:
            self._fit.keeper.on_sanity_check_start()

    def on_sanity_check_end(self, trainer: Any, pl_module: Any) -> None:
        if self._fit:
            self._fit.keeper.on_sanity_check_end()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning's handler would exit mid-epoch with status 0. The sweep's saves at a report.
        handler = self._sigterm
        self._sigterm = None
        if getattr(handler, "__module__", "").startswith("hetero."):
            signal.signal(signal.SIGTERM, handler)
        if self.every == "validation" and not trainer.enable_validation:
            remark("Report(every='validation') makes no steps, since the trainer never validates.")
        if self._fit:
            self._fit.keeper.restore_metrics()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._begin_evaluation(trainer)
        elif self._fit and not trainer.sanity_checking:
            self._fit.on_validation_start()

    def on_validation_batch_start(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        if self._fit and not trainer.sanity_checking:
            self._fit.on_validation_batch_start()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._fit and not trainer.sanity_checking:
            self._fit.on_validation_end()
        self._end_evaluation()

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_fit()

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_evaluation(trainer)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        if self._evaluation:
            self._end_evaluation()
        else:
            hetero.report(scalars(trainer), final=True)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        share(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end_fit()
        self._evaluation = None
        # With ddp_spawn, the exception here only says that a process has ended.
        trial = listener()
        if isinstance(exception, hetero.Stopped) or (trial and trial.stopped):
            for logger in trainer.loggers:
                logger.finalize = partial(_finalize_well, logger)

    def _end_fit(self) -> None:
        if self._fit:
            self._fit.remove()
            self._fit = None

    def _begin_evaluation(self, trainer: Any) -> None:
        trial = listener()
        if trial and record_of(trial).fits:
            self._evaluation = Evaluation(trainer, trial, record_of(trial))

    def _end_evaluation(self) -> None:
        if self._evaluation:
            self._evaluation.end()
            self._evaluation = None


def _finalize_well(logger: Any, status: str) -> None:
    """Stands in for `finalize` once. Lightning calls a run `failed` on any exception."""
    del logger.finalize
    logger.finalize("success")
