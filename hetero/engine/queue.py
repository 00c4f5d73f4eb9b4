"""The one queue. A trial waits unbound, and gets its group at the moment that there is room."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ray.train.v2.api.config import ScalingConfig

from hetero.engine.connection import unclaimed
from hetero.engine.fleet import Fleet
from hetero.engine.reservations import Reservation, for_trainer, narrow, reserve
from hetero.placement.ledger import Placement
from hetero.placement.nodes import Node
from hetero.placement.policy import Hold, Start, Waiting, decide
from hetero.settings.schema import Request
from hetero.space.param_space import resources_per_worker

_RECHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Binding:
    trial: int
    reservation: Reservation
    reason: str


@dataclass(frozen=True)
class _Entry:
    order: int
    trial: int
    scaling: ScalingConfig


class Queue:
    def __init__(
        self,
        fleet: Fleet,
        n_jobs: int | None,
        on_hold: Callable[[Hold], None],
        on_lost: Callable[[Node], None],
    ) -> None:
        self._fleet, self._ledger, self._n_jobs = fleet, fleet.ledger, n_jobs
        self._on_hold, self._on_lost = on_hold, on_lost
        # Trials that ask for the same wait in one line, so only each line's head needs a decision.
        self._lines: dict[Request, deque[_Entry]] = {}
        self._arrivals = 0
        self._held: list[Reservation] = []
        self._spare: list[Reservation] = []
        self._blocked: dict[tuple[str, str], tuple[float, dict[str, float]]] = {}
        self._holds: list[Hold] = []
        self._changed = False

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def add(
        self, trial: int, request: Request, scaling: ScalingConfig, first: bool = False
    ) -> None:
        self._arrivals += 1
        self._changed = True
        line = self._lines.setdefault(request, deque())
        if first:
            line.appendleft(_Entry(-self._arrivals, trial, scaling))
        else:
            line.append(_Entry(self._arrivals, trial, scaling))

    def would_start(self, requests: Iterable[Request]) -> bool:
        """Whether a new trial with one of these requests would find room."""
        newcomers = [Waiting(-1, request) for request in requests if not self._lines.get(request)]
        return bool(newcomers) and isinstance(self._decide(newcomers), Start)

    def can_ever_start(self) -> bool:
        """Whether the nodes that are left can hold any of the waiting trials."""
        empty = self._ledger.emptied()
        return (self._fleet.unsettled and len(self) > 0) or any(
            empty.plan(group, request)
            for request, line in self._lines.items()
            if line
            for group in empty.groups_for(request)
        )

    def bind(self) -> list[Binding]:
        """Give every waiting trial that fits its group, its nodes and its placement group."""
        self._unblock()
        for node, back in self._fleet.settle():
            self._changed = True
            if not back:
                self._on_lost(node)
        bound = []
        while self._changed:
            decision = self._decide([])
            if not isinstance(decision, Start):
                for hold in decision:
                    if hold not in self._holds:
                        self._on_hold(hold)
                self._holds, self._changed = decision, False
                break
            request, line = next(
                (r, x) for r, x in self._lines.items() if x and x[0].trial == decision.trial
            )
            if reservation := self._reserve(request, line[0].scaling, decision.placement):
                self._ledger.take(reservation.booked)
                self._held.append(reservation)
                bound.append(Binding(line.popleft().trial, reservation, decision.reason))
        return bound

    def release(self, binding: Binding) -> None:
        """The placement group stays until `give_back`, since the next trial may want the same."""
        self._release(binding.reservation)

    def give_back(self) -> None:
        while self._spare:
            self._spare.pop().cancel()

    def close(self) -> None:
        """Leave nothing reserved, on a cluster that may outlive the sweep."""
        for reservation in list(self._held):
            self._release(reservation)
        self.give_back()

    def _release(self, reservation: Reservation) -> None:
        self._held = [held for held in self._held if held is not reservation]
        self._ledger.release(reservation.booked)
        self._spare.append(reservation)
        self._changed = True

    def _decide(self, newcomers: list[Waiting]) -> Start | list[Hold]:
        heads = sorted((line[0].order, line[0].trial, r) for r, line in self._lines.items() if line)
        waiting = [Waiting(trial, request) for _, trial, request in heads] + newcomers
        return decide(self._ledger, waiting, n_jobs=self._n_jobs, blocked=self._blocked)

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
            share = resources_per_worker(planned.group)
            for node in {slot.node for slot in planned.slots}:
                workers = sum(slot.node == node for slot in planned.slots)
                needed = {name: amount * workers for name, amount in share.items()}
                recheck = time.monotonic() + _RECHECK_SECONDS
                self._blocked[planned.group.name, node] = (recheck, needed)
                self._fleet.suspect(node)
        return reservation

    def _unblock(self) -> None:
        """Asking again blocks the driver, so wait until Ray says that the capacity is back."""
        now = time.monotonic()
        due = [key for key, (recheck, _) in self._blocked.items() if recheck <= now]
        free = unclaimed() if due else {}
        for key in due:
            _, needed = self._blocked.pop(key)
            on_node = free.get(key[1])
            if on_node is None or all(on_node.get(n, 0) >= x for n, x in needed.items()):
                self._changed = True
            else:
                self._blocked[key] = (now + _RECHECK_SECONDS, needed)
