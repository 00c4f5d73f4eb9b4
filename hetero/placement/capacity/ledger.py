"""The account of the cluster: what trials hold, what is kept for their moves, and what fits."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.free import (
    WHOLE,
    Amount,
    Cordon,
    FreeResources,
    Location,
    sized_for,
    units,
)
from hetero.placement.capacity.nodes import Node

# A sweep over `gpu_memory` or `cpu` can bring a new size with every trial.
_MOST_REMEMBERED = 128


@dataclass(frozen=True)
class Slot:
    """Where one worker runs."""

    node: str
    cards: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """A trial's workers. `group` holds what each of them takes, the trial's own `cpu` included."""

    group: Group
    slots: tuple[Slot, ...]

    @property
    def nodes(self) -> set[str]:
        return {slot.node for slot in self.slots}

    @property
    def places(self) -> set[Location]:
        """Each of its nodes, and each of its cards."""
        return {Location(slot.node, card) for slot in self.slots for card in (None, *slot.cards)}


@dataclass(frozen=True)
class ReservedRoom:
    """Room kept for a trial. It may count on what the trial still holds, which is `leaving`."""

    target: Placement
    leaving: Placement | None = None


def _less_reserved(free: FreeResources, node: str, reserved: ReservedRoom) -> FreeResources:
    """What is free on the node both before the trial has left and once it has arrived."""
    after = free.copy()
    own = set[str]()
    if reserved.leaving:
        for slot in reserved.leaving.slots:
            if slot.node == node:
                after.book(reserved.leaving.group, slot.cards, +1)
                own.update(slot.cards)
    target = reserved.target
    for slot in target.slots:
        if slot.node == node:
            after.book(target.group, after.pick(target.group, first=own), -1)
    return free.least(after)


@dataclass
class _Rooms:
    """The nodes with room for one size of worker, and those that have changed since the count."""

    stale: set[str]
    counted: dict[str, int] = field(default_factory=dict)


class Ledger:
    """Keeps count of what is free on every node and card, and finds the slots for a trial."""

    def __init__(
        self, nodes: Iterable[Node], groups: Sequence[Group], *, derived: bool = False
    ) -> None:
        self.groups = tuple(groups)
        # The groups come from the nodes, not the config, so a share gets its part of the cores.
        self.derived = derived
        self.nodes: dict[str, Node] = {}
        self.placements: list[Placement] = []
        self.reserved_rooms: dict[int, ReservedRoom] = {}
        # By node. A node stays in here once anything of it has been cordoned off.
        self.cordons: dict[str, Cordon] = {}
        # The nodes on whose cards there are processes outside hetero.
        self.busy_nodes: set[str] = set()
        # By node: what other sweeps hold there, or have the next turn at.
        self.taken: dict[str, Amount] = {}
        # The groups that will get no more nodes.
        self.closed_groups: set[str] = set()
        # By group: the most trials of `gpu_memory: auto` that one card gets.
        self._most_sharing: dict[str, int] = {}
        self._free: dict[str, FreeResources] = {}
        self._order: dict[str, int] = {}
        self._workers: Counter[str] = Counter()
        self._reserved_on: dict[str, set[int]] = {}
        self._rooms: dict[tuple[Group, tuple[Group, ...]], _Rooms] = {}
        self._sized: dict[Request, list[Group]] = {}
        self._card_sizes: dict[str, list[int]] = {}
        self._when_empty: dict[Request, list[Placement]] = {}
        self._fits: dict[tuple[Request, frozenset[Location] | None], bool] = {}
        self._empty: Ledger | None = None
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        """Makes a node available. One that was dropped comes back with what was free on it."""
        self.nodes[node.id] = node
        if node.id not in self._free:
            self._free[node.id] = FreeResources.of(node)
            self._order[node.id] = len(self._order)
        self._forget()

    def drop(self, node: str) -> None:
        """Places nothing more on the node. What runs there is still released as usual."""
        self._drop_reserved_on(node)
        self.nodes.pop(node, None)
        self._forget()

    def set_cordon(self, node: str, cordon: Cordon) -> None:
        """Keeps new trials off a part of the node. What runs there is still released as usual."""
        before = self.cordons.get(node, Cordon())
        if cordon == before:
            return
        self.cordons[node] = self._free[node].cordon = cordon
        if cordon.outside:
            self.busy_nodes.add(node)
        else:
            self.busy_nodes.discard(node)
        if cordon.barred - before.barred:
            self._drop_reserved_on(node)
        self._forget()

    def set_taken(self, node: str, taken: Amount) -> bool:
        """Keeps new trials off what other sweeps have of the node. Gives whether that is news."""
        before = self.taken.pop(node, Amount())
        if taken != Amount():
            self.taken[node] = taken
        if taken == before:
            return False
        self._free[node].book_amount(before, +1)
        self._free[node].book_amount(taken, -1)
        for rooms in self._rooms.values():
            rooms.stale.add(node)
        return True

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For a while, as if there were no other sweeps."""
        taken = dict(self.taken)
        for node in taken:
            self.set_taken(node, Amount())
        try:
            yield
        finally:
            for node, amount in taken.items():
                self.set_taken(node, amount)

    def bars(self, placement: Placement) -> bool:
        """Whether any of its nodes or cards is cordoned off."""
        places = (place for place in placement.places if place.node in self.cordons)
        return any(card in self.cordons[node].barred for node, card in places)

    def busy_cards(self, placement: Placement, least: float = 0) -> set[Location]:
        """Those of its cards that have processes outside hetero, with at least that part."""
        places = (place for place in placement.places if place.node in self.busy_nodes)
        parts = {p: self.cordons[p.node].outside.get(p.card or "", -1) for p in places}
        return {place for place, part in parts.items() if part >= least * WHOLE}

    def fits_without(self, request: Request, places: Collection[Location]) -> bool:
        """Whether the trial would fit the idle cluster if these nodes and cards were left out."""
        key = (request, frozenset(places))
        if key not in self._fits:
            if len(self._fits) > _MOST_REMEMBERED:
                self._fits.clear()
            self._fits[key] = bool(self.emptied(places).plans_when_empty(request))
        return self._fits[key]

    def has_room_once_idle(self, request: Request) -> bool:
        """Whether the trial would fit with nothing running, and with the cordons as they are."""
        if (request, None) not in self._fits:
            idle = self.emptied()
            for node in self.cordons.keys() & self.nodes.keys():
                idle.set_cordon(node, self.cordons[node])
            groups = idle.groups_for(request)
            self._fits[request, None] = any(idle.plan(group, request) for group in groups)
        return self._fits[request, None]

    def held_cards(self, node: str) -> set[str]:
        taken = self.taken.get(node, Amount()).cards
        cards = self._free[node].cards
        return {card for card, left in cards.items() if left + taken.get(card, 0) < WHOLE}

    def share_by(self, most: Mapping[str, int]) -> None:
        """Sets, by group, the most trials of `gpu_memory: auto` that one card gets."""
        if most != self._most_sharing:
            self._most_sharing = dict(most)
            self._forget()

    def regroup(self, groups: Sequence[Group]) -> None:
        self.groups = tuple(groups)
        self._forget()

    def emptied(self, without: Iterable[Location] = ()) -> "Ledger":
        """The same cluster with nothing running. Only what is left out for good stays closed."""
        empty = Ledger(self.nodes.values(), self.groups, derived=self.derived)
        empty.share_by(self._most_sharing)
        out = {node: set(cordon.left_out) for node, cordon in self.cordons.items()}
        for node, card in without:
            out.setdefault(node, set()).add(card)
        for node in out.keys() & self.nodes.keys():
            empty.set_cordon(node, Cordon(frozenset(out[node])))
        return empty

    def group(self, name: str) -> Group:
        """The group as the config has it, not sized for any trial."""
        return next(group for group in self.groups if group.name == name)

    def card_sizes(self, group: Group) -> list[int]:
        """The known sizes of a configured group's cards, smallest first."""
        if group.name not in self._card_sizes:
            served = (node for node in self.nodes.values() if node.serves(group))
            sizes = {group.card_memory or node.card_memory for node in served}
            if group.gets_nodes:
                sizes.add(group.card_memory)
            self._card_sizes[group.name] = sorted(size for size in sizes if size)
        return self._card_sizes[group.name]

    def groups_for(self, request: Request) -> list[Group]:
        """The groups that a trial may use, in the config's order, sized for it.

        Under `gpu_memory` a group comes once for each size of card that is large enough.
        """
        if request not in self._sized:
            if len(self._sized) > 8 * _MOST_REMEMBERED:
                self._sized.clear()
            self._sized[request] = list(self._size_groups(request))
        return list(self._sized[request])

    def plans_when_empty(self, request: Request) -> list[Placement]:
        """Where the trial would go with nothing running, in each group that can hold it."""
        if request not in self._when_empty:
            if len(self._when_empty) > _MOST_REMEMBERED:
                self._when_empty.clear()
            if self._empty is None:
                self._empty = self.emptied()
            plans = [self._empty.plan(group, request) for group in self.groups_for(request)]
            self._when_empty[request] = [plan for plan in plans if plan]
        return self._when_empty[request]

    def take(self, placement: Placement) -> None:
        self.placements.append(placement)
        self._book(placement, -1)

    def release(self, placement: Placement) -> None:
        self.placements.remove(placement)
        self._book(placement, +1)

    def reserve_room(self, trial: int, reserved: ReservedRoom | None) -> None:
        """Keeps room that no plan will use, in place of any kept for the trial before.

        It counts against a node, not against a card, since Ray picks the card at the start.
        """
        if old := self.reserved_rooms.pop(trial, None):
            for node in old.target.nodes:
                self._reserved_on[node].discard(trial)
            self._changed(old.target)
        if reserved:
            self.reserved_rooms[trial] = reserved
            for node in reserved.target.nodes:
                self._reserved_on.setdefault(node, set()).add(trial)
            self._changed(reserved.target)

    @contextmanager
    def without(self, trial: int, placement: Placement | None = None) -> Iterator[None]:
        """For a while, as if the trial had neither its reserved room nor `placement`."""
        reserved = self.reserved_rooms.get(trial)
        self.reserve_room(trial, None)
        if placement:
            self._book(placement, +1)
        try:
            yield
        finally:
            if placement:
                self._book(placement, -1)
            self.reserve_room(trial, reserved)

    def has_cards_for(self, placement: Placement) -> bool:
        """Whether the very cards of the placement have its shares free."""
        share = units(min(placement.group.gpu, 1))
        wanted = Counter((slot.node, card) for slot in placement.slots for card in slot.cards)
        return all(self._free[n].cards.get(c, 0) >= share * k for (n, c), k in wanted.items())

    def prefers(self, planned: Placement, picked: Placement) -> bool:
        """Whether to insist on the planned cards in place of those that Ray has picked.

        Ray knows neither the cordons and the other sweeps, nor which cards have stood in for its
        earlier picks.
        """
        if not any(node in self.cordons or self.nodes[node].shared for node in planned.nodes):
            return False
        is_shunned = self.bars(picked) or self.busy_cards(picked) - self.busy_cards(planned)
        return bool(is_shunned) or not self.has_cards_for(picked)

    def free(self, node: str) -> FreeResources:
        """What is free on the node and not reserved. Not to be changed."""
        free = self._free[node]
        for trial in sorted(self._reserved_on.get(node, ())):
            free = _less_reserved(free, node, self.reserved_rooms[trial])
        return free

    def plan(
        self,
        group: Group,
        request: Request,
        *,
        avoid: Collection[str] = (),
        spare_gpu_cores: bool = True,
    ) -> Placement | None:
        """Slots for all of a trial's workers, on one machine if they fit one; or None."""
        if request.runner == "ray_train" and group.gpu:
            # Its trainer takes whichever card Ray gives it.
            avoid = {*avoid, *(node for node, held in self.cordons.items() if held.barred)}
            avoid.update(node for node, taken in self.taken.items() if taken.cards)
        if self.busy_nodes and group.gpu:
            share = units(min(group.gpu, 1))
            crowded = (
                n for n in self.busy_nodes if max(self.free(n).open_cards(), default=0) < share
            )
            if quiet := self._plan(group, request, {*avoid, *crowded}, spare_gpu_cores):
                return quiet
        return self._plan(group, request, avoid, spare_gpu_cores)

    def _plan(
        self, group: Group, request: Request, avoid: Collection[str], spare_gpu_cores: bool
    ) -> Placement | None:
        workers = request.workers
        if self._slots_left(group) < workers:
            return None
        counted = self.rooms(group, request, spare_gpu_cores)
        by_machine: dict[str, dict[str, int]] = {}
        for node in sorted(counted, key=self._order.__getitem__):
            if node not in avoid:
                by_machine.setdefault(self.nodes[node].machine, {})[node] = counted[node]
        # For each machine: the room on each of its nodes.
        machines = list(by_machine.values())
        totals = list(map(sum, map(dict.values, machines)))
        # The tightest machine that fits leaves the roomy ones for larger trials.
        tightest = min((total for total in totals if total >= workers), default=0)
        if tightest:
            machines = [machines[totals.index(tightest)]]
        elif request.runner == "process":
            return None
        else:
            machines.sort(key=lambda rooms: -sum(rooms.values()))
        each = _even_part([sum(rooms.values()) for rooms in machines], workers)
        slots: list[Slot] = []
        for rooms in machines[:workers]:
            filled = min(workers, len(slots) + each)
            # A node that holds all of the machine's part comes first.
            for node in sorted(rooms, key=lambda node: rooms[node] < each):
                slots += self._slots(node, group, min(rooms[node], filled - len(slots)))
        return Placement(group, tuple(slots)) if len(slots) == workers else None

    def rooms(self, group: Group, request: Request, spare_gpu_cores: bool = True) -> dict[str, int]:
        """How many more of the group's workers fit each node that has room. Not to be changed."""
        spared = self._gpu_groups(request) if spare_gpu_cores and not group.gpu else ()
        rooms = self._rooms.get((group, spared))
        if rooms is None:
            if len(self._rooms) > _MOST_REMEMBERED:
                self._rooms.clear()
            rooms = self._rooms[group, spared] = _Rooms(set(self.nodes))
        while rooms.stale:
            name = rooms.stale.pop()
            node = self.nodes.get(name)
            room = self._room(node, group, spared) if node else 0
            if room:
                rooms.counted[name] = room
            else:
                rooms.counted.pop(name, None)
        return rooms.counted

    def capacity(self, group: Group, request: Request) -> int:
        """How many more of the group's workers fit the cluster."""
        return int(max(0, min(sum(self.rooms(group, request).values()), self._slots_left(group))))

    def serves(self, node: Node, group: Group) -> bool:
        """As `Node.serves`, for a group that may be sized for one size of card."""
        if not node.serves(group):
            return False
        return group.card_memory in (None, node.card_memory, self.group(group.name).card_memory)

    def _size_groups(self, request: Request) -> Iterator[Group]:
        by_memory = request.gpu_memory or request.auto_memory
        for group in self.groups:
            if request.groups is not None and group.name not in request.groups:
                continue
            sizes = self.card_sizes(group) if by_memory else ()
            most_sharing = self._most_sharing.get(group.name, 1)
            is_exclusive = any(n.exclusive and n.serves(group) for n in self.nodes.values())
            asked = replace(request, least_share=1) if is_exclusive else request
            for sized in sized_for(asked, group, sizes, self.derived, most_sharing):
                yield replace(sized, cpu=request.cpu) if request.cpu else sized

    def _gpu_groups(self, request: Request) -> tuple[Group, ...]:
        """Each GPU group at the size that trials like this one take."""
        sized = [group for group in self.groups_for(request) if group.gpu]
        names = {group.name for group in sized}
        return (*sized, *(group for group in self.groups if group.gpu and group.name not in names))

    def _room(self, node: Node, group: Group, spared: Iterable[Group]) -> int:
        if not self.serves(node, group):
            return 0
        free = self.free(node.id)
        real = self._free[node.id]
        # Ray would put a share on the fullest card, even if a trial is about to need all of it.
        if free is not real:
            for card in real.pick(group):
                if real.cards[card] < WHOLE and free.cards[card] < units(group.gpu):
                    return 0
        # CPU trials must leave the cores that the node's free GPU slots will need.
        kept = (
            int(min(free.card_room(other), self._slots_left(other))) * units(other.cpu)
            for other in spared
            if self.serves(node, other)
        )
        return free.room(group, max(kept, default=0))

    def _slots_left(self, group: Group) -> float:
        """How many more workers the group's cap on `slots` allows."""
        if group.slots is None:
            return math.inf
        left = group.slots - self._workers[group.name]
        for reserved in self.reserved_rooms.values():
            if reserved.target.group.name == group.name:
                leaving = reserved.leaving
                held = len(leaving.slots) if leaving and leaving.group.name == group.name else 0
                left -= max(0, len(reserved.target.slots) - held)
        return max(0, left)

    def _slots(self, node: str, group: Group, count: int) -> list[Slot]:
        free = self._free[node].copy()
        slots = []
        for _ in range(count):
            slots.append(Slot(node, free.pick(group)))
            free.book(group, slots[-1].cards, -1)
        return slots

    def _book(self, placement: Placement, sign: int) -> None:
        self._workers[placement.group.name] -= sign * len(placement.slots)
        for slot in placement.slots:
            self._free[slot.node].book(placement.group, slot.cards, sign)
        self._changed(placement)

    def _drop_reserved_on(self, node: str) -> None:
        for trial in list(self._reserved_on.get(node, ())):
            self.reserve_room(trial, None)

    def _changed(self, placement: Placement) -> None:
        # The cap on a GPU group's slots bears on the cores kept for it on every node.
        capped = placement.group.gpu and placement.group.slots
        nodes = placement.nodes
        for (_, spared), rooms in self._rooms.items():
            rooms.stale.update(self.nodes if capped and spared else nodes)

    def _forget(self) -> None:
        self._empty = None
        self._fits.clear()
        for remembered in (self._rooms, self._sized, self._card_sizes, self._when_empty):
            remembered.clear()


def _even_part(rooms: list[int], workers: int) -> int:
    """Workers on each machine, equally many if that can be: Lightning insists on it.

    `rooms` is in falling order. If no equal split fits, each machine takes what it can.
    """
    for machines, room in enumerate(rooms[:workers], 1):
        if workers % machines == 0 and room >= workers // machines:
            return workers // machines
    return workers
