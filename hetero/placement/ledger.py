"""What is free on every node and every card."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from hetero.placement.nodes import Node
from hetero.settings.schema import Group, Request

WHOLE = 10_000  # Ray counts resources in ten-thousandths, and so does the ledger


def units(amount: float) -> int:
    """Rounded down, so that six sixths fit a card, but not thrown by 0.29 * 10000 = 2899.99..."""
    return int(amount * WHOLE + 1e-6)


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


class Ledger:
    def __init__(self, nodes: Iterable[Node], groups: Sequence[Group]) -> None:
        self.groups = tuple(groups)
        self.nodes: dict[str, Node] = {}
        self.placements: list[Placement] = []
        self._free: dict[str, dict[str, int]] = {}
        self._cards: dict[str, dict[str, int]] = {}
        self._workers: Counter[str] = Counter()
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self.nodes[node.id] = node
        if node.id in self._free:
            return  # back after `drop`, with its books as they were
        amounts = {**node.resources, "CPU": node.cpu, "memory": node.memory}
        self._free[node.id] = {name: units(amount) for name, amount in amounts.items()}
        self._cards[node.id] = dict.fromkeys(node.cards, WHOLE)

    def drop(self, node: str) -> None:
        """Place nothing more on the node. What runs there is still released as usual."""
        self.nodes.pop(node, None)

    def emptied(self) -> "Ledger":
        """The same cluster with nothing running."""
        return Ledger(self.nodes.values(), self.groups)

    def groups_for(self, request: Request) -> list[Group]:
        """The groups that a trial may use, most preferred first, sized for it."""
        return [
            replace(group, cpu=request.cpu) if request.cpu else group
            for group in self.groups
            if request.groups is None or group.name in request.groups
        ]

    def take(self, placement: Placement) -> None:
        self.placements.append(placement)
        self._book(placement, -1)

    def release(self, placement: Placement) -> None:
        self.placements.remove(placement)
        self._book(placement, +1)

    def has_cards_for(self, placement: Placement) -> bool:
        share = units(min(placement.group.gpu, 1))
        wanted = Counter((slot.node, card) for slot in placement.slots for card in slot.cards)
        return all(self._cards[n].get(card, 0) >= share * k for (n, card), k in wanted.items())

    def plan(
        self,
        group: Group,
        request: Request,
        *,
        avoid: Collection[str] = (),
        spare_gpu_cores: bool = True,
    ) -> Placement | None:
        """Slots for all of a trial's workers, on one machine if they fit one; or None."""
        if self._slots_left(group) < request.workers:
            return None
        machines: dict[str, dict[str, int]] = {}
        for node in self.nodes.values():
            if node.id not in avoid and (room := self.room(node, group, request, spare_gpu_cores)):
                machines.setdefault(node.machine, {})[node.id] = room
        rooms = sorted(machines.values(), key=lambda nodes: -sum(nodes.values()))
        # The tightest machine that fits leaves the roomy ones for larger trials.
        enough = [nodes for nodes in rooms if sum(nodes.values()) >= request.workers]
        if enough:
            rooms = [min(enough, key=lambda nodes: sum(nodes.values()))]
        each = _even_part([sum(nodes.values()) for nodes in rooms], request.workers)
        slots: list[Slot] = []
        for nodes in rooms:
            filled = min(request.workers, len(slots) + each)
            for node_id in sorted(nodes, key=lambda n: nodes[n] < each):
                count = min(nodes[node_id], filled - len(slots))
                slots += self._slots(node_id, group, count)
        return Placement(group, tuple(slots)) if len(slots) == request.workers else None

    def room(self, node: Node, group: Group, request: Request, spare_gpu_cores: bool = True) -> int:
        """How many more of the group's workers fit the node."""
        if not node.serves(group):
            return 0
        free = copy.copy(self._free[node.id])
        if not group.gpu and spare_gpu_cores:
            free["CPU"] -= self._cores_kept(node, request)
        fits = [free.get(name, 0) // amount for name, amount in _needs(group).items()]
        if group.gpu:
            fits.append(self._card_room(node.id, group))
        return max(0, min(fits))

    def capacity(self, group: Group, request: Request) -> int:
        """How many more of the group's workers fit the cluster."""
        rooms = sum(self.room(node, group, request) for node in self.nodes.values())
        return int(min(rooms, self._slots_left(group)))

    def _cores_kept(self, node: Node, request: Request) -> int:
        """The cores that the node's free GPU slots will need, which CPU trials must leave."""
        sized = {group.name: group for group in (*self.groups, *self.groups_for(request))}
        return max(
            (
                int(min(self._card_room(node.id, group), self._slots_left(group)))
                * units(group.cpu)
                for group in sized.values()
                if group.gpu and node.serves(group)
            ),
            default=0,
        )

    def _slots_left(self, group: Group) -> float:
        return float("inf") if group.slots is None else group.slots - self._workers[group.name]

    def _card_room(self, node: str, group: Group) -> int:
        free = self._cards[node].values()
        if group.gpu < 1:
            return sum(left // units(group.gpu) for left in free)
        return sum(left == WHOLE for left in free) // int(group.gpu)

    def _slots(self, node: str, group: Group, count: int) -> list[Slot]:
        """The cards that Ray is expected to pick: the fullest that a share fits, else the first."""
        free, share, slots = dict(self._cards[node]), units(min(group.gpu, 1)), []
        for _ in range(count):
            fitting = sorted((card for card in free if free[card] >= share), key=free.__getitem__)
            cards = tuple(fitting[: max(1, int(group.gpu))]) if group.gpu else ()
            for card in cards:
                free[card] -= share
            slots.append(Slot(node, cards))
        return slots

    def _book(self, placement: Placement, sign: int) -> None:
        group = placement.group
        self._workers[group.name] -= sign * len(placement.slots)
        for slot in placement.slots:
            for name, amount in _needs(group).items():
                self._free[slot.node][name] += sign * amount
            for card in slot.cards:
                self._cards[slot.node][card] += sign * units(min(group.gpu, 1))


def _even_part(rooms: list[int], workers: int) -> int:
    """Workers on each machine, equally many if that can be: Lightning insists on it.

    `rooms` is in falling order. If no equal split fits, each machine takes what it can.
    """
    for machines, room in enumerate(rooms, 1):
        if workers % machines == 0 and room >= workers // machines:
            return workers // machines
    return workers


def _needs(group: Group) -> dict[str, int]:
    amounts = {**dict(group.resources), "CPU": group.cpu, "memory": group.memory}
    return {name: units(amount) for name, amount in amounts.items() if amount}
