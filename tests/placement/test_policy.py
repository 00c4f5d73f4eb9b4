import random
from collections import Counter

import pytest

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Node
from hetero.placement.policy import Policy, Start, Waiting

A = Group("A", gpu=0.5, accelerator_type="A")
B = Group("B", gpu=1, accelerator_type="B")
CPU = Group("cpu")
ONE = Request()


def decide(ledger, waiting, n_jobs=None, blocked=()):
    """As a policy decides that has measured nothing, in a sweep with no end in sight."""
    return Policy(ledger, n_jobs=n_jobs).decide(waiting, now=0, more=10**9, blocked=blocked)


def node(name, cpu=8, cards=0, model=None, machine=None, **more):
    return Node(name, name, machine or name, cpu, tuple(map(str, range(cards))), model, **more)


def fill(ledger, request=ONE, **keywords):
    """Start trials until none fits."""
    while isinstance(start := decide(ledger, [Waiting(0, request)], **keywords), Start):
        ledger.take(start.placement)
    return list(ledger.placements)


def per_card(placements):
    return Counter((s.node, card) for p in placements for s in p.slots for card in s.cards)


def per_group(placements):
    return Counter(placement.group.name for placement in placements)


def test_half_and_whole_cards_hold_six_trials():
    ledger = Ledger([node("a", 8, 2, "A"), node("b", 8, 2, "B")], [A, B])
    assert per_card(fill(ledger)) == {("a", "0"): 2, ("a", "1"): 2, ("b", "0"): 1, ("b", "1"): 1}


@pytest.mark.parametrize(("share", "trials"), [(0.6, 2), (1 / 3, 6), (1 / 6, 12), (0.1, 20)])
def test_shares_are_counted_per_card(share, trials):
    assert len(fill(Ledger([node("a", 32, 2)], [Group("gpu", gpu=share)]))) == trials


def test_cpu_trials_leave_the_cores_of_a_free_gpu_slot():
    ledger = Ledger([node("a", 8, 1)], [Group("gpu", cpu=3, gpu=1), CPU])
    only_cpu = Request(groups=("cpu",))
    assert per_group(fill(ledger, only_cpu)) == {"cpu": 5}
    assert "kept for GPU slots" in decide(ledger, [Waiting(0, only_cpu)])[0].reason
    assert per_group(fill(ledger)) == {"cpu": 5, "gpu": 1}


def test_a_worker_with_two_cards_gets_two_whole_ones():
    (placement,) = fill(Ledger([node("a", 8, 3)], [Group("pair", gpu=2)]))
    assert [slot.cards for slot in placement.slots] == [("0", "1")]


def test_slots_cap_a_groups_workers_over_all_nodes():
    assert len(fill(Ledger([node("a"), node("b")], [Group("cpu", slots=3)]))) == 3


def test_memory_labels_and_custom_resources_limit_a_group():
    nodes = [
        node("a", memory=5, labels={"room": "x"}, resources={"disk": 9}),
        node("b", memory=99, labels={"room": "x"}, resources={"disk": 1}),
        node("c", memory=99, resources={"disk": 9}),
    ]
    group = Group("g", memory=2, labels=(("room", "x"),), resources=(("disk", 1),))
    assert Counter(p.slots[0].node for p in fill(Ledger(nodes, [group]))) == {"a": 2, "b": 1}


def test_a_trial_keeps_to_its_groups_and_takes_its_own_cpu():
    ledger = Ledger([node("a", 8, 2, "A"), node("b", 8, 2, "B")], [A, B])
    (placement,) = fill(ledger, Request(cpu=5, groups=("B",)))
    assert (placement.group.name, placement.group.cpu) == ("B", 5)


def test_a_gang_takes_the_tightest_machine_that_fits():
    ledger = Ledger([node("small", 2), node("large", 8), node("snug", 4)], [CPU])
    assert {slot.node for slot in ledger.plan(CPU, Request(3)).slots} == {"snug"}


def test_a_gang_spans_machines_only_if_it_must():
    nodes = [node("a", 3), node("b1", 2, machine="b"), node("b2", 2, machine="b")]
    ledger = Ledger(nodes, [CPU])
    assert {slot.node for slot in ledger.plan(CPU, Request(4)).slots} == {"b1", "b2"}
    assert len(ledger.plan(CPU, Request(7)).slots) == 7
    assert ledger.plan(CPU, Request(8)) is None


