"""One `fit` as a trial's steps.

It stands in for private methods of the trainer's loops, because no hook serves: none runs after
the plateau schedulers have stepped, and none can choose the checkpoint that `fit` loads.
"""

from functools import partial
from pathlib import Path
from typing import Any

import hetero
from hetero.integrations import restoring
from hetero.integrations.lightning import length, obstacles, state, weights
from hetero.integrations.lightning.batches import loader_generators
from hetero.integrations.lightning.checkpoint import FitKeeper
from hetero.integrations.lightning.delivery import Record, checkpoint_of_the_fit, chooser_of
from hetero.integrations.lightning.parts import is_a, numbers
from hetero.worker.reporting import TrialLink

# They would act on a validation that the script hasn't asked for.
_ACTING = ("Checkpoint", "EarlyStopping", "ModelPruning", "ProgressBar")


class FitHooks:
    """Follows one call of `fit` in a trial, and reports its steps."""

    def __init__(self, callback: Any, trainer: Any, trial: TrialLink, record: Record) -> None:
        self._callback = callback
        self._trainer = trainer
        self._trial = trial
        self._record = record
        record.fits += 1
        self._eval_only = hetero.get_context().eval_only
        if self._eval_only and record.fits > 1:
            restoring.begin_again(obstacles.SEVERAL_FITS)
        checkpoint = hetero.get_context().checkpoint if record.fits == 1 else None
        if checkpoint:
            record.load(checkpoint)
            checkpoint = checkpoint_of_the_fit(checkpoint)
        self.keeper = FitKeeper(trainer, callback.every, checkpoint)
        self.keeper.forbid_restarts(obstacles.in_settings(trainer, callback.every))
        if record.fits > 1:
            self.keeper.forbid_restarts(obstacles.SEVERAL_FITS)

        self._has_started = False
        # Whether there has been a validation since the last step.
        self._has_validated = False
        # Digests of the weights in the latest validation, and of the module's after it.
        self._validated: tuple[int, ...] = ()
        # The best model of the script's `ModelCheckpoint`, as of the last step.
        self._chosen: object = None

        loop = trainer.fit_loop
        connector = trainer._checkpoint_connector
        keeper = self.keeper
        self._stand_ins = [
            (loop, "run", self._run),
            (loop, "on_run_start", self._start),
            (loop, "on_advance_start", keeper.begin_epoch),
            (loop, "on_advance_end", self._end_epoch),
            (loop, "_load_combined_loader_states", keeper.batches.load_loader_states),
            (loop.epoch_loop, "reset", self._reset_epoch),
            (loop.epoch_loop, "on_run_start", keeper.begin_batches),
            (loop.epoch_loop, "on_advance_end", self._end_batch),
            (trainer.precision_plugin, "convert_input", keeper.batches.convert_input),
            (connector, "resume_start", keeper.resume_start),
            (connector, "_restore_modules_and_callbacks", keeper.restore_modules_and_callbacks),
            (connector, "restore_training_state", keeper.restore_training_state),
        ]
        for owner, name, method in self._stand_ins:
            setattr(owner, name, method)

    def remove(self) -> None:
        for owner, name, _ in self._stand_ins:
            delattr(owner, name)

    def on_validation_batch_start(self) -> None:
        """Not earlier, since a callback may put an average in the weights' place."""
        if not self._validated:
            self._validated = (weights.digest_of(self._trainer.lightning_module),)

    def on_validation_start(self) -> None:
        self._validated = ()
        self.keeper.watch_validation_data()

    def on_validation_end(self) -> None:
        self._has_validated = True
        self._validated += (weights.digest_of(self._trainer.lightning_module),)
        if self._is_scored_by_validation():
            self._record.validated.update(dict.fromkeys(self._validated, numbers(self._trainer)))

    @property
    def _is_borrowed(self) -> bool:
        """Lightning's finders take the callbacks away while they run the loop for themselves."""
        return self._callback not in self._trainer.callbacks

    def _run(self) -> None:
        trainer = self._trainer
        loop = trainer.fit_loop
        if self._eval_only and not self._is_borrowed:
            loop.setup_data()
        else:
            type(loop).run(loop)
        if self._is_borrowed:
            return
        if self.keeper.is_restoring and not self._has_started:
            # From the last step's checkpoint nothing trains, but these hooks may change the model.
            self._start()
            self.keeper.restore()
            loop.on_run_end()
        if self._eval_only:
            return
        record = self._record
        # The module may have trained on after its last step, or been averaged.
        final = weights.digest_of(trainer.lightning_module)
        is_known = final in (*record.last, *record.best, *record.validated)
        if trainer.strategy.broadcast(not is_known and self._is_scored_by_validation()):
            record.validated[final] = self._validate()
        if final not in record.last and final in record.best:
            self._trial.deliver_best(True)

    def _start(self) -> None:
        loop = self._trainer.fit_loop
        if self._is_borrowed:
            type(loop).on_run_start(loop)
            return
        self._has_started = True
        if self.keeper.best_is_void:
            self._record.forget_best()
        self._chosen = self._choice()
        with self.keeper.starting():
            type(loop).on_run_start(loop)

    def _reset_epoch(self) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if not self.keeper.batches.is_resuming:
            type(loop).reset(loop)

    def _end_batch(self, fetcher: Any) -> None:
        loop = self._trainer.fit_loop.epoch_loop
        if self.keeper.logged:
            state.add_logged_sums(loop, self.keeper.logged)
        type(loop).on_advance_end(loop, fetcher)
        # After an epoch's last batch, the step waits for the epoch's hooks and schedulers.
        if self._callback.every == "validation" and self._has_validated and not loop.done:
            self._report(mid_epoch=True)

    def _end_epoch(self) -> None:
        loop = self._trainer.fit_loop
        self.keeper.logged = {}
        type(loop).on_advance_end(loop)
        if not self._is_borrowed and (self._callback.every == "epoch" or self._has_validated):
            self._report(mid_epoch=False)

    def _report(self, mid_epoch: bool) -> None:
        trainer = self._trainer
        record = self._record
        if self._callback.every == "epoch":
            left = length.epochs_left(trainer)
        else:
            left = length.validations_left(trainer, at_epoch_end=not mid_epoch)
        metrics = numbers(trainer)
        held = weights.digest_of(trainer.lightning_module)
        record.count_steps(trainer, self._trial)
        # The last step stands for the trial, so it can't repeat what older weights have scored.
        is_last = left == 0 or record.steps + 1 == self._trial.sweep.max_t
        if is_last and not mid_epoch:
            is_stale = held not in self._validated and self._is_scored_by_validation()
            if trainer.strategy.broadcast(is_stale):
                metrics = self._validate()
        self._has_validated = False

        mark = self._mark()
        digests = self._validated if held in self._validated else (held,)
        if held in self._validated and self._is_scored_by_validation():
            record.validated.update(dict.fromkeys(digests, metrics))  # with the epoch's own
        record.add_step(digests, metrics, mark, self._trial.sweep)
        save = partial(self._save, mid_epoch=mid_epoch)
        # Gradients that wait for their update make a checkpoint larger, so only a best has one.
        waits = mid_epoch and trainer.fit_loop.epoch_loop._should_accumulate()
        can_save = not waits or trainer.strategy.broadcast(record.best == digests)
        total = None if left is None else record.steps + left
        hetero.report(metrics, save=save if can_save else None, total=total, collective=True)

    def _save(self, folder: Path, mid_epoch: bool) -> None:
        self.keeper.save(folder, mid_epoch)
        if self._trainer.is_global_zero:
            self._record.save(folder)

    def _mark(self) -> bool | None:
        """Tell the sweep whether the script's `ModelCheckpoint` has a new best, if there is one."""
        chosen = self._choice()
        if chosen is None:
            return None
        is_best = chosen != self._chosen
        self._chosen = chosen
        self._trial.mark_step(is_best)
        return is_best

    def _choice(self) -> object:
        chooser = chooser_of(self._trainer)
        if chooser is None:
            return None
        score = chooser.best_model_score
        return chooser.best_model_path, None if score is None else float(score)

    def _is_scored_by_validation(self) -> bool:
        trainer = self._trainer
        names = self._trial.sweep.metrics
        is_logged = bool(names) and all(name in trainer.callback_metrics for name in names)
        return is_logged and bool(trainer.enable_validation)

    def _validate(self) -> dict[str, float]:
        """The metrics after one more validation, which the script's logs and choices don't see."""
        trainer = self._trainer
        logged = dict(trainer.callback_metrics)
        generators = restoring.random_states(loader_generators(trainer))
        callbacks = trainer.callbacks
        trainer.callbacks = [each for each in callbacks if not is_a(each, *_ACTING)]
        trainer._logger_connector.log_metrics = lambda *_, **__: None
        trainer.validating = True
        try:
            trainer.fit_loop.epoch_loop.val_loop.run()
        finally:
            trainer.training = True
            trainer.callbacks = callbacks
            del trainer._logger_connector.log_metrics
        metrics = numbers(trainer)
        trainer.callback_metrics.update(logged)
        restoring.restore_random_states(generators, loader_generators(trainer))
        return metrics
