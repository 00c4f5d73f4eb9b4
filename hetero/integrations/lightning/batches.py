"""The place in an epoch's batches."""

from typing import Any, NamedTuple

import torch

from hetero.integrations import restoring
from hetero.integrations.digests import digest
from hetero.integrations.lightning.parts import loaders_of

_OTHER_BATCHES = "An epoch has other batches after a restart, since their source isn't seeded"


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
    # The digest of the epoch's first batch. Checkpoints of the first release have none.
    first: object = None


def loader_generators(trainer: Any) -> list[torch.Generator]:
    """The random generators of the training loaders and of their samplers."""
    loaders = loaders_of(trainer.fit_loop)
    owners = [owner for each in loaders for owner in (each, getattr(each, "sampler", None))]
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]


def loaders_keep_their_place(trainer: Any) -> bool:
    return all(hasattr(loader, "load_state_dict") for loader in loaders_of(trainer.fit_loop))


class EpochResumer:
    """Notes where an epoch is, and takes a restarted one back to the batch that it had reached."""

    def __init__(self, trainer: Any, reached: BatchPosition | None) -> None:
        self._trainer = trainer
        self._reached = reached
        self._at_iterator = self._at_first_batch = restoring.random_states()
        self._first: object = None

    @property
    def is_resuming(self) -> bool:
        """Whether the next epoch to begin is one that a checkpoint has interrupted."""
        return self._reached is not None

    def position(self) -> BatchPosition:
        done = self._trainer.fit_loop.epoch_loop.batch_progress.current.completed
        of = self._trainer.num_training_batches
        ahead = getattr(self._trainer.fit_loop._data_fetcher, "batches", [])
        return BatchPosition(done, of, self._at_iterator, self._at_first_batch, ahead, self._first)

    def convert_input(self, batch: Any) -> Any:
        """Stands in for the first method to which Lightning passes a batch."""
        if self._first is None and self._trainer.training:
            self._first = digest(batch)
        plugin = self._trainer.precision_plugin
        return type(plugin).convert_input(plugin, batch)

    def begin(self, fetcher: Any, is_same_run: bool) -> None:
        """Start the epoch's batches, in place of the epoch loop's `on_run_start`.

        Only the same run, on the same number of ranks, must meet the same batches again.
        """
        self._first = None
        trainer = self._trainer
        reached = self._reached
        loop = trainer.fit_loop.epoch_loop
        if reached and loaders_keep_their_place(trainer):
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
            if is_same_run and reached.first not in (None, self._first):
                restoring.begin_again(_OTHER_BATCHES)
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
        for index in range(count):
            batch, *_ = next(fetcher)
            if index == 0:
                self._first = digest(batch)
        if reached.ahead:
            fetcher.batches[:] = reached.ahead
        progress = trainer.fit_loop.epoch_loop.batch_progress.current
        progress.ready = progress.started = progress.processed = progress.completed = count

    def load_loader_states(self) -> None:
        """Stands in for the method that Lightning calls just before it makes a first iterator."""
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
