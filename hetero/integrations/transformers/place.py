"""Where in its epochs and batches a run is, and how a restarted one gets back there.

The `Trainer` works that out from its number of updates. That is wrong for a stream, for an epoch
that a callback has cut short, for one whose end is still to be called, and for another batch.
"""

import itertools
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterableDataset

from hetero.integrations import restoring
from hetero.integrations.attributes import AttributeKeeper, CantKeep
from hetero.integrations.digests import digest, generator_state, set_generator_state
from hetero.integrations.transformers.batch import GlobalBatch
from hetero.integrations.transformers.checkpoint import ResumeState

# accelerate's loaders fetch a batch ahead. So the request before the last made the last batch,
# and the last request made the batch that is to come.
_REQUESTS = 2


class Epochs:
    """Follows the epochs of one `train`."""

    def __init__(self, trainer: Any, batch: GlobalBatch) -> None:
        self._trainer = trainer
        self._batch = batch
        self.planned = 0
        # The updates in an epoch. A stream's aren't known.
        self._length: float = math.inf
        self._extra_updates = 0
        self._number = 0
        self._updates_before = 0
        self._is_closed = False
        self._is_cut_short = False
        self._was_stopping = False
        # For a restarted run: its first epoch, and the batches of it to pass over.
        self._start: tuple[int, int] | None = None
        # Whether that epoch has nothing left but its end, and whether the run has nothing after.
        self.only_closes = False
        self.has_ended = False

    def plan(
        self, own: tuple[int, ...], saved: ResumeState | None, updates: int, stays_stopped: bool
    ) -> tuple[int, ...]:
        """Correct the Trainer's `own` plan for a run that has made so many `updates`.

        A run that had ended gets no epochs, or it would make one more update before it looks.
        """
        epochs, per_epoch, *rest, max_updates = own
        args = self._trainer.args
        if epochs != sys.maxsize:
            self._length = per_epoch
        self.planned = epochs
        if not saved:
            return own
        number, before = saved.epoch
        is_closed = saved.epoch_is_closed
        has_batches = saved.epoch_has_batches
        if has_batches is None:
            has_batches = updates % per_epoch > 0
            is_closed = not has_batches or args.eval_strategy == "epoch"
        size = GlobalBatch(*saved.global_batch).size
        done = (updates - before) * size // self._batch.size if has_batches else per_epoch

        self._extra_updates = saved.extra_updates
        if size != self._batch.size and math.isfinite(self._length):
            self._extra_updates = updates - number * per_epoch - done
        if args.max_steps <= 0:
            max_updates += self._extra_updates
        elif self._extra_updates:
            self.planned = math.ceil((max_updates - self._extra_updates) / per_epoch)

        self.has_ended = updates >= max_updates or stays_stopped
        has_nothing_left = self.has_ended or not has_batches
        self.only_closes = has_nothing_left and not is_closed
        self._updates_before = before if size == self._batch.size else updates - done
        if has_nothing_left and is_closed:
            self._start = (number + 1, 0)
        else:
            skipped = per_epoch if self.only_closes else done
            self._start = (number, skipped * args.gradient_accumulation_steps)
        epochs = 0 if self.has_ended and is_closed else self.planned
        return (epochs, per_epoch, *rest, max_updates)

    def start(self, own: tuple[int, int]) -> tuple[int, int]:
        """The epoch to begin with and its batches to pass over, in place of the Trainer's `own`."""
        return self._start or own

    def begin(self, number: int, skipped: int) -> None:
        updates = self._trainer.state.global_step
        if not (skipped and self._start):
            self._updates_before = updates - skipped // self._batch.accumulated
        self._number = number
        self._is_closed = False
        self._is_cut_short = self.only_closes and not self.has_ended
        self._was_stopping = self.has_ended

    def after_update(self) -> None:
        if not self._is_closed:
            self._is_cut_short = self._trainer.control.should_epoch_stop
            self._was_stopping = self._trainer.control.should_training_stop

    def close(self, own: Callable[..., object], *given: Any, **named: Any) -> object:
        """Stands in for the callbacks' `on_epoch_end`."""
        self._is_closed = True
        return own(*given, **named)

    def place(self) -> dict[str, Any]:
        """The fields of a `ResumeState` that say where the run is."""
        is_complete = self._trainer.state.global_step - self._updates_before >= self._length
        # One that the run's end has closed goes on under `hetero continue`.
        has_run_out = self._is_closed and not self._was_stopping
        return {
            "epoch": (self._number, self._updates_before),
            "epoch_is_closed": self._is_closed,
            "epoch_has_batches": not (is_complete or has_run_out or self._is_cut_short),
            "extra_updates": self._extra_updates,
        }


