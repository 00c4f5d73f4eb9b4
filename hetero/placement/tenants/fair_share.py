"""Whose turn it is, what is left for a sweep, and which trials make room. Nothing here has a clock.

Sweeps rank by dominant resource fairness: first by their user's share, then by their own. Each
sweep works this out for itself from the same tenants, so none has to be in charge.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hetero.placement.capacity.free import WHOLE, Amount
from hetero.placement.tenants.claims import Claim, Demand, Tenant

# What frees is dealt out among at most so many waiting trials at a time.
_MOST_TURNS = 256


class _Pool(NamedTuple):
    """Cores that some tenants can't go beyond together."""

    cores: int
    members: list[int]


class Usage:
    """What each of a machine's tenants holds. They go by their place in `tenants`."""

    def __init__(self, tenants: Sequence[Tenant]) -> None:
        self.tenants = tenants
        self._held = [Amount.sum(claim.amount for claim in t.posting.claims) for t in tenants]
        self._cards = len({card for tenant in tenants for card in tenant.reach.cards})
        self._cores = max(
            tenant.reach.quota[1] if tenant.reach.quota else len(tenant.reach.core_ids)
            for tenant in tenants
        )
        self._pools: dict[int, list[_Pool]] = {}

    def held(self, tenant: int) -> Amount:
        """A sweep that keeps a card to itself claims all of it for each of its trials there."""
        held = self._held[tenant]
        if max(held.cards.values(), default=0) <= WHOLE:
            return held
        return replace(held, cards={card: min(WHOLE, part) for card, part in held.cards.items()})

    def plus(self, tenant: int, amount: Amount) -> "Usage":
        return self._with(tenant, self._held[tenant] + amount)

    def minus(self, tenant: int, amount: Amount) -> "Usage":
        return self._with(tenant, self._held[tenant] - amount)

    def free(self, tenant: int) -> Amount:
        """What the tenant could take besides what it has."""
        reach = self.tenants[tenant].reach
        own = self._held[tenant]
        cards = {card: max(0, WHOLE - self._on_card(card)) for card in reach.cards}
        cores = [reach.offered.cores - own.cores]
        for pool in self._pools_of(tenant):
            cores += self._left(tenant, pool.cores, pool.members, lambda held: held.cores)
        memory = [reach.offered.memory - own.memory]
        everyone = range(len(self.tenants))
        memory += self._left(tenant, reach.memory, everyone, lambda held: held.memory)
        return Amount(cards, max(0, min(cores)), max(0, min(memory)))

    def taken(self, tenant: int) -> Amount:
        """What the tenant's node has, but can't give it because of the others."""
        reach = self.tenants[tenant].reach
        own = self.held(tenant)
        free = self.free(tenant)
        cards = {card: self._on_card(card) - own.cards.get(card, 0) for card in reach.cards}
        return Amount(
            {card: min(WHOLE, part) for card, part in cards.items() if part},
            max(0, reach.offered.cores - own.cores - free.cores),
            max(0, reach.offered.memory - own.memory - free.memory),
        )

    def admits(self, tenant: int, amount: Amount) -> bool:
        """Whether it fits beside the other sweeps. A sweep's own ledger sees to the rest."""
        taken = self.taken(tenant)
        after = self.plus(tenant, amount).held(tenant)
        offered = self.tenants[tenant].reach.offered
        checks = [(taken.cards.get(card, 0), after.cards[card], WHOLE) for card in amount.cards]
        checks.append((taken.cores, after.cores, offered.cores))
        checks.append((taken.memory, after.memory, offered.memory))
        return all(not theirs or theirs + own <= most for theirs, own, most in checks)

    def shares(self, tenant: int) -> tuple[float, float]:
        """The dominant share of the tenant's user, and that of its sweep."""
        own = self.tenants[tenant]
        of_user = [index for index, other in enumerate(self.tenants) if other.user == own.user]
        of_sweep = [index for index in of_user if self.tenants[index].launch == own.launch]
        return self._share(of_user), self._share(of_sweep)

    def rank(self, tenant: int) -> tuple[object, ...]:
        """The lowest has the next turn."""
        return *self.shares(tenant), self.served(tenant), self.tenants[tenant].sweep

    def served(self, tenant: int) -> float:
        sweep = self.tenants[tenant].sweep
        return max(other.served for other in self.tenants if other.sweep == sweep)

    def fill(self, tenant: int, demand: Demand) -> tuple[Amount, float]:
        """What is free of the demand, and how much it lacks. Cores wait until the cards are in."""
        free = self.free(tenant)
        left = {card: free.cards.get(card, 0) for card in demand.among}
        cards: dict[str, int] = {}
        for _ in range(demand.shares if left else 0):
            # The fullest card that it fits, as Ray would pick, or else the emptiest.
            card = min(
                left, key=lambda card: (left[card] < demand.share, abs(left[card] - demand.share))
            )
            part = min(left[card], demand.share)
            left[card] -= part
            cards[card] = cards.get(card, 0) + part
        lacks_cards = demand.shares * demand.share - sum(cards.values())
        cores = min(free.cores, demand.cores)
        memory = min(free.memory, demand.memory)
        lacks = (lacks_cards + demand.cores - cores) / WHOLE
        lacks += 1 - memory / demand.memory if demand.memory else 0
        return (Amount(cards) if lacks_cards else Amount(cards, cores, memory)), lacks

    def fitting(self, tenant: int) -> Amount | None:
        """The first of the tenant's demands that is free."""
        found = (self.fill(tenant, demand) for demand in self.tenants[tenant].posting.demands)
        return next((amount for amount, lacks in found if not lacks), None)

    def _with(self, tenant: int, held: Amount) -> "Usage":
        changed = copy.copy(self)
        changed._held = list(self._held)
        changed._held[tenant] = held
        return changed

    def _on_card(self, card: str) -> int:
        return sum(min(WHOLE, held.cards.get(card, 0)) for held in self._held)

    def _left(
        self, tenant: int, most: int, members: Iterable[int], of: Callable[[Amount], int]
    ) -> list[int]:
        """Nothing if only the tenant's sweep draws on it: a node may offer more than there is."""
        sweep = self.tenants[tenant].sweep
        drawn = [(self.tenants[member].sweep, of(self._held[member])) for member in members]
        if any(other != sweep and amount for other, amount in drawn):
            return [most - sum(amount for _, amount in drawn)]
        return []

    def _pools_of(self, tenant: int) -> list[_Pool]:
        """Sweeps may be pinned to different cores, as those in two batch jobs are."""
        if tenant not in self._pools:
            reaches = [other.reach for other in self.tenants]
            own = reaches[tenant]
            meeting = [other.core_ids for other in reaches if other.core_ids & own.core_ids]
            sets = {ids for ids in meeting if ids >= own.core_ids} | {own.core_ids.union(*meeting)}
            pools = [
                _Pool(len(ids) * WHOLE, [i for i, r in enumerate(reaches) if r.core_ids <= ids])
                for ids in sets
            ]
            if own.quota:
                members = [i for i, other in enumerate(reaches) if other.quota == own.quota]
                pools.append(_Pool(own.quota[1] * WHOLE, members))
            self._pools[tenant] = pools
        return self._pools[tenant]

    def _share(self, tenants: Sequence[int]) -> float:
        cards = sum(part for index in tenants for part in self.held(index).cards.values())
        cores = sum(self._held[index].cores for index in tenants)
        return max(cards / max(1, self._cards), cores / max(1, self._cores)) / WHOLE


