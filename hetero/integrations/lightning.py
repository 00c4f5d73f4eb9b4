"""A Lightning callback that reports, checkpoints and resumes.

It replaces two private methods of the trainer, because no hook serves: none runs after an epoch's
plateau schedulers have stepped, and none can choose the checkpoint that `fit` loads.
"""

import importlib
import importlib.util
import inspect
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hetero

__all__ = ["Report"]

_FILE = "lightning.ckpt"
_KEY = "hetero"
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def _callback_classes() -> tuple[type, ...]:
    """Lightning ships as two packages with separate classes, and each is slow to import."""
    names = [name for name in _PACKAGES if name in sys.modules] or [
        name for name in _PACKAGES if importlib.util.find_spec(name.partition(".")[0])
    ]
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
    """Makes each training epoch a step of the trial, and resumes `fit` from the trial's checkpoint.

    A step has the scalar metrics that were logged up to the end of its epoch.
    """

    def __init__(self) -> None:
        self._fitted = self._saving = False
        self._restored_metrics: dict[str, Any] | None = None
        self._sigterm: Any = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        self._sigterm = signal.getsignal(signal.SIGTERM)
        trainer.fit_loop.on_advance_end = partial(self._end_epoch, trainer)
        checkpoint = hetero.get_context().checkpoint
        if checkpoint and not self._fitted:
            connector = trainer._checkpoint_connector
            connector.resume_start = partial(_load_instead, connector, checkpoint / _FILE)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning saves neither. They stay out of the script's own checkpoints, which must be
        # able to train on after an early stop.
        if self._saving:
            checkpoint[_KEY] = {"metrics": _scalars(trainer), "should_stop": trainer.should_stop}

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if _KEY in checkpoint and trainer.state.fn == "fit":
            self._restored_metrics = checkpoint[_KEY]["metrics"]
            trainer.should_stop = checkpoint[_KEY]["should_stop"]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning's handler would exit mid-epoch with status 0. The sweep's saves at a report.
        handler, self._sigterm = self._sigterm, None
        if getattr(handler, "__module__", "").startswith("hetero."):
            signal.signal(signal.SIGTERM, handler)
        if self._restored_metrics is not None:
            _start_at_a_new_epoch(trainer.fit_loop)
        self._restore_metrics(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self._fitted = True
        # From a checkpoint of the last epoch nothing trains, yet the script may read its metrics.
        self._restore_metrics(trainer)

    def _restore_metrics(self, trainer: Any) -> None:
        trainer.callback_metrics.update(self._restored_metrics or {})
        self._restored_metrics = None

    def _end_epoch(self, trainer: Any) -> None:
        type(trainer.fit_loop).on_advance_end(trainer.fit_loop)
        # Lightning's tuner takes the callbacks away while it runs trial epochs.
        if self not in trainer.callbacks:
            return
        epochs = trainer.max_epochs
        hetero.report(
            {name: value.item() for name, value in _scalars(trainer).items()},
            save=partial(self._save, trainer),
            total=epochs if epochs and epochs > 0 else None,
            collective=True,
        )

    def _save(self, trainer: Any, folder: Path) -> None:
        self._saving = True
        try:
            trainer.save_checkpoint(folder / _FILE, weights_only=False)
        finally:
            self._saving = False


def _scalars(trainer: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in trainer.callback_metrics.items()
        if hasattr(value, "numel") and value.numel() == 1
    }


def _load_instead(connector: Any, path: Path, *_: Any, **__: Any) -> None:
    """Stands in for `resume_start` once, so that a later `test` loads what it asks for."""
    del connector.resume_start
    if not path.exists():
        raise FileNotFoundError(
            f"The trial's checkpoint {path.parent} has no {_FILE}, so the Report callback didn't "
            "write it. With that callback, don't pass save= to hetero.report yourself."
        )
    # The trial wrote this file itself, and its hyperparameters may be objects of any class.
    takes_option = "weights_only" in inspect.signature(connector.resume_start).parameters
    connector.resume_start(path, **({"weights_only": False} if takes_option else {}))


def _start_at_a_new_epoch(loop: Any) -> None:
    """With `max_steps` set, Lightning takes any checkpoint for the middle of an epoch."""
    for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        # This also makes it draw the batches anew, after the sampler has been told the epoch.
        part._restarting = part._loaded_from_state_dict = part._resuming_from_checkpoint = False