class EpochBatches:
    """Stands in for the training loader during one epoch, and notes how far it has been read."""

    def __init__(self, loader: Any, data: AttributeKeeper) -> None:
        self._loader = loader
        self._data = data
        self._at_start: dict[str, Any] = {}
        self._count = 0
        self._last: object = None
        # The states of all random generators, before each of the latest requests.
        self._requests: deque[dict[str, Any]] = deque(maxlen=_REQUESTS)
        self._reached: dict[str, Any] | None = None
        self._has_caught_up: Callable[[bool], None] = lambda _: None
        # Why the epoch can't be begun again as it was.
        self.flaw: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def position(self) -> dict[str, Any]:
        """Plain data for the checkpoint."""
        return {
            "at_start": self._at_start,
            "count": self._count,
            "requests": list(self._requests),
            "last": digest(self._last),
        }

    def go_on_from(self, reached: dict[str, Any], then: Callable[[bool], None]) -> None:
        """Begin at a `position`. `then` is told whether the last batch has come out the same."""
        self._reached = reached
        self._has_caught_up = then

    def leave_out_all(self) -> None:
        self._loader = ()

    def skipping(self, skip: Callable[[Any, int], Any], count: int) -> "EpochBatches":
        """Have the Trainer's `skip` pass over those batches that needn't be made again.

        A stream and a loader's workers have generators that only the batches themselves advance.
        """
        if self._reached is not None:
            is_stream = isinstance(getattr(self._loader, "dataset", None), IterableDataset)
            has_workers = getattr(self._loader, "num_workers", 0) > 0
            # The first request draws the epoch's order, so it can't be one of the last.
            count = 0 if is_stream or has_workers else self._reached["count"] - _REQUESTS - 1
        if count > 0 and hasattr(self._loader, "dataset"):
            self._loader = skip(self._loader, count)
            self._count = count
        return self

    def __iter__(self) -> Iterator[Any]:
        reached = self._reached
        if reached is None:
            self._at_start = {"global": restoring.random_states(), "data": {}}
            try:
                self._at_start["data"] = self._data.changes()
            except CantKeep as error:
                self.flaw = str(error)
            return self._noting(iter(self._loader))
        self._at_start = reached["at_start"]
        self._data.restore(self._at_start["data"])
        restoring.restore_random_states(self._at_start["global"])
        batches = self._noting(iter(self._loader))
        requests = reached["requests"]
        for _ in itertools.islice(batches, reached["count"] - len(requests) - self._count):
            pass
        for states in requests:
            self._set_generators(states)
            next(batches, None)
        self._has_caught_up(digest(self._last) == reached["last"])
        return batches

    def _noting(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            own = self._data.generators()
            states = {
                "global": restoring.random_states(),
                "own": {path: generator_state(each) for path, each in own.items()},
            }
            try:
                self._last = next(batches)
            except StopIteration:
                return
            self._requests.append(states)
            self._count += 1
            yield self._last

    def _set_generators(self, states: dict[str, Any]) -> None:
        restoring.restore_random_states(states["global"])
        own = self._data.generators()
        for path in own.keys() & states["own"].keys():
            set_generator_state(own[path], states["own"][path])
