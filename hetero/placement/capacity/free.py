"""What a worker takes of a node, and what is left free there, in the units in which Ray counts."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.nodes import Node

WHOLE = 10_000  # Ray counts resources in ten-thousandths, and so does the ledger

_LEAST_SHARE = 0.001


class Location(NamedTuple):
    """One card of a node, or the whole node."""

    node: str
    # None for the whole node.
    card: str | None = None


@dataclass(frozen=True)
class Cordon:
    """The cards of one node that the sweep must keep off, or share with other processes.

    None among the cards stands for the whole node.
    """

    # For the rest of the launch.
    left_out: frozenset[str | None] = frozenset()
    # For now.
    closed: frozenset[str | None] = frozenset()
    # By card: the part of its memory that processes outside hetero hold, in the ledger's units.
    outside: Mapping[str, int] = field(default_factory=dict)

    @property
    def barred(self) -> frozenset[str | None]:
        return self.left_out | self.closed


def units(amount: float) -> int:
    """An amount in Ray's units.

    It is rounded down, so that six sixths fit a card, but isn't thrown by 0.29 * 10000 = 2899.99...
    """
    return int(amount * WHOLE + 1e-6)


@dataclass(frozen=True)
class Amount:
    """Parts of a node's cards by their names, and of its cores and memory, in Ray's units."""

    cards: Mapping[str, int] = field(default_factory=dict)
    cores: int = 0
    memory: int = 0

    def __post_init__(self) -> None:
        """Another user's file may be the source."""
        if not all(
            0 <= part < 1 << 100 for part in (*self.cards.values(), self.cores, self.memory)
        ):
            raise ValueError(f"{self} is out of range")

    @classmethod
    def sum(cls, amounts: Iterable["Amount"]) -> "Amount":
        cards: dict[str, int] = {}
        cores = memory = 0
        for amount in amounts:
            for card, part in amount.cards.items():
                cards[card] = cards.get(card, 0) + part
            cores += amount.cores
            memory += amount.memory
        return cls(cards, cores, memory)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount.sum((self, other))

    def __sub__(self, other: "Amount") -> "Amount":
        cards = {card: part - other.cards.get(card, 0) for card, part in self.cards.items()}
        return Amount(cards, self.cores - other.cores, self.memory - other.memory)