def test_n_jobs_holds_trials_back_and_says_so():
    ledger = Ledger([node("a")], [CPU])
    assert len(fill(ledger, n_jobs=2)) == 2
    assert "n_jobs" in decide(ledger, [Waiting(0, ONE)], n_jobs=2)[0].reason


def test_lost_and_blocked_nodes_get_no_trial():
    ledger = Ledger([node("lost", 1), node("blocked", 1), node("free", 1)], [CPU])
    ledger.drop("lost")
    assert [p.slots[0].node for p in fill(ledger, blocked=[("cpu", "blocked")])] == ["free"]


@pytest.mark.parametrize(
    ("nodes", "groups", "large"),
    [
        ([node("a", 4)], [CPU], Request(3)),
        ([node("a", 4), node("b", 4)], [CPU], Request(cpu=4)),
        (
            [node("a", 8, 1)],
            [Group("half", gpu=0.5), Group("whole", gpu=1)],
            Request(groups=("whole",)),
        ),
        ([node("a", 4), node("b", 4)], [Group("cpu", slots=3)], Request(3)),
        ([node("a", 8, 1)], [Group("gpu", gpu=1), CPU], Request(cpu=6, groups=("gpu",))),
    ],
    ids=["workers", "cores", "whole card", "capped group", "cores beside a card"],
)
def test_a_large_trial_is_not_starved_by_a_stream_of_small_ones(nodes, groups, large):
    ledger = Ledger(nodes, groups)
    started = []
    for earlier in fill(ledger):
        ledger.release(earlier)
        while isinstance(start := decide(ledger, [Waiting(0, large), Waiting(1, ONE)]), Start):
            ledger.take(start.placement)
            started.append(start.trial)
    assert 0 in started


def test_cpu_trials_run_while_an_older_trial_waits_for_a_card():
    ledger = Ledger([node("a", 8, 1)], [Group("gpu", cpu=4, gpu=1), CPU])
    on_gpu = Request(groups=("gpu",))
    fill(ledger, on_gpu)
    assert decide(ledger, [Waiting(0, on_gpu), Waiting(1, ONE)]).trial == 1


def assert_not_overbooked(ledger):
    used = Counter()
    for placement in ledger.placements:
        for slot in placement.slots:
            assert ledger.nodes[slot.node].serves(placement.group)
            used[slot.node] += placement.group.cpu / ledger.nodes[slot.node].cpu
            used[placement.group.name] += 1 / (placement.group.slots or 1000)
            for card in slot.cards:
                used[slot.node, card] += min(placement.group.gpu, 1)
    assert max(used.values(), default=0) <= 1 + 1e-9


def test_nothing_is_overbooked_and_nothing_idles_without_a_reason():
    for seed in range(60):
        rng = random.Random(seed)
        nodes = [
            node(f"n{i}", rng.randint(2, 8), rng.randint(0, 3), rng.choice("AB")) for i in range(3)
        ]
        groups = [
            Group(name, rng.choice([0.5, 1, 2]), gpu, model, slots=rng.choice([None, None, 3]))
            for name, gpu, model in [
                ("A", rng.choice([1 / 3, 0.5, 0.6]), "A"),
                ("any", rng.choice([1, 2]), None),
                ("cpu", 0, None),
            ]
        ]
        rng.shuffle(groups)
        ledger = Ledger(nodes, groups)

        def fits(trial, ledger=ledger):
            return any(ledger.plan(g, trial.request) for g in ledger.groups_for(trial.request))

        choices = ([1, 1, 2, 3], [None, None, 1, 3], [None, ("A",), ("any",), ("cpu",)])
        trials = [
            Waiting(
                n,
                Request(
                    **dict(zip(("workers", "cpu", "groups"), map(rng.choice, choices), strict=True))
                ),
            )
            for n in range(15)
        ]
        waiting = list(filter(fits, trials))
        while waiting:
            outcome = decide(ledger, waiting)
            if isinstance(outcome, Start):
                ledger.take(outcome.placement)
                waiting.remove(trials[outcome.trial])
                assert_not_overbooked(ledger)
            else:
                held = {hold.trial for hold in outcome if hold.reason}
                assert {trial.trial for trial in waiting if fits(trial)} <= held, seed
                assert ledger.placements, f"seed {seed} waits for ever"
                ledger.release(rng.choice(ledger.placements))
