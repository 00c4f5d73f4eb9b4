"""Asks running trials to save and leave: for a better place, or because theirs is needed."""

from collections.abc import Callable, Iterable

from hetero.engine.backend import Backend
from hetero.engine.cards.access import Access
from hetero.engine.trial import Phase, Trial
from hetero.engine.trials import Trials
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.policy import Move, Policy
from hetero.record.events import Moving
from hetero.worker.messages import Leave


class Leaving:
    def __init__(
        self, backend: Backend, ledger: Ledger, policy: Policy, access: Access, trials: Trials
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._access = access
        self._trials = trials

    def order(self, moves: Iterable[Move], running: Callable[[], Iterable[Trial]]) -> None:
        for move in moves:
            self._ask(Moving(**vars(move)))
        if any(withheld.barred for withheld in self._ledger.withheld.values()):
            for trial in running():
                if trial.attempt and self._ledger.bars(trial.attempt.placement):
                    self._evict(trial, self._access.why_to_leave(trial.attempt.placement))
        if self._policy.packing and self._policy.may_move:
            for number, why in self._policy.packing.sharing.one_too_many():
                if self._trials.live[number].request.auto_memory:
                    self._evict(self._trials.live[number], why)

    def before_the_end(self, trial: Trial, why: str) -> None:
        """One that hasn't offered a checkpoint yet is told too, since its first may be its last."""
        attempt = trial.attempt
        if not attempt or attempt.asked_to_leave or trial.phase is not Phase.RUNNING:
            return
        if attempt.can_save:
            self._evict(trial, why)
        elif self._policy.evict(trial.number):
            attempt.asked_to_leave = True
            self._backend.tell(trial.number, Leave())

    def _evict(self, trial: Trial, why: str | None) -> None:
        """One that has never offered a checkpoint runs on, since a stop would lose its work."""
        attempt = trial.attempt
        can_leave = attempt and attempt.can_save and not attempt.asked_to_leave
        if why and can_leave and self._policy.evict(trial.number):
            self._ask(Moving(trial=trial.number, reason=why))

    def _ask(self, moving: Moving) -> None:
        trial = self._trials.live[moving.trial]
        if trial.phase is Phase.RUNNING and trial.attempt:
            trial.attempt.asked_to_leave = True
            self._trials.note(moving)
            self._backend.tell(trial.number, Leave())
