"""One `fit` as a trial's steps.

It stands in for private methods of the trainer's loops, because no hook serves: none runs after
the plateau schedulers have stepped, and none can choose the checkpoint that `fit` loads.
"""

import inspect
import math
import pickle
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import hetero
from hetero.integrations import restoring
from hetero.integrations.lightning import state

_FILE = "lightning.ckpt"
_KEY = "hetero"


def scalars(trainer: Any) -> dict[str, Any]:
    """The single numbers among what the module has logged."""
    return {
        name: value
        for name, value in trainer.callback_metrics.items()
        if hasattr(value, "numel") and value.numel() == 1
    }


class FitHooks:
    """Follows one call of `fit`: reports its steps, saves its checkpoints and resumes it."""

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
        reached = BatchPosition(**own["batches"]) if "batches" in own else None
        self._batches = EpochResumer(trainer, reached)
        self._logged = own.get("logged", {})
        self._settings: list[restoring.OptimizerSettings] = []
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
        """Add the callback's own state to a checkpoint that the sweep has asked for.

        Not to the script's own checkpoints, from which it may train on after an early stop.
        """
        if self._saving:
            checkpoint[_KEY] = {
                "metrics": scalars(self._trainer),
                "should_stop": self._trainer.should_stop,
                "settings": self._settings,
            }

    def take_from(self, checkpoint: dict[str, Any]) -> None:
        """Read what `add_to` has added, before Lightning loads the rest."""
        if _KEY in checkpoint:
            self._shared = checkpoint[_KEY]
            self._trainer.should_stop = checkpoint[_KEY]["should_stop"]
            if self._checkpoint:
                best_is_void = restoring.best_is_void(checkpoint[_KEY]["metrics"])
                state.restore_best_models(
                    self._trainer, self._checkpoint, checkpoint["callbacks"], best_is_void
                )

    def restore_metrics(self) -> None:
        if self._shared:
            self._trainer.callback_metrics.update(self._shared["metrics"])

    def end(self) -> None:
        """Restore what is still pending.

        From the last step's checkpoint nothing trains, yet the script may read its metrics.
        """
        self.restore_metrics()
        self._restore_own_state()
        self._shared = None

    def _restore_training_state(self) -> None:
        trainer = self._trainer
        connector = self._trainer._checkpoint_connector
        if trainer.state.fn != "fit":
            return type(connector).restore_training_state(connector)
        self._settings = list(map(restoring.optimizer_settings, trainer.optimizers))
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
            if self._batches.is_resuming:
                # Its hooks run again, since this process hasn't had them. They count it again too.
                for progress in (loop.epoch_progress.total, loop.epoch_progress.current):
                    progress.ready = progress.processed
                    progress.started = progress.processed
            else:
                self._restore_own_state()
                self._shared = None
        type(loop).on_advance_start(loop)

    def _reset_epoch(self) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if not self._batches.is_resuming:
            type(loop).reset(loop)

    def _begin_batches(self, fetcher: Any) -> None:
        self._batches.begin(fetcher)
        if self._shared is not None:
            self._restore_own_state()
            self._shared = None

    def _restore_own_state(self) -> None:
        """Restore the metrics' states and this rank's generators, once.

        It comes after the script's own hooks, which often reset its metrics.
        """
        ranks = self._ranks
        trainer = self._trainer
        self._ranks = []
        if ranks and self._shared and not restoring.best_is_void(self._shared["metrics"]):
            state.restore_metric_states(trainer, [rank["metrics"] for rank in ranks])
        if trainer.global_rank < len(ranks):
            restoring.restore_random_states(
                ranks[trainer.global_rank]["generators"], loader_generators(trainer)
            )

    def _end_batch(self, fetcher: Any) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if self._logged:
            state.add_logged_sums(loop, self._logged)
        type(loop).on_advance_end(loop, fetcher)
        # After an epoch's last batch, the step waits for the epoch's hooks and schedulers.
        if self._callback.every == "validation" and self.has_validated and not loop.done:
            # Gradients that wait for their update are in no checkpoint.
            save = None if loop._should_accumulate() else partial(self._save, mid_epoch=True)
            self._report(save)

    def _end_epoch(self) -> None:
        loop = self._trainer.fit_loop
        self._logged = {}
        type(loop).on_advance_end(loop)
        if self._callback.every == "epoch" or self.has_validated:
            self._report(partial(self._save, mid_epoch=False), at_epoch_end=True)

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

    def _save(self, folder: Path, mid_epoch: bool) -> None:
        trainer = self._trainer
        own: dict[str, Any] = {
            "generators": restoring.random_states(loader_generators(trainer)),
            "metrics": state.metric_states(trainer),
        }
        if mid_epoch:
            own["batches"] = self._batches.position()._asdict()
            own["logged"] = {**self._logged, **state.logged_sums(trainer.fit_loop.epoch_loop)}
        (folder / f"rank{trainer.global_rank}.pickle").write_bytes(pickle.dumps(own))
        state.save_best_models(trainer, folder)
        self._saving = True
        try:
            trainer.save_checkpoint(folder / _FILE, weights_only=False)
        finally:
            self._saving = False


