"""The one queue. A trial waits unbound, and gets its group at the moment that there is room."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hetero.engine.backend import Backend
from hetero.engine.trial import Phase, Trial
from hetero.placement.capacity.groups import may_grow
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.policy import Hold, Move, Policy, Start, Waiting
from hetero.record.events import Held
from hetero.record.recorder import Recorder
from hetero.settings.schema import Group, Request

# With no news, the policy is asked ever more rarely, but once in so many of its shortest pauses.
_MOST_PAUSES = 25


@dataclass
class _Booking:
    trial: Trial
    start: Start
    # Whether the backend has been asked for it.
    asked: bool = False


class Queue:
    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        policy: Policy,
        recorder: Recorder,
        undrawn: Callable[[], int],
        rethink_seconds: float,
    ) -> None:
        """`undrawn` counts the trials yet to be added."""
        self._backend, self._ledger, self._policy = backend, ledger, policy
        self._recorder, self._undrawn, self._rethink = recorder, undrawn, rethink_seconds
        # Trials that ask for the same wait in one line, so only each line's head needs a decision.
        self._lines: dict[Request, deque[Trial]] = {}
        # These go before the others, and each gets a decision of its own.
        self._returning: dict[int, Trial] = {}
        self._waiting: dict[int, Trial] = {}
        self._arrivals, self._order = itertools.count(), dict[int, int]()
        self._bookings: dict[int, _Booking] = {}
        self._occupied: frozenset[tuple[str, str]] = frozenset()
        self._holds: list[Hold] = []
        self._changed = self._moves_due = self._may_have_room = True
        self._heard_at = self._asked_at = self.next_look = backend.now()
        self._pause = rethink_seconds

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def placed(self) -> int:
        return len(self._ledger.placements)

    def add(self, trial: Trial, first: bool = False) -> None:
        trial.phase, self._waiting[trial.number] = Phase.WAITING, trial
        self._order[trial.number] = next(self._arrivals)
        if first:
            self._returning[trial.number] = trial
        else:
            self._lines.setdefault(trial.request, deque()).append(trial)
        self._changed = True

    def remove(self, trial: Trial) -> None:
        """Takes the trial out of its line, or gives back what it holds."""
        if self._waiting.pop(trial.number, None):
            del self._order[trial.number]
            if not self._returning.pop(trial.number, None):
                self._lines[trial.request].remove(trial)
                if not self._lines[trial.request]:
                    del self._lines[trial.request]
        elif trial.phase not in (Phase.WAITING, Phase.PAUSED):
            booking = self._bookings.pop(trial.number, None)
            self._policy.release(trial.number)
            if booking is None or booking.asked:
                self._backend.release(trial.number)
        self._changed = True

    def put_back(self, trial: Trial) -> None:
        """For a trial whose reservation has come to nothing."""
        self.remove(trial)
        self.add(trial, first=True)

    def clear(self) -> None:
        """Starts nothing more: withdraws every trial that has no attempt."""
        for booking in list(self._bookings.values()):
            self.put_back(booking.trial)
        for trial in list(self._waiting.values()):
            self.remove(trial)
        self._backend.ask_for_nodes({})

    def heard_report(self) -> None:
        self._heard_at = self._backend.now()
        self.next_look = min(self.next_look, self._asked_at + self._pause)

    def cluster_changed(self, occupied: frozenset[tuple[str, str]] | None = None) -> None:
        self._occupied, self._changed = self._occupied if occupied is None else occupied, True
        for booking in list(self._bookings.values()):
            if not booking.start.placement.nodes <= self._ledger.nodes.keys():
                self.put_back(booking.trial)

    def would_start(self, requests: Iterable[Request]) -> bool:
        """After `bind`: whether a new trial with one of these requests would find room."""
        if self._may_have_room:
            new = [Waiting(-1, request) for request in requests if request not in self._lines]
            decision = self._policy.decide(**self._asking(new)) if new else None
            self._may_have_room = isinstance(decision, Start)
        return self._may_have_room

    def can_ever_start(self) -> bool:
        """Whether the nodes that are left, or may come, can hold any of the waiting trials."""
        requests = (trial.request for trial in self._heads())
        return self._backend.expects_nodes or any(
            self._autoscaled(request) or self._ledger.plans_when_empty(request)
            for request in requests
        )

    def bind(self) -> None:
        """Books a place for every waiting trial that fits, and asks the backend for those."""
        began = self._backend.now()
        if not self._changed and began < self.next_look:
            return
        self._heard_at = began if self._changed else self._heard_at
        while isinstance(decision := self._policy.decide(**self._asking([])), Start):
            trial = self._waiting[decision.trial]
            self.remove(trial)
            self._policy.take(trial.number, trial.request, decision.placement)
            trial.phase, self._bookings[trial.number] = Phase.RESERVING, _Booking(trial, decision)
        self._reserve()
        holds = decision + self._ask_for_nodes()
        for hold in holds:
            if hold not in self._holds:
                self._recorder.note(Held(**vars(hold), outside=hold.outside))
        self._holds, self._changed = holds, False
        self._moves_due = self._may_have_room = True
        self._asked_at = now = self._backend.now()
        self._pause = max(self._rethink, 20 * min(now - began, 0.1))
        quiet = min(now - self._heard_at, _MOST_PAUSES * self._rethink)
        self.next_look = now + max(self._pause, quiet)

    def confirm(self, trial: Trial, granted: Placement) -> str:
        """Books the cards that the backend has picked. Gives the reason for the trial's place."""
        start = self._bookings.pop(trial.number).start
        if granted != start.placement:
            # The later plans on these nodes were made around other cards.
            for booking in list(self._bookings.values()):
                if booking.start.placement.nodes & granted.nodes and not booking.asked:
                    self.put_back(booking.trial)
            self._policy.release(trial.number)
            # The ledger may have guessed that card for a trainer, which will get another instead.
            free = self._ledger.has_cards_for(granted)
            self._policy.take(trial.number, trial.request, granted if free else start.placement)
        self._changed |= any(not booking.asked for booking in self._bookings.values())
        return start.reason

    def moves(self) -> list[Move]:
        """After `bind`: the running trials that would end sooner in another place or size."""
        due, self._moves_due = self._moves_due, False
        return self._policy.moves(**self._asking([])) if due else []

    def _reserve(self) -> None:
        """The backend picks the cards, so a node's cards are asked for by one trial at a time."""
        busy: set[str] = set()
        for booking in self._bookings.values():
            trial, placement = booking.trial, booking.start.placement
            if not booking.asked and not (placement.group.gpu and busy & placement.nodes):
                assert trial.job
                booking.asked = True
                self._backend.reserve(trial.number, trial.job, placement)
            busy |= placement.nodes if placement.group.gpu else set()

    def _heads(self) -> Iterator[Trial]:
        yield from self._returning.values()
        heads = (line[0] for line in self._lines.values())
        yield from sorted(heads, key=lambda trial: self._order[trial.number])

    def _asking(self, newcomers: list[Waiting]) -> dict[str, Any]:
        waiting = [Waiting(trial.number, trial.request) for trial in self._heads()] + newcomers
        more = max(0, self.waiting + self._undrawn() - len(waiting))
        now = self._recorder.clock()
        return {"waiting": waiting, "now": now, "more": more, "blocked": self._occupied}

    def _autoscaled(self, request: Request) -> list[Group]:
        return [group for group in self._ledger.groups_for(request) if may_grow(group, request)]

    def _ask_for_nodes(self) -> list[Hold]:
        """For the trials that have found no room, each in its first autoscaled group."""
        workers, holds = Counter[Group](), []
        for trial in self._heads() if not self._policy.at_its_cap else ():
            request, alone = trial.request, trial.number in self._returning
            for group in self._autoscaled(request):
                alike = 1 if alone else len(self._lines[request]) + self._undrawn()
                used = [p for p in self._ledger.placements if p.group.name == group.name]
                left = (group.slots or 10**9) - sum(len(placement.slots) for placement in used)
                if left >= request.workers and not self._ledger.plan(group, request):
                    workers[group] = min(left, workers[group] + alike * request.workers)
                    holds += [Hold.for_nodes(trial.number, group.name)] * (not used)
                    break
        self._backend.ask_for_nodes(workers)
        return holds
