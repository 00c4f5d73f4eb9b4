"""Wraps `Trainer.train`, so that it reports, saves and resumes as a trial.

A callback isn't handed its trainer, and `train` has settled its checkpoint before any is called. So
`Trainer.train` itself is wrapped, and looks for the callback. A trainer without one is left alone.
Every private part of Transformers that hetero uses is in this file.
"""

import contextlib
import functools
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType
from transformers import Trainer

import hetero
from hetero.integrations import restoring
from hetero.integrations.transformers import batch
from hetero.integrations.transformers.checkpoint import (
    forget_best,
    own_folder,
    read_state,
    restore_state,
    save_state,
)
from hetero.worker.reporting import listener

_FILE = "hetero.pickle"
_NO_STEPS = (
    "The Trainer's eval_strategy is 'no', so a trial makes no steps, and can't be pruned, moved or "
    "resumed part-way. Set it to epoch or steps."
)

_NO_SKIP = (
    "Under ignore_data_skip, a trial that is restarted within an epoch begins its data again. So "
    "its result depends on when the sweep has paused or moved it."
)

_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


@dataclass(frozen=True)
class ResumeState:
    """What a checkpoint holds besides the `Trainer`'s own files. It stores the fields' names."""

    global_batch: tuple[Any, ...]
    settings: restoring.OptimizerSettings
    metrics: tuple[str, ...]
    stopped_early: bool
    # As they were when the epoch began, which is when some samplers shuffle.
    at_epoch_start: restoring.RandomStates
    # The epoch's number, and the updates before it.
    epoch: tuple[int, int]
    # By rank, the training loss since it was last logged; the step of that; the sum up to it.
    losses: list[float]
    logged_at: int
    logged_loss: float


def wrap_train(callback_class: type) -> None:
    """Make every `Trainer` that has a callback of this class train under `TrainHooks`."""
    train = Trainer.train

    @functools.wraps(train)
    def wrapped(self: Any, resume_from_checkpoint: Any = None, *more: Any, **named: Any) -> Any:
        report: Any = next(
            (c for c in self.callback_handler.callbacks if isinstance(c, callback_class)), None
        )
        if report is None:
            return train(self, resume_from_checkpoint, *more, **named)
        checkpoint = None if report._has_trained else hetero.get_context().checkpoint
        if checkpoint:
            resume_from_checkpoint = str(checkpoint)
        training = TrainHooks(self, checkpoint)
        with training.standing_in(), attributes_set(report, _training=training):
            output = train(self, resume_from_checkpoint, *more, **named)
        report._has_trained = True
        return output

    Trainer.train = wrapped


