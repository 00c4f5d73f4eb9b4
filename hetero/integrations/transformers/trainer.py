"""Finds a callback's `Trainer`, and wraps its `train`.

A callback isn't handed its trainer, and `train` has settled its checkpoint before any is called. So
`Trainer.train` itself is wrapped, and looks for the callback. A trainer without one is left alone.
"""

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import DistributedType
from transformers import Trainer

import hetero
from hetero.integrations import generators, restoring
from hetero.integrations.transformers import batch, kept, steps
from hetero.integrations.transformers.loss import SteadyLoss
from hetero.integrations.transformers.patching import attributes_set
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


@dataclass(frozen=True)
class Saved:
    """What a checkpoint holds besides the `Trainer`'s own files."""

    global_batch: tuple[Any, ...]
    settings: restoring.Settings
    metrics: tuple[str, ...]
    stopped_early: bool
    # As they were when the epoch began, which is when some samplers shuffle.
    at_epoch_start: generators.States
    # The epoch's number, and the updates before it.
    epoch: tuple[int, int]
    # By rank, the training loss since it was last logged; the step of that; the sum up to it.
    losses: list[float]
    logged_at: int
    logged_loss: float


def wrap_train(callback_class: type) -> None:
    train = Trainer.train

    @functools.wraps(train)
    def wrapped(self: Any, resume_from_checkpoint: Any = None, *more: Any, **named: Any) -> Any:
        report: Any = next(
            (c for c in self.callback_handler.callbacks if isinstance(c, callback_class)), None
        )
        if report is None:
            return train(self, resume_from_checkpoint, *more, **named)
        checkpoint = None if report._has_trained else hetero.get_context().checkpoint
        training = Training(self, checkpoint)
        with training.standing_in(), attributes_set(report, _training=training):
            output = train(
                self, str(checkpoint) if checkpoint else resume_from_checkpoint, *more, **named
            )
        report._has_trained = True
        return output

    Trainer.train = wrapped


class Training:
    """One call of `train`."""

    def __init__(self, trainer: Any, checkpoint: Path | None) -> None:
        self._trainer = trainer
        self._checkpoint = checkpoint
        self._saved = saved = _read(checkpoint) if checkpoint else None
        self._batch = batch.fit(trainer, batch.Batch(*saved.global_batch) if saved else None)
        self._steps = hetero.get_context().step if saved else 0
        self._settings: restoring.Settings = []
        self._generators = generators.states()
        self._mid_epoch = False
        self._epochs = 0
        self._next_epoch = 0
        self._epoch = (0, 0)
        is_as_on_one = (self._batch.devices, self._batch.first) == (1, (1, self._batch.accumulated))
        if listener() and not (is_as_on_one or batch.is_sharded(trainer)):
            trainer.compute_loss = SteadyLoss(trainer, self._batch)  # also for a later `evaluate`
        # The metrics of the evaluation that is under way.
        self.evaluated: dict[str, Any] = {}

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        trainer = self._trainer
        args = self._trainer.args
        hooks: dict[str, Callable[..., object]] = {
            "_maybe_log_save_evaluate": self._after_update,
            "set_initial_training_values": self._plan,
            "_init_training_state": self._find_place,
            "create_scheduler": self._create_scheduler,
            "_get_output_dir": lambda own, *a, **k: kept.own_folder(own(*a, **k)),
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
            kept.forget_best(trainer.state)
        else:
            kept.restore(trainer, self._checkpoint, trainer._get_output_dir(trial=None))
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
            generators.restore(self._saved.at_epoch_start)
        self._generators = generators.states()
        self._mid_epoch = False

    def _plan(
        self, own: Callable[..., tuple[int, ...]], *given: Any, **named: Any
    ) -> tuple[int, ...]:
        """A run that had ended gets no epochs, or it would make one more update before it looks."""
        self._epochs, per_epoch, *rest = own(*given, **named)
        if not self._saved or not self._checkpoint:
            return (self._epochs, per_epoch, *rest)
        updates = kept.read_state(self._checkpoint).global_step
        self._mid_epoch = updates % per_epoch > 0
        has_ended = updates >= rest[-1] or self._saved.stopped_early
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
        """The last moment at which the optimiser has the config's numbers."""
        scheduler = own(*given, **named)
        self._settings = restoring.settings_of(self._trainer.optimizer)
        return scheduler

    def _after_update(self, own: Callable[..., None], *given: Any, **named: Any) -> None:
        """A step ends once the best model, the early stop and a plateau scheduler have seen it."""
        trainer = self._trainer
        is_due = self._trainer.control.should_evaluate
        self.evaluated.clear()
        own(*given, **named)
        if is_due and self.evaluated:
            self._steps += 1
            metrics = steps.metrics_of(trainer.state, self.evaluated)
            total = self._steps + steps.evaluations_left(
                trainer.args, trainer.state, trainer.control
            )
            save = functools.partial(self._save, tuple(metrics))
            hetero.report(metrics, save=save, total=total, collective=True)

    def _save(self, metrics: tuple[str, ...], folder: Path) -> None:
        """`_save_checkpoint` would also push it, and rotate the script's own checkpoints away."""
        trainer = self._trainer
        state = self._trainer.state
        trainer.store_flos()
        trainer.save_model(str(folder), _internal_call=True)
        trainer._save_optimizer_and_scheduler(str(folder))
        trainer._save_scaler(str(folder))
        trainer._save_rng_state(str(folder))
        losses = trainer.accelerator.gather(trainer._tr_loss.reshape(1)).tolist()
        if trainer.is_world_process_zero():
            kept.save(trainer, folder)
            stopped = trainer.control.should_training_stop and state.global_step < state.max_steps
            logged = (trainer._globalstep_last_logged, trainer._total_loss_scalar)
            saved = Saved(
                tuple(self._batch),
                self._settings,
                metrics,
                stopped,
                self._generators,
                self._epoch,
                losses,
                *logged,
            )
            (folder / _FILE).write_bytes(pickle.dumps(vars(saved)))


@contextlib.contextmanager
def _undistributed(trainer: Any) -> Iterator[None]:
    """A trial of one worker has torchrun's variables too, so the Trainer would pay for DDP."""
    is_alone = listener() and trainer.args.world_size == 1 and not batch.is_sharded(trainer)
    states = (trainer.accelerator.state, trainer.args.distributed_state) if is_alone else ()
    with contextlib.ExitStack() as stack:
        for state in states:
            stack.enter_context(attributes_set(state, distributed_type=DistributedType.NO))
        yield


def _read(checkpoint: Path) -> Saved:
    if not (checkpoint / _FILE).exists():
        raise FileNotFoundError(
            f"The trial's checkpoint {checkpoint} has no {_FILE}, so the Report callback didn't "
            "write it. With that callback, don't pass save= to hetero.report yourself."
        )
    return Saved(**pickle.loads((checkpoint / _FILE).read_bytes()))
