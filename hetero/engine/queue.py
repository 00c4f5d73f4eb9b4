"""The one queue. A trial waits unbound, and gets its group at the moment that there is room."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.engine.backend import Backend
from hetero.engine.neighbours import Neighbours
from hetero.engine.options import LoopOptions
from hetero.engine.trial import Phase, Trial
from hetero.placement.capacity.groups import may_grow
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Hold, Move, Policy, Start, Waiting
from hetero.placement.rules.starts import MOST_TO_CHOOSE_FROM
from hetero.record.events import Held
from hetero.record.recorder import Recorder

# With no events, the policy is asked ever more rarely, but once in so many of its shortest pauses.
_MOST_PAUSES = 25
# Other sweeps are told of so many places in which a waiting trial could start.
_MOST_PLACES = 32


class _SubQueue:
    """The waiting trials that have the same request. Only the first of them needs a decision."""

    def __init__(self) -> None:
        self._trials: deque[Trial] = deque()
        # Each place's time of arrival, which stays with the place when trials change theirs.
        self._arrivals: deque[int] = deque()

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def head(self) -> Trial:
        return self._trials[0]

    @property
    def waits_since(self) -> int:
        return self._arrivals[0]

    def append(self, trial: Trial, arrival: int) -> None:
        self._trials.append(trial)
        self._arrivals.append(arrival)

    def remove(self, trial: Trial) -> None:
        place = self._trials.index(trial)
        del self._trials[place], self._arrivals[place]

    def candidates(self) -> list[int]:
        """The head, and the trials that may start in its turn. Empty if it has to go first."""
        return [self._trials[place].number for place in self._open_places()]

    def put_first(self, number: int) -> None:
        """Moves a candidate to the head. The others keep their order, and searches their turns."""
        places = self._open_places()
        trials = sorted((self._trials[place] for place in places), key=lambda t: t.number != number)
        for place, trial in zip(places, trials, strict=True):
            self._trials[place] = trial

    def _open_places(self) -> list[int]:
        """The places of the head's search, up to its first trial that has to keep its place."""
        places = []
        for place, trial in enumerate(itertools.islice(self._trials, MOST_TO_CHOOSE_FROM)):
            if trial.search is self.head.search:
                if not trial.search.schedule(trial.state).in_any_order:
                    break
                places.append(place)
        return places


@dataclass
class _Booking:
    """A place that the ledger has given to a trial, and the backend has yet to grant."""

    trial: Trial
    start: Start
    # Whether the backend has been asked for it.
    asked: bool = False