def _read_ranks(checkpoint: Path) -> list[dict[str, Any]]:
    """What each rank has saved. Empty for a checkpoint of format 1, which has no such files."""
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
    if "weights_only" in inspect.signature(connector.resume_start).parameters:
        connector.resume_start(path, weights_only=False)
    else:
        connector.resume_start(path)


def _forget_restart(loop: Any) -> None:
    """Keep Lightning from restarting the epoch in its own way.

    That way begins the loader anew, and with `max_steps` is taken for any checkpoint.
    """
    for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        # This also makes it draw the batches anew, after the sampler has been told the epoch.
        part._restarting = part._loaded_from_state_dict = part._resuming_from_checkpoint = False
        part.reset_restart_stage()


class BatchPosition(NamedTuple):
    """How far an epoch has got: `done` batches `of` so many. Checkpoints hold the fields' names."""

    done: int
    of: float
    # As they were when the epoch's iterator was made, and before its first batch. A loader
    # shuffles at one of the two, depending on whether it has workers.
    at_iterator: restoring.RandomStates
    at_first_batch: restoring.RandomStates
    # From a loader with no length, Lightning has fetched the next batch already.
    ahead: list[object]


def loader_generators(trainer: Any) -> list[torch.Generator]:
    """The random generators of the training loaders and of their samplers."""
    combined = trainer.fit_loop._combined_loader
    loaders = () if combined is None else combined.flattened
    owners = [owner for each in loaders for owner in (each, getattr(each, "sampler", None))]
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]


