from collections import Counter

import pytest

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.groups import admit, checked_ledger
from hetero.placement.policy import Hold, Policy, Start, Waiting
from tests.placement.rig import FAST, SLOW, Job, Rig, fast_and_slow, node


def test_the_fastest_group_goes_first_once_it_is_measured():
    rig = fast_and_slow(groups=(SLOW, FAST), move=False).add(Job(5), Job(5)).run()
    rig.add(Job(5)).run()
    assert [rig.path(trial) for trial in range(3)] == [["slow"], ["fast"], ["fast"]]
    assert "fastest" in rig.found("started", 2)[0]["reason"]


def test_trials_that_never_report_are_timed_whole():
    rig = fast_and_slow(groups=(SLOW, FAST)).add(*(Job(1, reports=False) for _ in range(2))).run()
    assert rig.add(Job(1, reports=False)).run().path(2) == ["fast"]


def test_only_a_wait_that_the_sweep_cannot_end_is_marked_as_outside():
    ledger = checked_ledger([node("fast", 1)], [FAST], [Request()])
    waiting = [Waiting(0, Request())]
    [blocked] = Policy(ledger).decide(waiting, now=0, blocked=[("fast", "fast")])
    [capped] = Policy(ledger, n_jobs=0).decide(waiting, now=0)
    assert blocked.reason == "other Ray jobs hold the capacity of group fast"
    assert blocked.outside and Hold.for_cards(0).outside and Hold.for_nodes(0, "fast").outside
    assert not capped.outside and not Hold(0, blocked.reason).outside


def test_a_long_sweep_of_one_trial_at_a_time_tries_the_other_group():
    rig = fast_and_slow(groups=(SLOW, FAST), n_jobs=1, move=False)
    rig.add(*(Job(5) for _ in range(12))).run()
    assert Counter(event["group"] for event in rig.found("started")) == {"slow": 1, "fast": 11}


@pytest.mark.parametrize("options", [{"saves_every": 0}, {"saves_every": 0, "reports": False}])
def test_the_last_trial_waits_for_a_fast_card_if_it_cannot_move(options):
    rig = fast_and_slow().add(*(Job(4, **options) for _ in range(8))).run()
    assert [event["group"] for event in rig.found("started")].count("slow") == 1
    assert {hold.reason for hold in rig.holds} == {
        "waiting for fast ends the sweep sooner than starting on slow"
    }
    assert rig.now == 7 * 41


def test_the_slow_card_is_used_while_many_trials_are_to_come():
    rig = fast_and_slow().add(*(Job(4, saves_every=0) for _ in range(24))).run()
    assert [event["group"] for event in rig.found("started")].count("slow") == 4


def test_a_trial_that_can_move_starts_on_the_slow_card_meanwhile():
    rig = fast_and_slow().add(*(Job(40) for _ in range(8))).run()
    assert rig.path(6) == ["slow", "fast"] or rig.path(7) == ["slow", "fast"]
    assert all(hold.reason.startswith("it swaps with") for hold in rig.holds)


def test_waiting_ends_when_the_fast_card_is_long_overdue():
    rig = fast_and_slow().add(*(Job(4, saves_every=0) for _ in range(8))).run(until=202)
    assert rig.holds and not isinstance(rig.ask(rig.policy.decide), Start)
    assert rig.ask(rig.policy.decide, later=1000).placement.group.name == "slow"


@pytest.mark.parametrize(
    ("cards", "share", "trials", "expected"),
    [
        (2, 0.5, 2, [1, 1]),
        (2, 0.5, 3, [1, 2]),
        (4, 0.25, 5, [1, 1, 1, 2]),
        (2, 0.125, 6, [3, 3]),
        (2, 0.3, 5, [2, 3]),
        (2, 0.25, 20, [4, 4]),
    ],
)
def test_few_trials_spread_over_the_cards(cards, share, trials, expected):
    rig = Rig([node("a", cards)], [Group("a", gpu=share)])
    rig.add(*(Job(3) for _ in range(trials))).dispatch()
    used = Counter(event["workers"][0]["cards"] for event in rig.found("started"))
    assert sorted(used.values()) == expected


def test_trials_capped_by_n_jobs_spread_too():
    rig = Rig([node("a", 1, "a"), node("b", 1, "a")], [Group("a", gpu=0.5)], n_jobs=2)
    rig.add(*(Job(3) for _ in range(9))).dispatch()
    assert {event["workers"][0]["node"] for event in rig.found("started")} == {"a", "b"}


def test_deciding_changes_nothing():
    rig = fast_and_slow(2).add(*(Job(9) for _ in range(3))).run(until=120)
    waiting = [Waiting(-1, Request())]
    first = rig.policy.decide(waiting, now=rig.world.time)
    assert isinstance(first, Start)
    assert rig.policy.decide(waiting, now=rig.world.time) == first


def test_a_new_model_that_joins_gets_a_group_if_the_config_has_none():
    ledger = checked_ledger([node("old", 1)], [], [Request()])
    policy = Policy(ledger)
    policy.take(0, Request(), policy.decide([Waiting(0, Request())], now=0).placement)
    assert policy.decide([Waiting(1, Request())], now=0) == []
    admit(ledger, node("new", 1))
    assert policy.decide([Waiting(1, Request())], now=0).placement.group.name == "new"
