"""The one queue. A trial waits unbound, and gets its group at the moment that there is room."""

import itertools
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ray.train.v2.api.config import ScalingConfig

from hetero.cluster.connection import unclaimed
from hetero.cluster.nodes import Fleet
from hetero.cluster.providers.autoscaler import Demand
from hetero.cluster.reservations import Reservation, for_trainer, narrow, reserve
from hetero.placement.capacity.groups import may_grow
from hetero.placement.capacity.ledger import Placement
from hetero.placement.policy import Hold, Move, Policy, Start, Waiting
from hetero.settings.schema import Group, Request
from hetero.space.param_space import resources_per_worker

_RECHECK_SECONDS = 1.0
# Reports change the policy's mind too, so it is also asked when no slot has changed.
_RETHINK_SECONDS = 0.2


@dataclass(frozen=True)
class Binding:
    trial: int
    reservation: Reservation
    reason: str


@dataclass(frozen=True)
class _Entry:
    order: int
    waiting: Waiting
    scaling: ScalingConfig


class Queue:
    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        note: Callable[..., None],
        undrawn: Callable[[], int] = int,
    ) -> None:
        """`note` takes an event's name and fields. `undrawn` counts the trials yet to be added."""
        self._fleet, self._ledger, self._policy = fleet, fleet.ledger, policy
        self._note, self._undrawn = note, undrawn
        # Trials that ask for the same wait in one line, so only each line's head needs a decision.
        self._lines: dict[Request, deque[_Entry]] = {}
        # These have run before, and each has a way of its own left.
        self._returning: dict[int, _Entry] = {}
        self._arrivals = itertools.count()
        self._held: dict[int, Reservation] = {}
        self._spare: list[Reservation] = []
        self._blocked: dict[tuple[str, str], tuple[float, dict[str, float]]] = {}
        self._holds: list[Hold] = []
        self._demand = Demand()
        self._changed = self._moves_due = False
        self._rethink = 0.0

    def __len__(self) -> int:
        return len(self._returning) + sum(map(len, self._lines.values()))

    def add(self, trial: int, request: Request, scaling: ScalingConfig, back: bool = False) -> None:
        """`back`: it has just stopped, and goes before the others."""
        request = self._policy.request_of(trial, request)
        entry = _Entry(next(self._arrivals), Waiting(trial, request), scaling)
        if back:
            self._returning[trial] = entry
        else:
            self._lines.setdefault(request, deque()).append(entry)
        self._changed = True

    def would_start(self, requests: Iterable[Request]) -> bool:
        """Whether a new trial with one of these requests would find room."""
        newcomers = [Waiting(-1, request) for request in requests if not self._lines.get(request)]
        return bool(newcomers) and isinstance(self._policy.decide(**self._asking(newcomers)), Start)

    def can_ever_start(self) -> bool:
        """Whether the nodes that are left, or may come, can hold any of the waiting trials."""
        return any(
            self._fleet.unsettled
            or self._autoscaled(request)
            or self._ledger.plans_when_empty(request)
            for request in (entry.waiting.request for entry in self._heads())
        )

    def bind(self) -> list[Binding]:
        """Give every waiting trial that fits its group, its nodes and its placement group."""
        self._unblock()
        for event, fields in self._fleet.settle():
            self._changed = True
            self._note(event, **fields)
        if not self._changed and time.monotonic() < self._rethink:
            return []
        bound, began = [], time.process_time()
        while isinstance(decision := self._policy.decide(**self._asking([])), Start):
            entry = next(e for e in self._heads() if e.waiting.trial == decision.trial)
            trial, request = decision.trial, entry.waiting.request
            if reservation := self._reserve(request, entry.scaling, decision.placement):
                self._policy.take(trial, request, reservation.booked)
                self._held[trial] = reservation
                if not self._returning.pop(trial, None):
                    self._lines[request].popleft()
                bound.append(Binding(trial, reservation, decision.reason))
        holds = decision + self._ask_for_nodes()
        for hold in holds:
            if hold not in self._holds:
                self._note("held", trial=hold.trial, reason=hold.reason, outside=hold.outside)
        self._holds, self._changed, self._moves_due = holds, False, True
        cost = min(time.process_time() - began, 0.1)
        self._rethink = time.monotonic() + max(_RETHINK_SECONDS, 20 * cost)
        return bound

    def moves(self) -> list[Move]:
        """After `bind`: the running trials that would end sooner in another place or size."""
        due, self._moves_due = self._moves_due, False
        return self._policy.moves(**self._asking([])) if due else []

    def release(self, trial: int) -> None:
        """The placement group stays until `give_back`, since the next trial may want the same."""
        self._spare.append(self._held.pop(trial))
        self._policy.release(trial)
        self._changed = True

    def give_back(self) -> None:
        while self._spare:
            self._spare.pop().cancel()

    def close(self) -> None:
        """Leave nothing reserved or asked for, on a cluster that may outlive the sweep."""
        for trial in list(self._held):
            self.release(trial)
        self.give_back()
        self._demand.withdraw()

    def _heads(self) -> Iterator[_Entry]:
        yield from self._returning.values()
        yield from sorted((line[0] for line in self._lines.values() if line), key=lambda e: e.order)

    def _asking(self, newcomers: list[Waiting]) -> dict[str, Any]:
        waiting = [entry.waiting for entry in self._heads()] + newcomers
        more = max(0, len(self) + self._undrawn() - len(waiting))
        return {"waiting": waiting, "now": time.time(), "more": more, "blocked": self._blocked}

    def _autoscaled(self, request: Request) -> list[Group]:
        return [group for group in self._ledger.groups_for(request) if may_grow(group, request)]

    def _ask_for_nodes(self) -> list[Hold]:
        """For the trials that have found no room, each in its first autoscaled group."""
        workers, holds = Counter[Group](), []
        for entry in self._heads() if not self._policy.at_its_cap else ():
            trial, request = entry.waiting.trial, entry.waiting.request
            alike = 1 if trial in self._returning else len(self._lines[request]) + self._undrawn()
            for group in self._autoscaled(request):
                used = [p for p in self._ledger.placements if p.group.name == group.name]
                left = (group.slots or 10**9) - sum(len(placement.slots) for placement in used)
                if left >= request.workers and not self._ledger.plan(group, request):
                    workers[group] = min(left, workers[group] + alike * request.workers)
                    holds += [Hold.for_nodes(trial, group.name)] * (not used)
                    break
        self._demand.ask(workers, self._fleet.known)
        return holds

    def _reserve(
        self, request: Request, scaling: ScalingConfig, planned: Placement
    ) -> Reservation | None:
        narrowed = narrow(scaling, planned)
        if request.runner == "ray_train":
            self.give_back()
            return for_trainer(narrowed, planned)
        for index, spare in enumerate(self._spare):
            if spare.placement_group and spare.booked == planned:
                return replace(self._spare.pop(index), scaling=narrowed)
        self.give_back()
        reservation = reserve(narrowed, planned)
        if reservation and not self._ledger.has_cards_for(reservation.placement):
            # The books had guessed that card for a trainer, which will get another instead.
            return replace(reservation, guessed=planned)
        if reservation is None:
            self._block(planned)
        return reservation

    def _block(self, refused: Placement) -> None:
        """A refusal takes seconds, so the other nodes that Ray knows to be full aren't tried."""
        group, share = refused.group, resources_per_worker(refused.group)
        workers = Counter(slot.node for slot in refused.slots)
        for node, free in unclaimed().items():
            if node in self._ledger.rooms(group, Request()) and not _covers(free, share):
                workers[node] = workers[node] or 1
        for node, number in workers.items():
            needed = {name: amount * number for name, amount in share.items()}
            self._blocked[group.name, node] = (time.monotonic() + _RECHECK_SECONDS, needed)

    def _unblock(self) -> None:
        """Asking again blocks the driver, so wait until Ray says that the capacity is back."""
        now = time.monotonic()
        due = [key for key, (recheck, _) in self._blocked.items() if recheck <= now]
        free = unclaimed() if due else {}
        for key in due:
            _, needed = self._blocked.pop(key)
            if key[1] not in free or _covers(free[key[1]], needed):
                self._changed = True
            else:
                self._blocked[key] = (now + _RECHECK_SECONDS, needed)


def _covers(free: dict[str, float], needed: dict[str, float]) -> bool:
    return all(free.get(name, 0) >= amount for name, amount in needed.items())
