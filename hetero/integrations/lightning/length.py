"""How many steps a `fit` has yet to make."""

import math
from typing import Any


def epochs_left(trainer: Any) -> int | None:
    """How many epochs remain at the end of one. None if `max_epochs` doesn't say."""
    if _stops_early(trainer) or 0 < trainer.max_steps <= trainer.global_step:
        return 0
    if (trainer.max_epochs or 0) > 0:
        return int(trainer.max_epochs - trainer.current_epoch)
    return None


def validations_left(trainer: Any, at_epoch_end: bool) -> int | None:
    """How many validations `fit` has yet to make. None if unknown, as for an interval of time."""
    if _stops_early(trainer):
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


def _stops_early(trainer: Any) -> bool:
    return bool(trainer.should_stop and trainer.fit_loop._can_stop_early)
