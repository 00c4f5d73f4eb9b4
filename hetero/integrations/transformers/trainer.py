"""Wraps `Trainer.train`, so that it reports, saves and resumes as a trial.

A callback isn't handed its trainer, and `train` has settled its checkpoint before any is called. So
`Trainer.train` itself is wrapped, and looks for the callback. A trainer without one is left alone.
Every method of the `Trainer` that hetero stands in for is named in `TrainHooks.standing_in`.
"""

import contextlib
import functools
import math
import signal
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from accelerate import DistributedType
from transformers import Trainer, TrainerCallback
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

import hetero
from hetero.integrations import restoring
from hetero.integrations.transformers import batch, best, checkpoint
from hetero.integrations.transformers.place import Epochs
from hetero.integrations.transformers.state import RunState, is_built_in
from hetero.worker.reporting import TrialLink, listener

_NO_STEPS = (
    "The Trainer's eval_strategy is 'no', so a trial makes no steps, and can't be pruned, moved or "
    "resumed part-way. Set it to epoch or steps."
)
_SEVERAL_TRAINS = "The task calls train more than once, and a checkpoint holds only one of them"
_OWN_SAVE = "Beside the Report callback, the task passes a save= of its own to hetero.report"
_INTERVALS = ("logging_steps", "eval_steps", "save_steps")
_BEST_RULE = ("load_best_model_at_end", "metric_for_best_model", "greater_is_better")
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


@dataclass
class _Attempt:
    """The calls of `train` that a task has made, over all of its trainers."""

    trial: TrialLink
    # For each call, the model that it has trained.
    models: list[weakref.ref[Any]] = field(default_factory=list)


_attempt: _Attempt | None = None


def wrap_train(callback_class: type) -> None:
    """Make every `Trainer` that has a callback of this class train under `TrainHooks`."""
    train = Trainer.train

    @functools.wraps(train)
    def wrapped(self: Any, resume_from_checkpoint: Any = None, *more: Any, **named: Any) -> Any:
        global _attempt
        report: Any = next(
            (c for c in self.callback_handler.callbacks if isinstance(c, callback_class)), None
        )
        trial = listener() if report else None
        if trial is None:
            return train(self, resume_from_checkpoint, *more, **named)
        if _attempt is None or _attempt.trial is not trial:
            _attempt = _Attempt(trial)
        training = TrainHooks(self, _attempt)
        if training.checkpoint:
            resume_from_checkpoint = str(training.checkpoint)
        elif checkpoint.is_left_from_a_fault(resume_from_checkpoint, self.args.output_dir):
            resume_from_checkpoint = None
        with training.standing_in(), patch.multiple(report, _training=training):
            output = train(self, resume_from_checkpoint, *more, **named)
        report._has_trained = True
        return output

    Trainer.train = wrapped