class TrainHooks:
    """Follows one call of `train`: reports its steps, saves its checkpoints and resumes it."""

    def __init__(self, trainer: Any, checkpoint: Path | None) -> None:
        self._trainer = trainer
        self._checkpoint = checkpoint
        saved = _read(checkpoint) if checkpoint else None
        saved_batch = batch.GlobalBatch(*saved.global_batch) if saved else None
        self._saved = saved
        self._batch = batch.fit_to_devices(trainer, saved_batch)
        self._steps = hetero.get_context().step if saved else 0
        self._settings: restoring.OptimizerSettings = []
        self._at_epoch_start = restoring.random_states()
        self._mid_epoch = False
        self._epochs = 0
        self._next_epoch = 0
        self._epoch = (0, 0)
        is_as_on_one = self._batch.devices == 1 and self._batch.first == (
            1,
            self._batch.accumulated,
        )
        if listener() and not (is_as_on_one or batch.is_sharded(trainer)):
            trainer.compute_loss = SteadyLoss(trainer, self._batch)  # also for a later `evaluate`
        # The metrics of the evaluation that is under way.
        self.evaluated: dict[str, Any] = {}

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """Put the hooks and this attempt's batch in place of the trainer's own, for the block."""
        trainer = self._trainer
        args = self._trainer.args
        hooks: dict[str, Callable[..., object]] = {
            "_maybe_log_save_evaluate": self._after_update,
            "set_initial_training_values": self._plan,
            "_init_training_state": self._find_place,
            "create_scheduler": self._create_scheduler,
            "_get_output_dir": lambda own, *a, **k: own_folder(own(*a, **k)),
        }
        methods: dict[str, object] = {
            name: functools.partial(hook, getattr(trainer, name)) for name, hook in hooks.items()
        }
        # It would count as one more evaluation without progress, towards an early stop.
        on_start = args.eval_on_start and not self._saved
        sizes = {
            "per_device_train_batch_size": self._batch.per_device,
            "gradient_accumulation_steps": self._batch.accumulated,
        }
        samples = self._batch.per_device * max(1, args.n_gpu)
        if (self._batch.per_device, self._batch.accumulated) != batch.asked_of(args):
            methods["_train_batch_size"] = samples
        with (
            attributes_set(trainer, **methods),
            attributes_set(args, eval_on_start=on_start, **sizes),
            _undistributed(trainer),
        ):
            yield

    def begin(self) -> None:
        """Restore what the Trainer's own resume leaves out."""
        trainer = self._trainer
        saved = self._saved
        trainer.state.num_train_epochs = self._epochs
        if trainer.args.eval_strategy == "no":
            restoring.remark(_NO_STEPS)
        if not saved or not self._checkpoint:
            return
        restoring.follow_config(
            trainer.optimizer, [trainer.lr_scheduler], saved.settings, self._settings
        )
        if restoring.best_is_void(saved.metrics):
            forget_best(trainer.state)
        else:
            restore_state(trainer, self._checkpoint, trainer._get_output_dir(trial=None))
        same_ranks = len(saved.losses) == trainer.args.world_size
        mean = sum(saved.losses) / len(saved.losses)
        trainer._tr_loss += saved.losses[trainer.args.process_index] if same_ranks else mean
        trainer._globalstep_last_logged = saved.logged_at
        trainer._total_loss_scalar = saved.logged_loss
        trainer._initial_global_step = 0  # so the `train_loss` that it returns is the whole run's

    def begin_epoch(self) -> None:
        self._epoch = (self._next_epoch, self._trainer.state.global_step)
        self._next_epoch += 1
        if self._mid_epoch and self._saved:
            self._epoch = self._saved.epoch
            restoring.restore_random_states(self._saved.at_epoch_start)
        self._at_epoch_start = restoring.random_states()
        self._mid_epoch = False

    def _plan(
        self, own: Callable[..., tuple[int, ...]], *given: Any, **named: Any
    ) -> tuple[int, ...]:
        """The Trainer's plan of epochs and updates.

        A run that had ended gets no epochs, or it would make one more update before it looks.
        """
        self._epochs, per_epoch, *rest = own(*given, **named)
        if not self._saved or not self._checkpoint:
            return (self._epochs, per_epoch, *rest)
        updates = read_state(self._checkpoint).global_step
        self._mid_epoch = updates % per_epoch > 0
        max_updates = rest[-1]
        has_ended = updates >= max_updates or self._saved.stopped_early
        return (0 if has_ended else self._epochs, per_epoch, *rest)

    def _find_place(
        self, own: Callable[..., tuple[int, int]], *given: Any, **named: Any
    ) -> tuple[int, int]:
        """The epoch and its batches to pass over. The Trainer takes a stream for one long epoch."""
        epoch, batches = own(*given, **named)
        args = self._trainer.args
        state = self._trainer.state
        if self._saved and self._mid_epoch and args.ignore_data_skip:
            restoring.remark(_NO_SKIP)
        elif self._saved and self._mid_epoch:
            epoch, before = self._saved.epoch
            batches = (state.global_step - before) * args.gradient_accumulation_steps
        self._next_epoch = epoch
        return epoch, batches

    def _create_scheduler(self, own: Callable[..., object], *given: Any, **named: Any) -> object:
        """Note the optimiser's settings, at the last moment at which it has the config's."""
        scheduler = own(*given, **named)
        self._settings = restoring.optimizer_settings(self._trainer.optimizer)
        return scheduler

    def _after_update(self, own: Callable[..., None], *given: Any, **named: Any) -> None:
        """Report a step once the best model, early stop and plateau scheduler have seen it."""
        trainer = self._trainer
        is_due = self._trainer.control.should_evaluate
        self.evaluated.clear()
        own(*given, **named)
        if is_due and self.evaluated:
            self._steps += 1
            metrics = metrics_of(trainer.state, self.evaluated)
            total = self._steps + evaluations_left(trainer.args, trainer.state, trainer.control)
            save = functools.partial(self._save, tuple(metrics))
            hetero.report(metrics, save=save, total=total, collective=True)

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
        if trainer.is_world_process_zero():
            save_state(trainer, folder)
            stopped = trainer.control.should_training_stop and state.global_step < state.max_steps
            saved = ResumeState(
                global_batch=tuple(self._batch),
                settings=self._settings,
                metrics=metrics,
                stopped_early=stopped,
                at_epoch_start=self._at_epoch_start,
                epoch=self._epoch,
                losses=losses,
                logged_at=trainer._globalstep_last_logged,
                logged_loss=trainer._total_loss_scalar,
            )
            (folder / _FILE).write_bytes(pickle.dumps(vars(saved)))


