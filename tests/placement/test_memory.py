import math
from collections import Counter
from dataclasses import replace

import pytest

from hetero.config.cluster import Group, Machine, Request
from hetero.errors import UsageError
from hetero.placement.capacity.groups import check_request, checked_ledger
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import divide
from hetero.placement.policy import Policy, Waiting
from tests.placement.rig import GIB, Job, Rig, node

NODES = [node("large", 2, card_memory=12 * GIB), node("small", 2, card_memory=4 * GIB)]
GROUPS = [Group(name, gpu=1, accelerator_type=name) for name in ("large", "small")]


def needs(gib, **more):
    return Request(gpu_memory=int(gib * GIB), **more)


def per_card(rig):
    cards = Counter((w["node"], w["cards"]) for e in rig.found("started") for w in e["workers"])
    return sorted(cards.values())


@pytest.mark.parametrize(
    ("nodes", "groups"),
    [
        (NODES, GROUPS),
        (NODES, [Group("any", gpu=1)]),
        (
            [replace(found, card_memory=GIB) for found in NODES],
            [replace(g, card_memory=n.card_memory) for g, n in zip(GROUPS, NODES, strict=True)],
        ),
    ],
    ids=["detected", "one group for both sizes", "the group's size wins"],
)
def test_four_cards_of_two_sizes_hold_eight_trials(nodes, groups):
    rig = Rig(nodes, groups).add(*(Job(3, needs(4)) for _ in range(12))).dispatch()
    assert per_card(rig) == [1, 1, 3, 3]


def test_with_no_groups_a_share_gets_its_part_of_the_cores():
    ledger = checked_ledger(NODES, [], [needs(4)])
    assert sum(ledger.capacity(group, needs(4)) for group in ledger.groups_for(needs(4))) == 8


def test_a_machines_cores_follow_the_trials_that_its_cards_hold():
    machine, sizes = Machine(8, ("small", "small", "large", "large")), {"small": 4, "large": 12}
    nodes = divide("m", machine, "0123", GROUPS, True, card_memory=sizes, gpu_memory=4)
    assert [(found.cpu, found.card_memory) for found in nodes] == [(2, 4), (6, 12)]


def test_small_trials_leave_the_large_cards_to_a_large_one():
    rig = Rig(NODES, GROUPS).add(Job(3, needs(4)), Job(3, needs(4)), Job(3, needs(10)))
    assert [rig.dispatch().path(trial) for trial in range(3)] == [["small"], ["small"], ["large"]]


def test_a_large_trial_is_not_starved_and_drains_only_one_card():
    rig = Rig(NODES[:1], GROUPS[:1]).add(*(Job(steps, needs(4)) for steps in (2, 9, 9, 3, 4, 5)))
    rig.dispatch().add(Job(3, needs(12)), *(Job(9, needs(4)) for _ in range(12))).run()
    began = {event["trial"]: event["time"] for event in rig.found("started")}
    assert began[7] < began[6] <= 131


@pytest.mark.parametrize(
    ("nodes", "request_", "message"),
    [
        (NODES, needs(16), r"16 GiB, but no card is that large.*large \(12 GiB\), small \(4 GiB\)"),
        (NODES, needs(8, groups=("small",)), r"groups: small \(4 GiB\)"),
        ([NODES[0], node("small", 2)], needs(2), "Set cluster.groups.small.card_memory"),
        (NODES, needs(8, workers=3, groups=("large",)), "large holds 2 workers"),
    ],
)
def test_a_need_that_no_card_meets_is_refused(nodes, request_, message):
    with pytest.raises(UsageError, match=message):
        check_request(Ledger(nodes, [*GROUPS, Group("cpu")]), request_)


def run_out(rig):
    """The group and the share of each attempt of a trial that never has enough."""
    rig.jobs[0].too_large = math.inf
    assert rig.run().found("ended")[0]["status"] == "failed"
    return list(zip(rig.path(0), rig.path(0, "gpu"), strict=True))


ONE_EACH = [replace(found, cards=("0",)) for found in NODES]


@pytest.mark.parametrize(
    ("nodes", "groups", "request_", "attempts"),
    [
        (
            ONE_EACH,
            GROUPS[::-1],
            needs(1),
            [("small", 0.25), ("small", 0.5), ("small", 1), ("large", 1)],
        ),
        (ONE_EACH, GROUPS[::-1], Request(), [("small", 1), ("large", 1)]),
        (ONE_EACH, GROUPS, Request(), [("large", 1)]),
        (ONE_EACH, GROUPS, needs(3, groups=("small",)), [("small", 0.75), ("small", 1)]),
        ([node("a", 1)], [Group("a", gpu=0.25)], Request(), [("a", 0.25), ("a", 0.5), ("a", 1)]),
        ([node("a")], [Group("cpu")], Request(), [("cpu", 0)]),
    ],
)
def test_a_trial_that_runs_out_gets_more_a_bounded_number_of_times(
    nodes, groups, request_, attempts
):
    assert run_out(Rig(nodes, groups).add(Job(3, request_))) == attempts


def test_a_replayed_journal_brings_the_larger_need_back():
    rig = Rig(ONE_EACH, GROUPS[::-1]).add(Job(3, too_large=1)).run(until=12)
    resumed = Policy(rig.ledger.emptied())
    for event in rig.events:
        resumed.observe(event)
    assert resumed.decide([Waiting(0, Request())], now=0).placement.group.name == "large"