def after_others_turns(usage: Usage, own: int) -> Usage:
    """The usage once the sweeps that rank before this one have taken what they wait for.

    A trial that lacks only a part keeps the rest, or smaller ones would starve it. But what its
    own sweep has just given back is another's turn, all of it.
    """
    tenants = usage.tenants
    more = {
        index: max(1, tenant.posting.more)
        for index, tenant in enumerate(tenants)
        if tenant.posting.demands and tenant.sweep != tenants[own].sweep
    }
    for _ in range(_MOST_TURNS):
        first = min([own, *more], key=usage.rank)
        if first == own:
            break
        amount = usage.fitting(first)
        more[first] -= 1
        if not (amount and more[first]):
            del more[first]
        if not amount and usage.served(first) <= usage.served(own):
            amount = usage.fill(first, tenants[first].posting.demands[0])[0]
        usage = usage.plus(first, amount or Amount())
    return usage


def to_leave(
    usage: Usage, overdue: Collection[int], starved: Collection[int]
) -> Iterator[tuple[int, Claim, int]]:
    """The claims that make room, each between its tenant and the one that it is for.

    The `overdue` tenants have waited long. They get room as long as that leaves them no more than
    the other. Those that are also `starved` have held nothing all that time, and get one trial's.
    """
    tenants = usage.tenants
    movable = []
    for index, tenant in enumerate(tenants):
        for claim in tenant.posting.claims:
            if claim.leaving == "is":
                usage = usage.minus(index, claim.amount)
            elif claim.leaving == "can":
                movable.append((index, claim))
    more = {index: max(1, tenants[index].posting.more) for index in overdue}
    for _ in range(_MOST_TURNS):
        if not more:
            return
        first = min(more, key=usage.rank)
        found = (
            _room_for(usage, first, demand, movable, first in starved)
            for demand in tenants[first].posting.demands
        )
        room = min(filter(None, found), key=lambda room: len(room[1]), default=None)
        more[first] -= 1
        if not (room and more[first]):
            del more[first]
        if room:
            usage, leaving = room
            movable = [entry for entry in movable if entry not in leaving]
            yield from ((index, claim, first) for index, claim in leaving)


def _room_for(
    usage: Usage,
    waiting: int,
    demand: Demand,
    movable: list[tuple[int, Claim]],
    is_starved: bool,
) -> tuple[Usage, list[tuple[int, Claim]]] | None:
    """The usage with the demand met, and who leaves for that. None if that can't be, or be fair."""
    tenants = usage.tenants
    movable = [entry for entry in movable if tenants[entry[0]].sweep != tenants[waiting].sweep]
    emptied = usage
    for index, claim in movable:
        emptied = emptied.minus(index, claim.amount)
    free = emptied.free(waiting).cards
    demand = replace(demand, among=tuple(c for c in demand.among if free.get(c, 0) >= demand.share))
    amount, lacks = emptied.fill(waiting, demand)
    if lacks:
        return None
    before = usage.shares(waiting)
    after = usage.plus(waiting, amount).shares(waiting)

    def is_fair(index: int, without: Usage) -> bool:
        # Two users compare, or else two sweeps of one user.
        level = tenants[index].user == tenants[waiting].user
        return (is_starved and not before[level]) or after[level] <= without.shares(index)[level]

    leaving: list[tuple[int, Claim]] = []
    while lacks := usage.fill(waiting, demand)[1]:
        # The sweep with the most goes first, and its newest trial, which has the least to redo.
        ranks = {index: usage.rank(index) for index in dict(movable)}
        movable.sort(key=lambda entry: (ranks[entry[0]], entry[1].key), reverse=True)
        for index, claim in movable:
            without = usage.minus(index, claim.amount)
            if without.fill(waiting, demand)[1] < lacks and is_fair(index, without):
                break
        else:
            return None
        movable.remove((index, claim))
        leaving.append((index, claim))
        usage = without
    return usage.plus(waiting, usage.fill(waiting, demand)[0]), leaving
