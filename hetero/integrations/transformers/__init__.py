"""A callback for Transformers' `Trainer` that reports, checkpoints and resumes."""

from typing import Any

import transformers
from packaging.version import Version

# Before the imports that need it: the callback stands in for private methods of the Trainer.
if Version(transformers.__version__).release[:2] < (5, 27):
    raise ImportError(
        f"Report needs Transformers 5.27 or later, but this is {transformers.__version__}. "
        "Upgrade it with pip install 'hetero[transformers]', or call hetero.report yourself."
    )

from transformers import TrainerCallback

import hetero
from hetero.integrations.restoring import stop_sweep
from hetero.integrations.transformers import trainer
from hetero.worker.reporting import listener

__all__ = ["Report"]


class Report(TrainerCallback):
    """Makes each evaluation during `train` a step, and resumes `train` from the trial's checkpoint.

    An `evaluate` or `predict` after that gives closing metrics.
    """

    _training: trainer.TrainHooks | None = None
    _has_trained = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if listener() and not self._training:
            stop_sweep(
                "Report can't follow this trainer, whose train() doesn't call that of "
                "transformers.Trainer. Call hetero.report yourself."
            )

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:
            self._training.evaluated.update(given["metrics"])
        elif self._has_trained:
            _report_closing(given["metrics"])

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        if self._has_trained and not self._training:
            _report_closing(metrics)


def _report_closing(metrics: dict[str, Any]) -> None:
    closing = trainer.without_timings(metrics)
    closing.pop("epoch", None)
    hetero.report(closing, final=True)


trainer.wrap_train(Report)