class TrainHooks:
    """Follows one call of `train`: reports its steps, saves its checkpoints and resumes it."""

    _state: RunState
    _best: best.BestModel

    def __init__(self, trainer: Any, attempt: _Attempt) -> None:
        self._trainer = trainer
        self._trial = attempt.trial
        self._models = attempt.models
        self._number = len(attempt.models)
        self._eval_only = hetero.get_context().eval_only
        self.checkpoint = None if self._number else hetero.get_context().checkpoint
        saved = checkpoint.read_resume_state(self.checkpoint) if self.checkpoint else None
        self._saved = saved
        if self.checkpoint and not saved:
            restoring.begin_again(_OWN_SAVE)
        if (saved and saved.train_number) or (self._eval_only and self._number):
            restoring.begin_again(_SEVERAL_TRAINS)
        self._saved_batch = batch.GlobalBatch(*saved.global_batch) if saved else None
        is_inherited = saved is not None and saved.is_inherited
        self._batch = batch.fit_to_devices(trainer, self._saved_batch, is_inherited)
        self._epochs = Epochs(trainer, self._batch)
        self._setup: dict[str, Any] = {
            "best_rule": [getattr(trainer.args, name) for name in _BEST_RULE]
        }
        self._best_is_void = saved is not None and (
            restoring.best_is_void(saved.metrics) or bool(self._has_changed("best_rule"))
        )
        # When training would have begun, had it not been broken off.
        self._began = time.monotonic() - (saved.seconds if saved else 0)
        self._evaluated_at: int | None = None
        self._last_update: dict[str, Any] = {}
        is_as_on_one = (self._batch.devices, *self._batch.first) == (1, 1, self._batch.accumulated)
        if not (is_as_on_one or batch.is_sharded(trainer)):
            # It stays, for a later `evaluate`.
            trainer.compute_loss = batch.SteadyLoss(trainer, self._batch)
        # The metrics of the evaluation that is under way.
        self.evaluated: dict[str, Any] = {}

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """Put the hooks and this attempt's batch in place of the trainer's own, for the block."""
        trainer = self._trainer
        args = self._trainer.args
        hooks: dict[str, Callable[..., object]] = {
            "set_initial_training_values": self._plan,
            "_init_training_state": self._find_place,
            "_run_epoch": self._run_epoch,
            "get_resumed_dataloader": lambda own, batches, count: batches.skipping(own, count),
            "_maybe_log_save_evaluate": self._after_update,
            "_save_checkpoint": self._save_the_scripts,
            "_finalize_training": self._finish,
            "_load_best_model": lambda own: self._best.load_the_trainers(own),
            "_get_output_dir": lambda own, *a, **k: checkpoint.own_folder(own(*a, **k)),
        }
        settings: dict[str, Any] = {
            "per_device_train_batch_size": self._batch.per_device,
            "gradient_accumulation_steps": self._batch.accumulated,
        }
        if self._saved:
            # `RunState.restore` calls these, once the callbacks have begun.
            later = ["_load_optimizer_and_scheduler", "_load_rng_state"]
            if not batch.is_sharded(trainer):
                later.append("_load_from_checkpoint")
            hooks.update(dict.fromkeys(later, lambda *_, **__: None))
            # They would evaluate once more, begin the epoch's data again, and build the callbacks
            # anew with their old settings.
            off = ("eval_on_start", "ignore_data_skip", "restore_callback_states_from_checkpoint")
            settings.update(dict.fromkeys(off, False))
        replaced = _hooked(trainer, **hooks)
        if (self._batch.per_device, self._batch.accumulated) != batch.asked_of(args):
            replaced["_train_batch_size"] = self._batch.per_device * max(1, args.n_gpu)
        handler = trainer.callback_handler
        events = _hooked(handler, on_train_begin=self._begin, on_epoch_end=self._epochs.close)
        with (
            patch.multiple(trainer, **replaced),
            patch.multiple(handler, **events),
            patch.multiple(args, **settings),
            _undistributed(trainer),
        ):
            yield

    def _has_changed(self, topic: str) -> bool | None:
        """Whether the config has changed that since the checkpoint. None if this doesn't say."""
        if not self._saved or not self._saved.setup:
            return None
        return bool(self._saved.setup[topic] != self._setup[topic])

    def _plan(
        self, own: Callable[..., tuple[int, ...]], *given: Any, **named: Any
    ) -> tuple[int, ...]:
        if self._eval_only:
            return (0, *own(*given, **named)[1:])  # no epochs
        updates = 0
        is_stopped = False
        if self._saved and self.checkpoint:
            state = checkpoint.read_state(self.checkpoint)
            updates = state.global_step
            self._evaluated_at = updates
            # An early stop stands after a restart, also if no step has a score.
            is_void = self._best_is_void and self._saved.is_inherited
            is_stopped = best.stays_stopped(self._trainer, self._saved, state, is_void)
        return self._epochs.plan(own(*given, **named), self._saved, updates, is_stopped)

    def _find_place(
        self, own: Callable[..., tuple[int, int]], *given: Any, **named: Any
    ) -> tuple[int, int]:
        """Also gives the trainer's state the config's intervals, in place of the checkpoint's."""
        trainer = self._trainer
        start = self._epochs.start(own(*given, **named))
        state = trainer.state
        state.num_train_epochs = self._epochs.planned
        intervals = [getattr(trainer.args, name) for name in _INTERVALS]
        self._setup["intervals"] = [state.max_steps, *intervals]
        if self._saved:
            state.stateful_callbacks = checkpoint.exported_states(trainer)
            if self._has_changed("intervals") is not False:
                state.compute_steps(trainer.args, state.max_steps)
        return start

    def _begin(self, own: Callable[..., object], *given: Any, **named: Any) -> object:
        """Stands in for the callbacks' `on_train_begin`, and restores the run after it."""
        trainer = self._trainer
        control = own(*given, **named)
        _leave_sigterm_to_the_sweep(trainer)
        if trainer.args.eval_strategy == "no":
            restoring.remark(_NO_STEPS)
        self._state = RunState(trainer)
        self._models[self._number :] = [weakref.ref(trainer.model)]
        trains = [n for n, model in enumerate(self._models) if model() is trainer.model]
        self._best = best.BestModel(trainer, self._trial, self._state.weights, trains)
        saved = self._saved
        if saved and self.checkpoint:
            self._restore()
            if self._eval_only:
                self._best.stay_on(self.checkpoint)
            elif self._best_is_void:
                checkpoint.forget_best(trainer.state)
            else:
                state = checkpoint.read_state(self.checkpoint)
                checkpoint.restore_best(trainer, self.checkpoint, state)
            same_ranks = len(saved.losses) == trainer.args.world_size
            mean = sum(saved.losses) / len(saved.losses)
            trainer._tr_loss += saved.losses[trainer.args.process_index] if same_ranks else mean
            trainer._globalstep_last_logged = saved.logged_at
            trainer._total_loss_scalar = saved.logged_loss
            # So the `train_loss` that it returns is the whole run's.
            trainer._initial_global_step = 0
            self._last_update = {"grad_norm": saved.grad_norm, "learning_rate": saved.learning_rate}
        else:
            self._state.check_loader()
        if self._number:
            restoring.forbid_restarts(_SEVERAL_TRAINS)
            self._trial.deliver_best(False)
        self._best.say_what_is_delivered()
        return control

    def _restore(self) -> None:
        assert self._saved and self.checkpoint
        if self._eval_only:
            self._state.restore_model(self.checkpoint, self._saved)
            return
        self._state.restore(self.checkpoint, self._saved)
        if self._best_is_void:
            best.forget_waiting(self._trainer)

    def _run_epoch(self, own: Callable[..., None], **named: Any) -> None:
        trainer = self._trainer
        is_first = named["epoch"] == named["epochs_trained"]
        skipped = named["steps_trained_in_current_epoch"] if is_first else 0
        self._epochs.begin(named["epoch"], skipped)
        batches = self._state.begin_epoch(named["train_dataloader"])
        if skipped and self._saved and self._saved_batch and self.checkpoint:
            # The callbacks have begun this epoch twice, since this process hadn't had that call.
            if any(map(_acts_when_an_epoch_begins, trainer.callback_handler.callbacks)):
                self._restore()
            if self._epochs.only_closes:
                batches.leave_out_all()
                trainer.control.should_training_stop = self._epochs.has_ended
            else:
                is_alike = self._saved_batch[:3] == self._batch[:3]
                self._state.go_on_in_epoch(self.checkpoint, self._saved, skipped, is_alike)
        own(**{**named, "train_dataloader": batches})
        self._epochs.only_closes = False

    def _after_update(
        self, own: Callable[..., None], loss: Any, grad_norm: Any, *given: Any, **named: Any
    ) -> None:
        """Report a step once the best model, early stop and plateau scheduler have seen it."""
        trainer = self._trainer
        state = trainer.state
        if named.get("learning_rate") is None and self._last_update:
            # The end of an epoch whose last update was made before the restart.
            grad_norm = self._last_update["grad_norm"]
            named["learning_rate"] = self._last_update["learning_rate"]
        self._last_update = {"grad_norm": grad_norm, "learning_rate": named.get("learning_rate")}
        if self._ends_between_evaluations():
            trainer.control.should_evaluate = True
        is_due = trainer.control.should_evaluate
        self.evaluated.clear()
        own(loss, grad_norm, *given, **named)
        self._epochs.after_update()
        if is_due and self.evaluated:
            self._evaluated_at = state.global_step
            metrics = _metrics_of(state, self.evaluated)
            self._best.mark_step(metrics)
            total = self._trial.steps + 1 + _evaluations_left(trainer.args, state, trainer.control)
            save = functools.partial(self._save, tuple(metrics))
            hetero.report(metrics, save=save, total=total, collective=True)

    def _ends_between_evaluations(self) -> bool:
        """Whether a callback is stopping the run on weights that no step has scored."""
        trainer = self._trainer
        is_scored = self._evaluated_at in (None, trainer.state.global_step)
        is_stopping = trainer.control.should_training_stop
        return bool(is_stopping and trainer.args.eval_strategy == "steps" and not is_scored)

    def _save_the_scripts(self, own: Callable[..., None], model: Any, trial: Any) -> None:
        trainer = self._trainer
        if trainer.args.should_save:
            name = f"checkpoint-{trainer.state.global_step}"
            checkpoint.sign(Path(trainer._get_output_dir(trial=trial), name))
        own(model, trial)

    def _save(self, metrics: tuple[str, ...], folder: Path) -> None:
        """Write the trial's checkpoint.

        `_save_checkpoint` would also push it, and rotate the script's own checkpoints away.
        """
        trainer = self._trainer
        state = self._trainer.state
        trainer.store_flos()
        trainer.save_model(str(folder), _internal_call=True)
        trainer._save_optimizer_and_scheduler(str(folder))
        trainer._save_scaler(str(folder))
        trainer._save_rng_state(str(folder))
        losses = trainer.accelerator.gather(trainer._tr_loss.reshape(1)).tolist()
        kept = self._state.save(folder)
        if trainer.is_world_process_zero():
            checkpoint.save_state(trainer, folder)
            stopped = trainer.control.should_training_stop and state.global_step < state.max_steps
            last = {name: float(n) for name, n in self._last_update.items() if n is not None}
            fields: dict[str, Any] = {**kept, **last, **self._epochs.place()}
            saved = checkpoint.ResumeState(
                global_batch=tuple(self._batch),
                metrics=metrics,
                stopped_early=stopped,
                losses=losses,
                logged_at=trainer._globalstep_last_logged,
                logged_loss=trainer._total_loss_scalar,
                run_id=hetero.get_context().run_id,
                train_number=self._number,
                seconds=time.monotonic() - self._began,
                setup={**self._setup, **self._state.setup},
                **fields,
            )
            checkpoint.write_resume_state(folder, saved)

    def _finish(self, own: Callable[..., object], trial: Any, samples: int, began: float) -> object:
        """End on the weights that are scored. The speeds that it returns are the whole run's."""
        self._best.say_what_is_delivered()
        self._best.load_the_sweeps()
        return own(trial, samples, began - (self._saved.seconds if self._saved else 0))


