"""Takes a restarted epoch back to the batch that it had reached."""

from typing import Any, NamedTuple

import torch

from hetero.integrations import generators


class Position(NamedTuple):
    done: int
    of: float
    # As they were when the epoch's iterator was made, and before its first batch. A loader
    # shuffles at one of the two, depending on whether it has workers.
    at_iterator: generators.States
    at_first_batch: generators.States
    # From a loader with no length, Lightning has fetched the next batch already.
    ahead: list[object]


def loader_generators(trainer: Any) -> list[torch.Generator]:
    combined = trainer.fit_loop._combined_loader
    loaders = () if combined is None else combined.flattened
    owners = [owner for each in loaders for owner in (each, getattr(each, "sampler", None))]
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]


class Batches:
    def __init__(self, trainer: Any, reached: Position | None) -> None:
        self._trainer = trainer
        self._reached = reached
        self._at_iterator = self._at_first_batch = generators.states()
        # Lightning calls it just before it makes the first epoch's iterator.
        trainer.fit_loop._load_combined_loader_states = self._load_loader_states

    @property
    def goes_on(self) -> bool:
        """Whether the next epoch to begin is one that a checkpoint has interrupted."""
        return self._reached is not None

    def position(self) -> Position:
        done = self._trainer.fit_loop.epoch_loop.batch_progress.current.completed
        of = self._trainer.num_training_batches
        ahead = getattr(self._trainer.fit_loop._data_fetcher, "batches", [])
        return Position(done, of, self._at_iterator, self._at_first_batch, ahead)

    def begin(self, fetcher: Any) -> None:
        """In place of the epoch loop's `on_run_start`."""
        trainer = self._trainer
        reached = self._reached
        loop = trainer.fit_loop.epoch_loop
        if reached and self._loaders_keep_their_place():
            loop._restarting = True  # or it would make a new iterator
            type(loop).on_run_start(loop, fetcher)
            loop._restarting = False
            self._reached = None
            if reached.ahead:
                fetcher.batches[:0] = reached.ahead
            return
        if trainer.current_epoch:
            self._at_iterator = self._note(reached.at_iterator if reached else None)
        if reached:
            loop.batch_progress.current.reset()
        type(loop).on_run_start(loop, fetcher)
        self._at_first_batch = self._note(reached.at_first_batch if reached else None)
        if reached:
            self._skip(fetcher, reached)
        self._reached = None

    def _skip(self, fetcher: Any, reached: Position) -> None:
        """With another number of batches, as on more workers, the same part of the epoch."""
        trainer = self._trainer
        count = reached.done
        now = trainer.num_training_batches
        if now != reached.of:
            count = int(min(count * now / reached.of, now - 1))
            count -= count % trainer.accumulate_grad_batches
        for _ in range(count):
            next(fetcher)
        if reached.ahead:
            fetcher.batches[:] = reached.ahead
        progress = trainer.fit_loop.epoch_loop.batch_progress.current
        progress.ready = progress.started = progress.processed = progress.completed = count

    def _load_loader_states(self) -> None:
        loop = self._trainer.fit_loop
        type(loop)._load_combined_loader_states(loop)
        self._at_iterator = self._note(self._reached.at_iterator if self._reached else None)

    def _note(self, earlier: generators.States | None) -> generators.States:
        own = loader_generators(self._trainer)
        if earlier:
            generators.restore(earlier, own)
        return earlier or generators.states(own)

    def _loaders_keep_their_place(self) -> bool:
        loaders = self._trainer.fit_loop._combined_loader.flattened
        return all(hasattr(loader, "load_state_dict") for loader in loaders)
