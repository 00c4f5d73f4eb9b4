"""One sweep's part in sharing a node: it posts its claims on a board, and reads the others'.

There is no lock, since a frozen sweep might hold it. A claim is posted first and checked after, so
of two that are made at once, at least one sees the other.
"""

import math
import pwd
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from hetero.placement.capacity.free import WHOLE, Amount
from hetero.placement.tenants.claims import Claim, Neighbour, Posting, Standing, Tenant
from hetero.placement.tenants.fair_share import Usage, after_others_turns, to_leave

# How long a sweep waits for room to free, before a trial makes room.
PATIENCE_SECONDS = 120.0
# A driver that has been silent for so long keeps only the claims whose ranks are alive.
LAPSE_SECONDS = 5.0
# A sweep that doesn't take the room that it has asked for is passed over for a while.
_OFFER_SECONDS = 20.0
_PASSED_OVER_SECONDS = 300.0


class Board(Protocol):
    """Where a machine's tenants see each other."""

    def write(self, tenant: Tenant) -> None:
        """Replaces what this tenant has written before. May raise an `OSError`."""

    def read(self) -> list[Tenant]:
        """All other tenants whose process lives."""

    def close(self) -> None: ...


@dataclass
class _Wait:
    """Since when another tenant has been seen waiting. Its own word for that doesn't count."""

    since: float
    empty_since: float
    served: float
    claims: frozenset[int]
    offered_since: float = math.inf
    passed_over_until: float = -math.inf


class Tenancy:
    """Lives in the node's agent, which knows when ranks are gone, whatever the driver does."""

    def __init__(
        self,
        node: str,
        tenant: Tenant,
        card_ids: Mapping[str, str],
        board: Board,
        clock: Callable[[], float],
    ) -> None:
        """`card_ids` has the UUIDs by the node's names. A card that it lacks isn't shared."""
        self._node = node
        self._tenant = replace(tenant, served=clock())
        self._ids = card_ids
        self._names = {uuid: name for name, uuid in card_ids.items()}
        self._board = board
        self._clock = clock
        self._asked = Posting()
        self._held: dict[int, Claim] = {}
        # By claim: how many of its ranks are alive.
        self._ranks = Counter[int]()
        self._waits: dict[tuple[object, ...], _Wait] = {}
        self._error: str | None = None
        self._write()

    def post(self, posting: Posting) -> Standing:
        """Takes the driver's claims and demands in place of its last."""
        self._asked = posting
        asked = {claim.key: self._by_ids(claim) for claim in posting.claims}
        kept = {key: claim for key, claim in self._held.items() if self._ranks[key]}
        new = [key for key in asked if key not in self._held]
        if self._held.keys() - asked.keys() - kept.keys():
            self._tenant = replace(self._tenant, served=self._clock())
        self._held = {**kept, **asked}
        spoke = self._tenant.time
        self._tenant = replace(self._tenant, time=self._clock())
        self._write()
        if self._clock() > spoke + LAPSE_SECONDS:
            new = [key for key in asked if key in new or _lapses(self._with_ranks(asked[key]))]
        return self._check(new)

    def begin(self, trial: int) -> int | None:
        """Notes that one of the trial's ranks starts, and gives its claim's key for `end`.

        None if the claim has lapsed while the driver was silent, and another sweep has the room.
        """
        keys = [claim.key for claim in self._asked.claims if claim.trial == trial]
        if not keys:
            return -1
        key = keys[0]
        if key not in self._held:
            return None
        self._ranks[key] += 1
        self._write()
        if self._ranks[key] == 1 and self._clock() > self._tenant.time + LAPSE_SECONDS:
            self._check([key])
        if key not in self._held:
            del self._ranks[key]
            return None
        return key

    def end(self, key: int) -> None:
        """Notes that a rank is gone, with all that it has started."""
        if self._ranks[key]:
            self._ranks -= Counter([key])
            self._write()

    def others(self) -> tuple[set[int], set[str]]:
        """The other tenants' `owners`, and the names of the cards that they hold a part of."""
        tenants = self._board.read()
        cards = {card for t in tenants for claim in t.posting.claims for card in claim.amount.cards}
        owners = {pid for tenant in tenants for pid in tenant.owners}
        return owners, {self._names[card] for card in cards if card in self._names}

    def close(self) -> None:
        self._board.close()

    def _check(self, new: list[int]) -> Standing:
        """Withdraws those of the new claims that don't fit, or come before their turn."""
        now = self._clock()
        others = [_as_it_counts(tenant, now) for tenant in self._board.read()]
        if all(tenant.sweep == self._tenant.sweep for tenant in others):
            self._waits.clear()
            return self._standing()
        others = self._watch_waits(others, now)
        own = len(others)
        usage = Usage([*others, self._posted(without=new)])
        for key in new:
            amount = self._held[key].amount
            if after_others_turns(usage, own).admits(own, amount):
                usage = usage.plus(own, amount)
            else:
                del self._held[key]
        if not self._held.keys() >= set(new):
            self._write()
        taken = after_others_turns(usage, own).taken(own)
        return replace(
            self._standing(),
            taken=replace(taken, cards={self._names[c]: part for c, part in taken.cards.items()}),
            to_leave=self._to_leave(usage, own, now),
            neighbours=_neighbours(usage, own, now),
        )

    def _standing(self) -> Standing:
        asked = frozenset(claim.key for claim in self._asked.claims)
        refused = asked.difference(self._held)
        return Standing(self._node, asked - refused, refused, error=self._error)

    def _watch_waits(self, others: list[Tenant], now: float) -> list[Tenant]:
        """Times the others' waits. Gives them without the demands that are passed over."""
        usage = Usage([*others, self._posted()])
        waits = {}
        heeded = list(others)
        for index, tenant in enumerate(others):
            if not tenant.posting.demands:
                continue
            claims = frozenset(claim.key for claim in tenant.posting.claims)
            wait = self._waits.get(_identity(tenant)) or _Wait(now, now, tenant.served, claims)
            waits[_identity(tenant)] = wait
            if usage.shares(index)[1] or tenant.served != wait.served:
                wait.empty_since = now
            if not claims <= wait.claims:
                wait.passed_over_until = -math.inf
            if claims != wait.claims or not usage.fitting(index):
                wait.offered_since = math.inf
            wait.served = tenant.served
            wait.claims = claims
            if usage.fitting(index):
                wait.offered_since = min(wait.offered_since, now)
            if now > wait.offered_since + _OFFER_SECONDS:
                wait.passed_over_until = now + _PASSED_OVER_SECONDS
            if now < wait.passed_over_until:
                heeded[index] = replace(tenant, posting=Posting(tenant.posting.claims))
        self._waits = waits
        return heeded

    def _to_leave(self, usage: Usage, own: int, now: float) -> dict[int, str | None]:
        waits = {
            index: self._waits[_identity(tenant)]
            for index, tenant in enumerate(usage.tenants[:own])
            if tenant.posting.demands and tenant.sweep != self._tenant.sweep
        }
        long_ago = now - PATIENCE_SECONDS
        overdue = [index for index, wait in waits.items() if wait.since <= long_ago]
        starved = [index for index, wait in waits.items() if wait.empty_since <= long_ago]
        users = {
            claim.key: usage.tenants[waiting].user
            for index, claim, waiting in to_leave(usage, overdue, starved)
            if index == own
        }
        return {k: None if u == self._tenant.user else _user_name(u) for k, u in users.items()}

    def _write(self) -> None:
        try:
            self._board.write(self._posted())
        except OSError as error:
            self._error = str(error)

    def _posted(self, without: Sequence[int] = ()) -> Tenant:
        claims = (self._with_ranks(c) for key, c in self._held.items() if key not in without)
        demands = []
        for demand in self._asked.demands:
            among = tuple(self._ids[card] for card in demand.among if card in self._ids)
            demands.append(replace(demand, among=among, shares=demand.shares if among else 0))
        posting = Posting(tuple(claims), tuple(demands), self._asked.more)
        return replace(self._tenant, posting=posting)

    def _with_ranks(self, claim: Claim) -> Claim:
        return replace(claim, running=True) if self._ranks[claim.key] else claim

    def _by_ids(self, claim: Claim) -> Claim:
        if not claim.amount.cards:
            return claim
        cards = {self._ids[c]: part for c, part in claim.amount.cards.items() if c in self._ids}
        return replace(claim, amount=replace(claim.amount, cards=cards))


