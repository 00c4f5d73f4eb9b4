"""One `fit` as a trial's steps.

It stands in for private methods of the trainer's loops, because no hook serves: none runs after
the plateau schedulers have stepped, and none can choose the checkpoint that `fit` loads.
"""

import inspect
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import hetero
from hetero.integrations import generators, restoring
from hetero.integrations.lightning import metrics, own_best
from hetero.integrations.lightning.batches import Batches, Position, loader_generators
from hetero.integrations.lightning.length import validations_left

_FILE = "lightning.ckpt"
_KEY = "hetero"


def scalars(trainer: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in trainer.callback_metrics.items()
        if hasattr(value, "numel") and value.numel() == 1
    }


class Fit:
    def __init__(self, callback: Any, trainer: Any, steps: int, checkpoint: Path | None) -> None:
        self.steps = steps
        self.has_validated = False
        self._callback = callback
        self._trainer = trainer
        self._saving = False
        self._checkpoint = checkpoint
        # Until training goes on: what the checkpoint has for all ranks, and for each.
        self._shared: dict[str, Any] | None = None
        self._ranks = _read_ranks(checkpoint) if checkpoint else []
        own = self._ranks[trainer.global_rank % len(self._ranks)] if self._ranks else {}
        self._batches = Batches(trainer, Position(**own["batches"]) if "batches" in own else None)
        self._logged = own.get("logged", {})
        self._settings: list[restoring.Settings] = []
        loop = trainer.fit_loop
        connector = trainer._checkpoint_connector
        loop.on_advance_start = self._begin_epoch
        loop.on_advance_end = self._end_epoch
        loop.epoch_loop.on_advance_end = self._end_batch
        loop.epoch_loop.reset = self._reset_epoch
        loop.epoch_loop.on_run_start = self._begin_batches
        connector.restore_training_state = self._restore_training_state
        if checkpoint:
            connector.resume_start = partial(_load_instead, connector, checkpoint / _FILE)

    def add_to(self, checkpoint: dict[str, Any]) -> None:
        """Not to the script's own checkpoints, from which it may train on after an early stop."""
        if self._saving:
            own = {"metrics": scalars(self._trainer), "should_stop": self._trainer.should_stop}
            checkpoint[_KEY] = {**own, "settings": self._settings}

    def take_from(self, checkpoint: dict[str, Any]) -> None:
        if _KEY in checkpoint:
            self._shared = checkpoint[_KEY]
            self._trainer.should_stop = checkpoint[_KEY]["should_stop"]
            if self._checkpoint:
                is_void = restoring.best_is_void(checkpoint[_KEY]["metrics"])
                own_best.restore(self._trainer, self._checkpoint, checkpoint["callbacks"], is_void)

    def restore_metrics(self) -> None:
        self._trainer.callback_metrics.update(self._shared["metrics"] if self._shared else {})

    def end(self) -> None:
        """From the last step's checkpoint nothing trains, yet the script may read its metrics."""
        self.restore_metrics()
        self._restore_own_state()
        self._shared = None

    def _restore_training_state(self) -> None:
        trainer = self._trainer
        connector = self._trainer._checkpoint_connector
        if trainer.state.fn != "fit":
            return type(connector).restore_training_state(connector)
        self._settings = list(map(restoring.settings_of, trainer.optimizers))
        type(connector).restore_training_state(connector)
        saved = self._shared.get("settings", ()) if self._shared else ()
        for optimizer, then, now in zip(trainer.optimizers, saved, self._settings, strict=False):
            schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
            own = [scheduler for scheduler in schedulers if scheduler.optimizer is optimizer]
            restoring.follow_config(optimizer, own, then, now)

    def _begin_epoch(self) -> None:
        loop = self._trainer.fit_loop
        if self._shared is not None:
            _forget_restart(loop)
            if self._batches.goes_on:
                # Its hooks run again, since this process hasn't had them. They count it again too.
                for progress in (loop.epoch_progress.total, loop.epoch_progress.current):
                    progress.ready, progress.started = progress.processed, progress.processed
            else:
                self._restore_own_state()
            self._shared = self._shared if self._batches.goes_on else None
        type(loop).on_advance_start(loop)

    def _reset_epoch(self) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if not self._batches.goes_on:
            type(loop).reset(loop)

    def _begin_batches(self, fetcher: Any) -> None:
        self._batches.begin(fetcher)
        if self._shared is not None:
            self._restore_own_state()
            self._shared = None

    def _restore_own_state(self) -> None:
        """After the script's own hooks, which often reset its metrics."""
        ranks = self._ranks
        trainer = self._trainer
        self._ranks = []
        if ranks and self._shared and not restoring.best_is_void(self._shared["metrics"]):
            metrics.restore(trainer, [rank["metrics"] for rank in ranks])
        if trainer.global_rank < len(ranks):
            generators.restore(ranks[trainer.global_rank]["generators"], loader_generators(trainer))

    def _end_batch(self, fetcher: Any) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if self._logged:
            metrics.add_logged(loop, self._logged)
        type(loop).on_advance_end(loop, fetcher)
        # After an epoch's last batch, the step waits for the epoch's hooks and schedulers.
        if self._callback.every == "validation" and self.has_validated and not loop.done:
            # Gradients that wait for their update are in no checkpoint.
            self._report(None if loop._should_accumulate() else partial(self._save, True))

    def _end_epoch(self) -> None:
        loop = self._trainer.fit_loop
        self._logged = {}
        type(loop).on_advance_end(loop)
        if self._callback.every == "epoch" or self.has_validated:
            self._report(partial(self._save, False), at_epoch_end=True)

    def _report(self, save: Any, at_epoch_end: bool = False) -> None:
        trainer = self._trainer
        self.has_validated = False
        # Lightning's tuner takes the callbacks away while it runs trial epochs.
        if self._callback not in trainer.callbacks:
            return
        self.steps += 1
        if self._callback.every == "epoch":
            total = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        else:
            left = validations_left(trainer, at_epoch_end)
            total = None if left is None else self.steps + left
        values = {name: value.item() for name, value in scalars(trainer).items()}
        hetero.report(values, save=save, total=total, collective=True)

    def _save(self, mid_epoch: bool, folder: Path) -> None:
        trainer = self._trainer
        own: dict[str, Any] = {
            "generators": generators.states(loader_generators(trainer)),
            "metrics": metrics.states(trainer),
        }
        if mid_epoch:
            own["batches"] = self._batches.position()._asdict()
            own["logged"] = {**self._logged, **metrics.logged(trainer.fit_loop.epoch_loop)}
        (folder / f"rank{trainer.global_rank}.pickle").write_bytes(pickle.dumps(own))
        own_best.save(trainer, folder)
        self._saving = True
        try:
            trainer.save_checkpoint(folder / _FILE, weights_only=False)
        finally:
            self._saving = False


def _read_ranks(checkpoint: Path) -> list[dict[str, Any]]:
    """Empty for a checkpoint of the first release."""
    count = len(list(checkpoint.glob("rank*.pickle")))
    return [pickle.loads((checkpoint / f"rank{n}.pickle").read_bytes()) for n in range(count)]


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


def _forget_restart(loop: Any) -> None:
    """Its own way begins the loader anew, and with `max_steps` is taken for any checkpoint."""
    for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        # This also makes it draw the batches anew, after the sampler has been told the epoch.
        part._restarting = part._loaded_from_state_dict = part._resuming_from_checkpoint = False
        part.reset_restart_stage()