class Queue:
    """Holds the waiting trials, asks the policy for their places, and reserves those."""

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        policy: Policy,
        neighbours: Neighbours,
        recorder: Recorder,
        undrawn: Callable[[], int],
        options: LoopOptions,
    ) -> None:
        """`undrawn` counts the trials yet to be added."""
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._neighbours = neighbours
        self._recorder = recorder
        self._undrawn = undrawn
        self._options = options
        self._rethink = options.rethink_seconds
        self._subqueues: dict[Request, _SubQueue] = {}
        # These go before the others, and each gets a decision of its own.
        self._returning: dict[int, Trial] = {}
        self._waiting: dict[int, Trial] = {}
        self._arrivals = itertools.count()
        # Why a trial was put before older ones, until it leaves its sub-queue.
        self._preferred: dict[int, str] = {}
        self._bookings: dict[int, _Booking] = {}
        self._occupied: frozenset[tuple[str, str]] = frozenset()
        self._holds: list[Hold] = []
        # Where a waiting trial would have started at the last `bind`, but for other sweeps.
        self._kept_out: list[Start] = []
        self._has_asked = False
        # The moves that were decided in place of a start, until the loop orders them.
        self._swaps: list[Move] = []
        self._changed = True
        self._moves_due = True
        self._may_have_room = True
        self._heard_at = self._asked_at = self.next_look = backend.now()
        self._pause = self._rethink

    @property
    def waiting(self) -> int:
        """How many trials have no place. One that waits for its partner in a swap has one."""
        return len(self._waiting) - sum(trial in self._waiting for trial in self._policy.swapping)

    @property
    def placed(self) -> int:
        return len(self._ledger.placements)

    @property
    def wants_choice(self) -> bool:
        """Whether more trials should wait, so that the longest of them can start first."""
        return len(self._waiting) < MOST_TO_CHOOSE_FROM and self._order_matters(self.placed)

    def add(self, trial: Trial, first: bool = False) -> None:
        trial.enter(Phase.WAITING)
        self._waiting[trial.number] = trial
        if first:
            self._returning[trial.number] = trial
        else:
            self._subqueues.setdefault(trial.request, _SubQueue()).append(
                trial, next(self._arrivals)
            )
        self._changed = True

    def remove(self, trial: Trial) -> None:
        """Takes the trial out of its sub-queue, or gives back what it holds."""
        if self._waiting.pop(trial.number, None):
            self._preferred.pop(trial.number, None)
            if not self._returning.pop(trial.number, None):
                self._subqueues[trial.request].remove(trial)
                if not self._subqueues[trial.request]:
                    del self._subqueues[trial.request]
        elif trial.phase not in (Phase.WAITING, Phase.PAUSED, Phase.IN_DOUBT):
            booking = self._bookings.pop(trial.number, None)
            self._policy.release(trial.number)
            self._neighbours.release(trial.number)
            if booking is None or booking.asked:
                self._backend.release(trial.number)
        self._changed = True

    def put_back(self, trial: Trial) -> None:
        """Returns a trial whose reservation has come to nothing to the front."""
        self.remove(trial)
        self.add(trial, first=True)

    def clear(self) -> None:
        """Starts nothing more: withdraws every trial that has no attempt."""
        for booking in list(self._bookings.values()):
            self.put_back(booking.trial)
        for trial in list(self._waiting.values()):
            self.remove(trial)
        self._backend.ask_for_nodes({})

    def on_report(self) -> None:
        self._heard_at = self._backend.now()
        self.next_look = min(self.next_look, self._asked_at + self._pause)

    def cluster_changed(self, occupied: frozenset[tuple[str, str]] | None = None) -> None:
        if occupied is not None:
            self._occupied = occupied
        self._changed = True
        for booking in list(self._bookings.values()):
            if not booking.start.placement.nodes <= self._ledger.nodes.keys():
                self.put_back(booking.trial)

    def cards_changed(self, nodes: set[str]) -> None:
        for booking in list(self._bookings.values()):
            if booking.start.placement.nodes & nodes:
                self.put_back(booking.trial)
        self._changed = True

    def would_start(self, requests: Iterable[Request]) -> bool:
        """After `bind`: whether a new trial with one of these requests would find room.

        If only other sweeps are in its way, one is drawn all the same. They heed only real trials.
        """
        if self._may_have_room:
            new = [Waiting(-1, request) for request in requests if request not in self._subqueues]
            with nullcontext() if self._kept_out else self._ledger.alone():
                decision = self._policy.decide(**self._asking(new)) if new else None
            self._may_have_room = isinstance(decision, Start)
        return self._may_have_room

    def post_claims(self) -> None:
        """Tells other sweeps what this one holds, and what it waits for."""
        wanted = []
        if self._neighbours.are_there:
            wanted = [
                (booking.trial, booking.start.placement) for booking in self._bookings.values()
            ]
            waiting = (start for start in self._kept_out if start.trial in self._waiting)
            wanted += [(self._waiting[start.trial], start.placement) for start in waiting]
        more = len(self._waiting) + self._undrawn() if self._kept_out else 0
        if n_jobs := self._policy.n_jobs:
            more = min(more, n_jobs - self.placed)
        self._neighbours.post(wanted, len(self._bookings) + more)

    def can_ever_start(self) -> bool:
        """Whether the nodes that are left, or may come, can hold any of the waiting trials."""
        requests = (trial.request for trial in self._heads())
        return self._backend.expects_nodes or any(
            self._may_grow(request) or self._ledger.plans_when_empty(request)
            for request in requests
        )

    def gathers_on(self, node: Node) -> bool:
        """Whether a trial waits for more jobs of the node's group, since it needs several."""
        for request in (trial.request for trial in self._heads() if trial.request.workers > 1):
            held = {plan.group.name for plan in self._ledger.plans_when_empty(request)}
            if any(node.serves(g) and g.name not in held for g in self._may_grow(request)):
                return True
        return False

    def bind(self) -> None:
        """Books a place for every waiting trial that fits, and asks the backend for those."""
        began = self._backend.now()
        if not self._changed and began < self.next_look:
            return
        if self._changed:
            self._heard_at = began
        holds = self._book_what_fits()
        self._reserve()
        self._kept_out = self._starts_if_alone() if self._ledger.taken else []
        self._record_holds(holds + self._ask_for_nodes())
        self._changed = False
        self._moves_due = self._may_have_room = True
        self._asked_at = now = self._backend.now()
        self._pause = max(self._rethink, 20 * min(now - began, 0.1))
        quiet = min(now - self._heard_at, _MOST_PAUSES * self._rethink)
        self.next_look = now + max(self._pause, quiet)

    def confirm(self, trial: Trial, granted: Placement) -> Placement:
        """Books the cards that the backend has picked, unless those are to be kept off."""
        own = self._bookings[trial.number]
        start = own.start
        if granted != start.placement:
            # The later plans on these nodes were made around other cards.
            for booking in list(self._bookings.values()):
                if booking.start.placement.nodes & granted.nodes and not booking.asked:
                    self.put_back(booking.trial)
            self._policy.release(trial.number)
            if self._ledger.prefers(start.placement, granted):
                granted = start.placement
                self._backend.reassign(trial.number, granted)
            # The ledger may have guessed that card for a trainer, which will get another instead.
            free = self._ledger.has_cards_for(granted)
            self._policy.take(trial.number, trial.request, granted if free else start.placement)
        own.start = replace(start, placement=granted)
        return granted

    def take(self, trial: Trial) -> Start:
        """Hands over a confirmed place, in which the trial now starts."""
        start = self._bookings.pop(trial.number).start
        if any(not booking.asked for booking in self._bookings.values()):
            self._changed = True
        return start

    def take_moves(self) -> list[Move]:
        """After `bind`, once: the running trials that would end sooner in another place or size."""
        moves = self._swaps
        self._swaps = []
        if self._moves_due:
            self._moves_due = False
            moves += self._policy.plan_moves(**self._asking([]))
        return moves

    def _book_what_fits(self) -> list[Hold]:
        """Gives the policy's reasons for holding the other trials back."""
        while True:
            decision = self._policy.decide(**self._asking([]))
            if not isinstance(decision, Start):
                return decision
            if self._prefer_longer(decision):
                continue
            swap = self._policy.plan_swap(decision, **self._asking([]))
            if swap:
                self._swaps.append(swap)
            else:
                self._book(decision)

    def _starts_if_alone(self) -> list[Start]:
        """The policy's choice if there were no other sweeps, then its next best, and so on."""
        starts: list[Start] = []
        asking = self._asking([])
        with self._ledger.alone():
            while len(starts) < _MOST_PLACES:
                decision = self._policy.decide(**asking)
                if not isinstance(decision, Start):
                    break
                starts.append(decision)
                group = decision.placement.group.name
                asking["blocked"] |= {(group, node) for node in decision.placement.nodes}
        return starts

    def _book(self, start: Start) -> None:
        trial = self._waiting[start.trial]
        why_first = self._preferred.get(trial.number)
        if why_first:
            start = replace(start, reason=f"{start.reason}; {why_first}")
        self.remove(trial)
        self._policy.take(trial.number, trial.request, start.placement)
        trial.enter(Phase.RESERVING)
        self._bookings[trial.number] = _Booking(trial, start)

    def _record_holds(self, holds: list[Hold]) -> None:
        """Journals why trials wait, each reason once for as long as it lasts."""
        if self._kept_out and not self.placed:
            holds = [Hold.for_other_sweeps(self._kept_out[0].trial)]
        is_stuck = self._ledger.cordons and not (holds or self.placed or self._has_asked)
        if is_stuck and self.can_ever_start():
            first = next(self._heads(), None)
            holds = [Hold.for_cards(first.number)] if first else []
        for hold in holds:
            if hold not in self._holds:
                self._recorder.append(Held(**vars(hold), outside=hold.outside))
        self._holds = holds

    def _order_matters(self, places: int) -> bool:
        return self._policy.order_matters(len(self._waiting) + self._undrawn(), places)

    def _prefer_longer(self, start: Start) -> bool:
        """Gives the turn of the trial that is about to start to a longer one like it."""
        if start.trial in self._returning or start.trial in self._preferred:
            return False
        subqueue = self._subqueues[self._waiting[start.trial].request]
        if len(subqueue) < 2 or not self._order_matters(self.placed + 1):
            return False
        longer = self._policy.longer(start, subqueue.candidates())
        if longer:
            subqueue.put_first(longer.trial)
            self._preferred[longer.trial] = longer.reason
        return longer is not None

    def _reserve(self) -> None:
        """Asks the backend for the booked places.

        It picks the cards, so a node's cards are asked for by one trial at a time.
        """
        busy: set[str] = set()
        for booking in self._bookings.values():
            trial = booking.trial
            placement = booking.start.placement
            if not booking.asked and not (placement.group.gpu and busy & placement.nodes):
                assert trial.job
                booking.asked = True
                self._backend.reserve(trial.number, trial.job, placement)
            if placement.group.gpu:
                busy |= placement.nodes

    def _heads(self) -> Iterator[Trial]:
        """The trials that the policy decides on, in their order."""
        yield from self._returning.values()
        for subqueue in sorted(self._subqueues.values(), key=lambda subqueue: subqueue.waits_since):
            yield subqueue.head

    def _asking(self, newcomers: list[Waiting]) -> dict[str, Any]:
        """The arguments that describe the queue to the policy."""
        waiting = [Waiting(trial.number, trial.request) for trial in self._heads()] + newcomers
        more = max(0, len(self._waiting) + self._undrawn() - len(waiting))
        now = self._recorder.clock()
        return {"waiting": waiting, "now": now, "more": more, "blocked": self._occupied}

    def _may_grow(self, request: Request) -> list[Group]:
        ledger = self._ledger
        return [group for group in ledger.groups_for(request) if may_grow(ledger, group, request)]

    def _ask_for_nodes(self) -> list[Hold]:
        """Asks for nodes for the trials that have found no room, or are yet to be drawn."""
        if not any(group.gets_nodes for group in self._ledger.groups):
            return []
        wanted = []
        for trial in self._heads():
            if trial.number not in self._ledger.reserved_rooms:
                alike = (
                    1 if trial.number in self._returning else len(self._subqueues[trial.request])
                )
                wanted.append((Waiting(trial.number, trial.request), alike))
        if self._options.requests:
            wanted.append((Waiting(-1, self._options.requests[0]), self._undrawn()))
        reports = bool(self._options.settings.objective.metrics)
        workers, holds = self._policy.demand(wanted, now=self._recorder.clock(), may_report=reports)
        self._backend.ask_for_nodes(workers)
        self._has_asked = bool(workers)
        return holds