def _lapses(claim: Claim) -> bool:
    return claim.watched and not claim.running


def _as_it_counts(tenant: Tenant, now: float) -> Tenant:
    """A frozen driver starts nothing, and can't have a trial make room."""
    if now <= tenant.time + LAPSE_SECONDS:
        return tenant
    claims = (replace(c, leaving="no") for c in tenant.posting.claims if not _lapses(c))
    return replace(tenant, posting=Posting(tuple(claims)))


def _identity(tenant: Tenant) -> tuple[object, ...]:
    return *tenant.sweep, *tenant.reach.cards


def _user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"user {user}"


def _neighbours(usage: Usage, own: int, now: float) -> tuple[Neighbour, ...]:
    """Each other sweep once, with all of its nodes on this machine."""
    me = usage.tenants[own]
    by_sweep: dict[tuple[int, str], list[int]] = {}
    for index, tenant in enumerate(usage.tenants):
        reach = tenant.reach
        meets = reach.core_ids & me.reach.core_ids or reach.cards.keys() & me.reach.cards.keys()
        if meets and tenant.sweep != me.sweep:
            by_sweep.setdefault(tenant.sweep, []).append(index)
    found = []
    for _, indices in sorted(by_sweep.items()):
        tenants = [usage.tenants[index] for index in indices]
        numbers = {card: n for tenant in tenants for card, n in tenant.reach.cards.items()}
        held = Amount.sum(map(usage.held, indices))
        cards = Counter[str]()
        for card, part in held.cards.items():
            cards[str(numbers.get(card, "?"))] += part
        first = tenants[0]
        neighbour = Neighbour(
            _user_name(first.user),
            first.pid,
            first.host,
            first.folder,
            {card: part / WHOLE for card, part in sorted(cards.items())},
            held.cores / WHOLE,
            any(tenant.posting.demands for tenant in tenants),
            all(now > tenant.time + LAPSE_SECONDS for tenant in tenants),
        )
        if neighbour.cores or neighbour.waits:
            found.append(neighbour)
    return tuple(found)
