"""Keeps a trial's global batch, whatever its number of workers."""

import math
from typing import Any, NamedTuple

import hetero
from hetero.integrations.restoring import remark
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


def fit_to_devices(trainer: Any, saved: GlobalBatch | None) -> GlobalBatch:
    """The batch for this attempt's devices. Tells the sweep which other sizes it can have."""
    args = trainer.args
    trial = listener()
    workers = hetero.get_context().workers
    devices = args.world_size * max(1, args.n_gpu)
    asked = asked_of(args)
    per_device, accumulated = asked
    own = GlobalBatch(per_device, accumulated, devices, asked, first=(devices, accumulated))
    wanted = saved or own
    bound = _why_size_is_fixed(trainer)
    if saved and saved.devices == devices and saved.asked != own.asked:
        remark(
            f"A trial goes on with the global batch of {saved.size} that it began with, although "
            "its config now has another. The Trainer finds its place in the data by that number."
        )
    first = trial and trial.sweep.first_workers
    # A script that has asked for the world's size is taken to divide its batch by that.
    is_free = not (saved or bound or has_read("world_size"))
    if is_free and first and first != workers and workers == devices:
        wanted = own._replace(devices=first, first=(first, own.accumulated))
        remark(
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