@contextlib.contextmanager
def _undistributed(trainer: Any) -> Iterator[None]:
    """Spare a trial of one worker the cost of DDP, which torchrun's variables would turn on."""
    is_alone = listener() and trainer.args.world_size == 1 and not batch.is_sharded(trainer)
    if not is_alone:
        yield
        return
    with (
        attributes_set(trainer.accelerator.state, distributed_type=DistributedType.NO),
        attributes_set(trainer.args.distributed_state, distributed_type=DistributedType.NO),
    ):
        yield


def _read(checkpoint: Path) -> ResumeState:
    if not (checkpoint / _FILE).exists():
        raise FileNotFoundError(
            f"The trial's checkpoint {checkpoint} has no {_FILE}, so the Report callback didn't "
            "write it. With that callback, don't pass save= to hetero.report yourself."
        )
    return ResumeState(**pickle.loads((checkpoint / _FILE).read_bytes()))


def without_timings(metrics: dict[str, Any]) -> dict[str, Any]:
    """Drop the timings, which differ in every rerun. One that the sweep optimises stays."""
    trial = listener()
    wanted = trial.sweep.metrics if trial else ()
    return {
        name: value
        for name, value in metrics.items()
        if name in wanted or not name.endswith(_TIMINGS)
    }


def metrics_of(state: Any, evaluated: dict[str, Any]) -> dict[str, Any]:
    """A step's metrics: those of the evaluation, and the latest that training has logged."""
    trained: dict[str, Any] = next(
        (logged for logged in reversed(state.log_history) if "loss" in logged), {}
    )
    found = {**trained, **evaluated, "epoch": state.epoch, "global_step": state.global_step}
    found.pop("step", None)
    return without_timings(found)


def evaluations_left(args: Any, state: Any, control: Any) -> int:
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


class SteadyLoss:
    """Stands in for `compute_loss`, so that the loss doesn't grow with the number of workers.

    The Trainer takes a model whose `forward` has `**kwargs` to divide its summed loss by the
    `num_items_in_batch` of all workers, and so multiplies that by their number. Many such models,
    as BERT's classifiers, return a mean instead. On two workers their `eval_loss` would be twice as
    high. Updates keep the scale that the trial began with.
    """

    def __init__(self, trainer: Any, fitted: batch.GlobalBatch) -> None:
        self._trainer = trainer
        self._batch = fitted
        own = trainer.compute_loss
        self._own: Callable[..., Any] = own._own if isinstance(own, SteadyLoss) else own
        # For training, and for evaluation.
        self._factors: tuple[float, float] | None = None

    def __call__(self, model: Any, inputs: Any, *given: Any, **named: Any) -> Any:
        items = named.get("num_items_in_batch")
        if items is None:
            return self._own(model, inputs, *given, **named)
        self._factors = self._factors or self._measure(inputs, items)
        for_training, for_evaluation = self._factors
        factor = for_training if model.training else for_evaluation
        found = self._own(model, inputs, *given, **named)
        return (found[0] * factor, *found[1:]) if isinstance(found, tuple) else found * factor

    def _measure(self, inputs: Any, items: Any) -> tuple[float, float]:
        """The factors for training and for evaluation.

        They are found by trying, since a subclass of the Trainer or of the model may compute the
        loss in any way.
        """
        usual = self._try(inputs, items, cards=2)
        if not usual:
            return 1, 1
        with_twice_the_items = self._try(inputs, 2 * items, cards=2)
        if not math.isclose(usual, with_twice_the_items, rel_tol=1e-3):
            return 1, 1  # it divides by the items, as the Trainer expects
        devices = self._batch.devices
        first_devices, first_accumulated = self._batch.first
        on_twice_the_cards = self._try(inputs, items, cards=4)
        if not math.isclose(2 * usual, on_twice_the_cards, rel_tol=1e-3):
            devices = first_devices = 1
        # Nor does it divide such a loss by the passes of an update.
        is_divided = self._trainer.loss_is_scaled_for_ga is False
        passes = 1 if is_divided else first_accumulated / self._batch.accumulated
        return passes * first_devices / devices, 1 / devices

    def _try(self, inputs: Any, items: Any, cards: int) -> float:
        """The loss as the Trainer would scale it on so many cards. The run is left as it was."""
        model = self._trainer.model
        drawn = restoring.random_states()
        modes = [(module, module.training) for module in model.modules()]
        try:
            with torch.no_grad(), attributes_set(self._trainer.args, _n_gpu=cards):
                loss = self._own(model.eval(), dict(inputs), num_items_in_batch=items.flatten()[0])
            return float(loss.mean())
        finally:
            restoring.restore_random_states(drawn)
            for module, training in modes:
                module.training = training


@contextlib.contextmanager
def attributes_set(owner: object, **values: object) -> Iterator[None]:
    """Set an object's attributes for the length of the block."""
    own = vars(owner)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            own.pop(name, None)
        own.update(before)
