"""How many validations a `fit` has yet to make."""

import math
from typing import Any


def validations_left(trainer: Any, at_epoch_end: bool) -> int | None:
    """None where that isn't known, as for an interval of time."""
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
    in_the_last = rest // interval * ((first + whole + 1) % every == 0)
    return int(validating * (per_epoch // interval) + in_the_last - done // interval)


def _batches_left(trainer: Any, done: int) -> float:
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
        limits.append((epochs and epochs * per_epoch) + updates * accumulated - done)
    return min(limits)