def _hooked(owner: object, **hooks: Callable[..., object]) -> dict[str, Any]:
    """Gives each hook the method of its name as its first argument."""
    return {name: functools.partial(hook, getattr(owner, name)) for name, hook in hooks.items()}


def _acts_when_an_epoch_begins(callback: Any) -> bool:
    has_own = type(callback).on_epoch_begin is not TrainerCallback.on_epoch_begin
    return has_own and not is_built_in(callback)


def _leave_sigterm_to_the_sweep(trainer: Any) -> None:
    """Under `enable_jit_checkpoint`, a signal would end `train` part-way as if it had finished."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, JITCheckpointCallback) and callback.jit_manager:
            signal.signal(signal.SIGTERM, callback.jit_manager._original_sigterm_handler)


@contextlib.contextmanager
def _undistributed(trainer: Any) -> Iterator[None]:
    """Spare a trial of one worker the cost of DDP, which torchrun's variables would turn on."""
    if trainer.args.world_size > 1 or batch.is_sharded(trainer):
        yield
        return
    with (
        patch.multiple(trainer.accelerator.state, distributed_type=DistributedType.NO),
        patch.multiple(trainer.args.distributed_state, distributed_type=DistributedType.NO),
    ):
        yield


def without_timings(metrics: dict[str, Any]) -> dict[str, Any]:
    """Drop the timings, which differ in every rerun. One that the sweep optimises stays."""
    trial = listener()
    wanted = trial.sweep.metrics if trial else ()
    return {
        name: value
        for name, value in metrics.items()
        if name in wanted or not name.endswith(_TIMINGS)
    }


def _metrics_of(state: Any, evaluated: dict[str, Any]) -> dict[str, Any]:
    """A step's metrics: those of the evaluation, and the latest that training has logged."""
    trained: dict[str, Any] = next(
        (logged for logged in reversed(state.log_history) if "loss" in logged), {}
    )
    found = {**trained, **evaluated, "epoch": state.epoch, "global_step": state.global_step}
    found.pop("step", None)
    return without_timings(found)


def _evaluations_left(args: Any, state: Any, control: Any) -> int:
    if control.should_training_stop:
        return 0
    if args.eval_strategy == "epoch":
        return max(0, int(state.num_train_epochs - math.ceil(state.epoch)))
    if args.eval_strategy == "steps":
        # The last update is evaluated too, wherever it falls.
        return int(
            math.ceil(state.max_steps / state.eval_steps) - state.global_step // state.eval_steps
        )
    return 0