@dataclass
class FreeResources:
    """What is left on one node: of each resource by its name, and of each card."""

    # Either can be below zero, where another sweep has the next turn at what a trial still holds.
    free: dict[str, int]
    cards: dict[str, int]
    cordon: Cordon | None = None

    @classmethod
    def of(cls, node: Node) -> "FreeResources":
        amounts = {**node.resources, "CPU": node.cpu, "memory": node.memory}
        free = {name: units(amount) for name, amount in amounts.items()}
        return cls(free, dict.fromkeys(node.cards, WHOLE))

    def copy(self) -> "FreeResources":
        return FreeResources(dict(self.free), dict(self.cards), self.cordon)

    def least(self, other: "FreeResources") -> "FreeResources":
        """What is free in both."""
        return FreeResources(
            {name: min(left, other.free[name]) for name, left in self.free.items()},
            {card: min(left, other.cards[card]) for card, left in self.cards.items()},
            self.cordon,
        )

    def open_cards(self) -> list[int]:
        """What is left of each card that the sweep has to itself."""
        shunned = {*self.cordon.barred, *self.cordon.outside} if self.cordon else ()
        return [max(0, left) for card, left in self.cards.items() if card not in shunned]

    def book(self, group: Group, cards: Iterable[str], sign: int) -> None:
        """Takes what one worker needs if `sign` is -1, and gives it back if it is +1."""
        for name, amount in _needs(group):
            self.free[name] += sign * amount
        for card in cards:
            self.cards[card] += sign * units(min(group.gpu, 1))

    def book_amount(self, amount: Amount, sign: int) -> None:
        """As `book`, for what other sweeps have."""
        self.free["CPU"] += sign * amount.cores
        self.free["memory"] += sign * amount.memory
        for card, part in amount.cards.items():
            self.cards[card] += sign * part

    def room(self, group: Group, cores_kept: int = 0) -> int:
        """How many more of the group's workers fit."""
        if self.cordon and None in self.cordon.barred:
            return 0
        fits = []
        for name, amount in _needs(group):
            left = self.free.get(name, 0)
            if name == "CPU":
                left -= cores_kept
            fits.append(left // amount)
        if group.gpu:
            fits.append(self.card_room(group))
        return max(0, min(fits))

    def card_room(self, group: Group) -> int:
        """How many more of the group's workers the cards can serve, whatever the cores."""
        if self.cordon:
            return sum(self.shares(card, group) for card in self.cards) // max(1, int(group.gpu))
        if group.gpu < 1:
            share = units(group.gpu)
            return sum(left // share for left in self.cards.values() if left > 0)
        return sum(left == WHOLE for left in self.cards.values()) // int(group.gpu)

    def shares(self, card: str, group: Group) -> int:
        """How many more of the group's workers the card can serve."""
        left = self.cards[card]
        share = units(min(group.gpu, 1))
        cordon = self.cordon
        if cordon and not cordon.barred.isdisjoint((card, None)):
            return 0
        outside = cordon.outside.get(card, 0) if cordon else 0
        if outside and group.memory_share:
            fit = (left - outside) // units(group.memory_share)
        else:
            # A bare share says little of memory, so it is rounded, and one worker may always try.
            fit = max(left == WHOLE, (left - outside + share // 2) // share)
        return max(0, min(left // share, fit))

    def pick(self, group: Group, first: Collection[str] = ()) -> tuple[str, ...]:
        """The cards that Ray is expected to pick: the fullest that a share fits, else the first."""
        if not group.gpu:
            return ()
        share = units(min(group.gpu, 1))
        fitting = [card for card, left in self.cards.items() if left >= share]
        fitting.sort(key=lambda card: (card not in first, self.cards[card]))
        if self.cordon:
            outside = self.cordon.outside
            fitting = [card for card in fitting if self.shares(card, group)]
            fitting.sort(key=lambda card: (card not in first, outside.get(card, -1)))
        return tuple(fitting[: max(1, int(group.gpu))])


@lru_cache(maxsize=1024)
def _needs(group: Group) -> tuple[tuple[str, int], ...]:
    amounts = {**dict(group.resources), "CPU": group.cpu, "memory": group.memory}
    return tuple((name, units(amount)) for name, amount in amounts.items() if amount)


def resources_per_worker(group: Group) -> dict[str, float]:
    """One worker's share, under Ray's names."""
    amounts = {"CPU": group.cpu, "GPU": group.gpu, "memory": group.memory, **dict(group.resources)}
    # Rounded as the ledger rounds, so that Ray and the ledger agree on what fits.
    return {
        name: int(amount) if amount == int(amount) else units(amount) / WHOLE
        for name, amount in amounts.items()
        if amount
    }


def sized_for(
    request: Request, group: Group, sizes: Sequence[int], splits_cores: bool, most_sharing: int
) -> list[Group]:
    """The group with the share of a card that the trial's memory takes.

    It comes once for each of its card `sizes` that is large enough.
    """
    if not group.gpu:
        return [group]
    if not sizes and request.auto_memory:
        return [replace(group, gpu=max(group.gpu, 1))]
    if not (request.gpu_memory or request.auto_memory):
        return [replace(group, gpu=max(group.gpu, request.least_share))]
    return [
        _on_card(request, group, size, splits_cores, most_sharing)
        for size in sizes
        if size >= (request.gpu_memory or 0)
    ]


def _on_card(
    request: Request, group: Group, size: int, splits_cores: bool, most_sharing: int
) -> Group:
    need = min(1, max(request.gpu_memory or 0, request.likely_memory or 0) / size)
    if need:
        need = max(need, _LEAST_SHARE)
    share = max(need, request.least_share)
    if request.auto_memory:
        share = 1 / min(most_sharing, shares_per_card(share)) if need else 1
    cpu = group.cpu
    if splits_cores:
        part = cpu / shares_per_card(share)
        cpu = math.floor(part) if part >= 1 else part
    gpu = group.gpu if group.gpu > 1 else share
    # A guess must not keep a trial from a card for ever.
    known = need if request.gpu_memory or need <= 1 / 2 else 0
    return replace(group, gpu=gpu, cpu=cpu, card_memory=size, memory_share=known)


def shares_per_card(share: float) -> int:
    return math.floor(1 / share + 1e-9)