class EpochResumer:
    """Notes where an epoch is, and takes a restarted one back to the batch that it had reached."""

    def __init__(self, trainer: Any, reached: BatchPosition | None) -> None:
        self._trainer = trainer
        self._reached = reached
        self._at_iterator = self._at_first_batch = restoring.random_states()
        # Lightning calls it just before it makes the first epoch's iterator.
        trainer.fit_loop._load_combined_loader_states = self._load_loader_states

    @property
    def is_resuming(self) -> bool:
        """Whether the next epoch to begin is one that a checkpoint has interrupted."""
        return self._reached is not None

    def position(self) -> BatchPosition:
        done = self._trainer.fit_loop.epoch_loop.batch_progress.current.completed
        of = self._trainer.num_training_batches
        ahead = getattr(self._trainer.fit_loop._data_fetcher, "batches", [])
        return BatchPosition(done, of, self._at_iterator, self._at_first_batch, ahead)

    def begin(self, fetcher: Any) -> None:
        """Start the epoch's batches, in place of the epoch loop's `on_run_start`."""
        trainer = self._trainer
        reached = self._reached
        loop = trainer.fit_loop.epoch_loop
        if reached and self._loaders_keep_their_place():
            loop._restarting = True  # or it would make a new iterator
            type(loop).on_run_start(loop, fetcher)
            loop._restarting = False
            self._reached = None
            if reached.ahead:
                fetcher.batches[:0] = reached.ahead
            return
        if trainer.current_epoch:
            self._at_iterator = self._mark_random_states(reached.at_iterator if reached else None)
        if reached:
            loop.batch_progress.current.reset()
        type(loop).on_run_start(loop, fetcher)
        self._at_first_batch = self._mark_random_states(reached.at_first_batch if reached else None)
        if reached:
            self._skip(fetcher, reached)
        self._reached = None

    def _skip(self, fetcher: Any, reached: BatchPosition) -> None:
        """Pass over the batches that were done.

        With another number of batches, as on more workers, that is the same part of the epoch.
        """
        trainer = self._trainer
        count = reached.done
        now = trainer.num_training_batches
        if now != reached.of:
            count = int(min(count * now / reached.of, now - 1))
            count -= count % trainer.accumulate_grad_batches
        for _ in range(count):
            next(fetcher)
        if reached.ahead:
            fetcher.batches[:] = reached.ahead
        progress = trainer.fit_loop.epoch_loop.batch_progress.current
        progress.ready = progress.started = progress.processed = progress.completed = count

    def _load_loader_states(self) -> None:
        loop = self._trainer.fit_loop
        type(loop)._load_combined_loader_states(loop)
        self._at_iterator = self._mark_random_states(
            self._reached.at_iterator if self._reached else None
        )

    def _mark_random_states(self, earlier: restoring.RandomStates | None) -> restoring.RandomStates:
        """The generators' states at this point, after any `earlier` ones have been restored."""
        own = loader_generators(self._trainer)
        if earlier:
            restoring.restore_random_states(earlier, own)
            return earlier
        return restoring.random_states(own)

    def _loaders_keep_their_place(self) -> bool:
        loaders = self._trainer.fit_loop._combined_loader.flattened
        return all(hasattr(loader, "load_state_dict") for loader in loaders)


def validations_left(trainer: Any, at_epoch_end: bool) -> int | None:
    """How many validations `fit` has yet to make. None if unknown, as for an interval of time."""
    if trainer.should_stop and trainer.fit_loop._can_stop_early:
        return 0
    loop = trainer.fit_loop.epoch_loop
    interval = trainer.val_check_batch
    per_epoch = trainer.num_training_batches
    every = trainer.check_val_every_n_epoch
    done = 0 if at_epoch_end else loop.batch_progress.current.completed
    left = _batches_left(trainer, done)
    if interval is None or not math.isfinite(interval + left):
        return None
    if every is None or math.isinf(per_epoch):
        start = done if every else loop.batch_progress.total.completed
        return int((start + left) // interval - start // interval)
    first = trainer.current_epoch
    whole, rest = divmod(done + int(left), per_epoch)
    validating = (first + whole) // every - first // every
    last_epoch_validates = (first + whole + 1) % every == 0
    in_the_last = rest // interval if last_epoch_validates else 0
    return int(validating * (per_epoch // interval) + in_the_last - done // interval)


def _batches_left(trainer: Any, done: int) -> float:
    """How many batches remain under `max_epochs` and `max_steps`, with `done` in this epoch."""
    per_epoch = trainer.num_training_batches
    accumulated = trainer.accumulate_grad_batches
    limits = [math.inf]
    if (trainer.max_epochs or 0) > 0:
        epochs = trainer.max_epochs - trainer.current_epoch
        limits.append(epochs * per_epoch - done if epochs else 0)
    if trainer.max_steps > 0:
        if not trainer.lightning_module.automatic_optimization:
            return math.inf  # a batch may make any number of steps
        updates = trainer.max_steps - trainer.global_step + done // accumulated
        epochs = 0
        if math.isfinite(per_epoch):
            epochs, updates = divmod(updates, math.ceil(per_epoch / accumulated))
        # An epoch of a stream is infinite, and 0 times that is NaN.
        in_whole_epochs = epochs * per_epoch if epochs else 0
        limits.append(in_whole_epochs + updates * accumulated - done)
    return min(limits)
