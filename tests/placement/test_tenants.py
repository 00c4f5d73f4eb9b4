"""What one tenant makes of the others: cores that are pinned or capped, and races."""

from dataclasses import replace

import pytest

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.free import WHOLE, Amount
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.tenants.claims import Claim, Posting, Reach, Tenant
from hetero.placement.tenants.fair_share import Usage
from hetero.placement.tenants.tenancy import LAPSE_SECONDS, Tenancy
from simulation.scenario import machine

ONE_CORE = Claim(0, 7, Amount(cores=WHOLE))


def tenant(launch, core_ids, holds=0, offered=None, quota=None):
    offered = Amount(cores=(offered or len(core_ids)) * WHOLE)
    posting = Posting((Claim(0, 0, Amount(cores=holds * WHOLE)),))
    return Tenant(1, launch, 1, "", Reach({}, frozenset(core_ids), offered, 0, quota), posting)


@pytest.mark.parametrize(
    ("own", "others", "free"),
    [
        (tenant("a", range(4)), [tenant("b", range(4, 8), 4)], 4),
        (tenant("a", range(2)), [tenant("b", range(8), 6)], 2),
        (tenant("a", range(2)), [tenant("b", range(8), 4), tenant("c", range(8), 3)], 1),
        (tenant("a", range(8)), [tenant("b", range(2), 2)], 6),
        (tenant("a", range(4)), [tenant("b", range(2, 6), 4)], 2),
        (tenant("a", range(64), 0, 2, (5, 2)), [tenant("b", range(64), 1, 2, (5, 2))], 1),
        (tenant("a", range(64), 0, 2, (5, 2)), [tenant("b", range(64), 2, 2, (6, 2))], 2),
        (tenant("a", range(2), 1, offered=8), [tenant("b", range(2))], 7),
        (tenant("a", range(2), offered=8), [tenant("b", range(2), 1)], 1),
        (
            tenant("a", range(8), 1, offered=4),
            [tenant("a", range(8), 4), tenant("b", range(8), 2)],
            1,
        ),
    ],
    ids=[
        *("two batch jobs", "pinned", "pinned beside two", "beside a pinned one", "overlapping"),
        *("one container", "two containers", "more than there is", "and then shared", "two models"),
    ],
)
def test_cores_count_where_they_are_the_same_ones(own, others, free):
    assert Usage([own, *others]).free(0).cores == free * WHOLE


class Board:
    def __init__(self, tenants):
        self.tenants, self.before_read = tenants, lambda: None

    def write(self, tenant):
        self.tenants[self] = tenant

    def read(self):
        hook, self.before_read = self.before_read, lambda: None
        hook()
        return [tenant for board, tenant in self.tenants.items() if board is not self]


class Machine:
    """Of one core, with two tenants."""

    def __init__(self):
        self.time, tenants = 100, {}
        self.boards = [Board(tenants), Board(tenants)]
        self.first, self.second = (
            Tenancy(
                "n", replace(tenant(name, [0]), posting=Posting()), {}, board, lambda: self.time
            )
            for name, board in zip("ab", self.boards, strict=True)
        )


def test_of_two_claims_at_once_not_both_are_granted():
    machine, inner = Machine(), []
    machine.boards[0].before_read = lambda: inner.append(machine.second.post(Posting((ONE_CORE,))))
    outer = machine.first.post(Posting((ONE_CORE,)))
    assert (outer.granted, inner[0].refused) == ({0}, {0})


@pytest.mark.parametrize("speaks_again", [False, True])
@pytest.mark.parametrize("is_taken", [False, True])
def test_a_driver_that_wakes_starts_nothing_on_a_claim_that_has_gone_to_another(
    is_taken, speaks_again
):
    machine = Machine()
    assert machine.first.post(Posting((ONE_CORE,))).granted
    machine.time += LAPSE_SECONDS + 1
    if is_taken:
        assert machine.second.post(Posting((ONE_CORE,))).granted
    if speaks_again:
        machine.first.post(Posting((ONE_CORE,)))
    assert (machine.first.begin(7) is None) == is_taken


def test_a_claim_outlasts_its_release_until_its_ranks_are_gone():
    machine = Machine()
    machine.first.post(Posting((ONE_CORE,)))
    key = machine.first.begin(7)
    machine.first.post(Posting())
    assert machine.second.post(Posting((ONE_CORE,))).refused
    machine.first.end(key)
    machine.first.post(Posting())
    assert machine.second.post(Posting((ONE_CORE,))).granted


def test_a_card_that_is_held_and_is_anothers_turn_too_gives_no_room_and_takes_none():
    half = Group("half", cpu=3, gpu=0.5)
    cpu = Group("cpu", cpu=3)
    ledger = Ledger([machine("m0", "A", 2)], [half, cpu])
    ledger.take(ledger.plan(half, Request(workers=2)))
    ledger.set_taken("m0", Amount({"0": WHOLE}))
    assert ledger.free("m0").card_room(half) == 2
    ledger.set_taken("m0", Amount({"0": WHOLE, "1": WHOLE}))
    assert ledger.free("m0").free["CPU"] == 2 * WHOLE and ledger.plan(cpu, Request()) is None
