"""Keeps a trial's global batch and the scale of its loss, whatever its number of workers."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

import hetero
from hetero.integrations import restoring
from hetero.text import count
from hetero.worker.context import has_read
from hetero.worker.reporting import listener

_MOST_WORKERS = 1024


class GlobalBatch(NamedTuple):
    """The samples of one update, and how they are spread over devices and passes.

    Checkpoints hold it as a plain tuple, so the order of the fields must stay.
    """

    per_device: int
    accumulated: int
    devices: int
    # What the script had set when the batch was chosen.
    asked: tuple[int, int]
    # The devices and the accumulation that the global batch comes from.
    first: tuple[int, int]

    @property
    def size(self) -> int:
        return self.per_device * self.accumulated * self.devices


def asked_of(args: Any) -> tuple[int, int]:
    """The batch per device and the accumulation that the script has set."""
    return args.per_device_train_batch_size, args.gradient_accumulation_steps


def fit_to_devices(
    trainer: Any, saved: GlobalBatch | None, is_inherited: bool = False
) -> GlobalBatch:
    """The batch for this attempt's devices. Tells the sweep which other sizes it can have.

    A trial keeps the global batch of its own checkpoint. One that has inherited another's, as under
    PBT and `hetero continue`, gets the batch that its config gives.
    """
    args = trainer.args
    trial = listener()
    workers = hetero.get_context().workers
    devices = args.world_size * max(1, args.n_gpu)
    asked = asked_of(args)
    per_device, accumulated = asked
    own = GlobalBatch(per_device, accumulated, devices, asked, first=(devices, accumulated))
    wanted = saved or own
    bound = _why_size_is_fixed(trainer)
    if saved and is_inherited and _asks_for_another(saved, own):
        begun_on = devices if bound or has_read("world_size") else saved.first[0]
        wanted = own._replace(devices=begun_on, first=(begun_on, accumulated))
    first = trial and trial.sweep.first_workers
    # A script that has asked for the world's size is taken to divide its batch by that.
    is_free = not (saved or bound or has_read("world_size"))
    if is_free and first and first != workers and workers == devices:
        wanted = own._replace(devices=first, first=(first, own.accumulated))
        restoring.remark(
            f"New trials keep the global batch of {wanted.size}, which they would have had on the "
            f"{count(first, 'worker')} of the sweep's first launch."
        )
    reason = bound or _why_few_sizes_fit(wanted, args)
    counts: tuple[int, ...] = ()
    if devices % workers == 0:
        each = devices // workers
        counts = tuple(
            n for n in range(1, _MOST_WORKERS + 1) if _split(wanted, n * each, args, bound)
        )
    fitted = _split(wanted, devices, args, bound)
    if fitted is None:
        raise ValueError(
            f"The trial can't run on {count(devices, 'device')}: {reason}. Set "
            f"hydra.sweeper.resources.workers to one of {', '.join(map(str, counts[:12]))}."
        )
    if trial and counts:
        trial.limit_workers(counts, reason)
    return fitted._replace(asked=own.asked)


def _asks_for_another(saved: GlobalBatch, own: GlobalBatch) -> bool:
    """Whether the script's batch has changed, and not just been divided by other workers."""
    is_divided = math.prod(saved.asked) * saved.devices == own.size and saved.devices != own.devices
    return saved.asked != own.asked and not is_divided


def _split(batch: GlobalBatch, devices: int, args: Any, bound: str | None) -> GlobalBatch | None:
    """The same global batch on so many devices, or None if it can't be spread over them.

    No device gets more samples at once than before, unless `drop_last` leaves no choice.
    """
    if devices == batch.devices:
        return batch
    if bound or _samples_to_share(batch, args) % devices:
        return None
    share = batch.size // devices
    per_device = math.gcd(share, batch.per_device)
    if args.dataloader_drop_last:
        per_device = share // batch.accumulated
    return batch._replace(per_device=per_device, accumulated=share // per_device, devices=devices)


def _samples_to_share(batch: GlobalBatch, args: Any) -> int:
    """The number of samples that the devices have to share evenly.

    With `drop_last`, the number of updates in an epoch depends on the samples of one pass.
    """
    return batch.per_device * batch.devices if args.dataloader_drop_last else batch.size


def _why_few_sizes_fit(batch: GlobalBatch, args: Any) -> str:
    """Why only some numbers of devices will do, in words."""
    samples = _samples_to_share(batch, args)
    if samples == batch.size:
        return f"its global batch of {batch.size} has to be split evenly"
    return f"under dataloader_drop_last, its {samples} samples a pass have to be split evenly"


def is_sharded(trainer: Any) -> bool:
    return bool(
        trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or trainer.get_tp_size() > 1
    )


def _why_size_is_fixed(trainer: Any) -> str | None:
    """Why it can't go on with other workers, if so."""
    args = trainer.args
    if is_sharded(trainer):
        return "its checkpoint is sharded"
    if args.auto_find_batch_size:
        return "auto_find_batch_size chooses its batch"
    if args.accelerator_config.split_batches:
        return "accelerator_config.split_batches sets its batch"
    if getattr(args, "train_sampling_strategy", "random") not in ("random", "sequential"):
        return f"the order of {args.train_sampling_strategy} depends on the workers"
    return None


class SteadyLoss:
    """Stands in for `compute_loss`, so that the loss doesn't grow with the number of workers.

    The Trainer takes a model whose `forward` has `**kwargs` to divide its summed loss by the
    `num_items_in_batch` of all workers, and so multiplies that by their number. Many such models,
    as BERT's classifiers, return a mean instead. On two workers their `eval_loss` would be twice as
    high. Updates keep the scale that the trial began with.
    """

    def __init__(self, trainer: Any, fitted: GlobalBatch) -> None:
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
        # TRL's trainers gather metrics there, which would count towards the next evaluation's.
        gathered = copy.deepcopy(getattr(self._trainer, "_metrics", None))
        try:
            with (
                torch.no_grad(),
                patch.multiple(self._trainer.args, _n_gpu=cards),
                patch.multiple(self._trainer, create=True, _metrics=gathered),
            ):
                loss = self._own(model.eval(), dict(inputs), num_items_in_batch=items.flatten()[0])
            return float(loss.mean())
        finally:
            restoring.restore_random_states(drawn)
            for module, training in modes:
                module.training = training
