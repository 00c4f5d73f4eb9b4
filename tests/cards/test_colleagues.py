"""Drained and busy cards, and the record of their load, in simulated time."""

import pytest

from hetero.config.cluster import Group, Request
from hetero.engine.backend import CardSeen
from hetero.views.cards import card_lines
from tests.cards.lab import GIB, Lab, Work

DRAINED = CardSeen(drained=True)


def busy(gib):
    return CardSeen(outside=int(gib * GIB))


@pytest.mark.parametrize("move", [True, False])
def test_a_drained_cards_trial_goes_elsewhere_and_loses_no_step(tmp_path, move):
    done = Lab(tmp_path, Work(), move=move).at(35, card0=DRAINED).at(400).run()
    [moving] = [event for event in done.found("moving") if "drained" in event.reason]
    assert moving.reason == "card 0 of m0 is drained" and not done.repeated_steps
    assert [round(time) for time in done.starts_on("0")[:2]] == [0, 400]
    assert done.found("started", trial=moving.trial)[1].step == 4


def test_with_all_drained_the_sweep_waits_and_says_why(tmp_path):
    done = Lab(tmp_path, Work(), groups=[Group("cpu")]).at(35, drained=True).at(5000).run()
    assert [event.outside for event in done.found("held")] == [True]
    assert len(done.having("completed")) == 30 and not done.repeated_steps and done.seconds > 5000


def test_a_trial_that_cant_save_ends_where_it_is(tmp_path):
    done = Lab(tmp_path, Work(reports=False)).at(35, card0=DRAINED).run()
    assert len(done.found("started")) == 30 and len(done.starts_on("0")) == 1


@pytest.mark.parametrize(
    ("way", "n_trials", "is_used"),
    [("last", 3, False), ("last", 4, True), ("avoid", 9, False), ("ignore", 1, True)],
)
def test_a_busy_card_is_used_last_never_or_as_any(tmp_path, way, n_trials, is_used):
    done = Lab(tmp_path, Work(), n_trials=n_trials, cluster={"busy_cards": way})
    done.backend.see("m0", card0=busy(1))
    assert bool(done.run().starts_on("0")) == is_used
    assert len(done.found("warned")) == (way != "ignore")


def test_it_is_last_among_machines_and_groups_too(tmp_path):
    groups = [Group("A", gpu=1), Group("cpu")]
    done = Lab(tmp_path, Work(), cards=(1, 2), groups=groups, n_trials=3)
    done.backend.see("m0", card0=busy(1))
    nodes = [event.workers[0] for event in done.run().found("started")]
    assert [(w["node"], *w["cards"]) for w in nodes] == [("m1", "0"), ("m1", "1"), ("m0", "0")]


@pytest.mark.parametrize(("way", "leaves"), [("last", False), ("avoid", True)])
def test_a_colleague_who_comes_during_the_sweep(tmp_path, way, leaves):
    done = Lab(tmp_path, Work(), cluster={"busy_cards": way}).at(35, card1=busy(1)).run()
    assert bool(done.found("stopped", why="moved")) == leaves and not done.repeated_steps
    assert (max(done.starts_on("1")) < 35) == leaves


@pytest.mark.parametrize(
    ("keys", "outside", "at_once"),
    [
        ({"request": Request(gpu_memory=GIB)}, 1.5, 2),
        ({"groups": [Group("A", gpu=0.5)]}, 0.3, 2),
        ({"groups": [Group("A", gpu=0.5)]}, 2, 1),
        ({"groups": [Group("A", gpu=1)]}, 3.5, 1),
    ],
)
def test_their_memory_is_subtracted(tmp_path, keys, outside, at_once):
    done = Lab(tmp_path, Work(), cards=(1,), n_trials=8, **keys)
    done.backend.see("m0", card0=busy(outside))
    assert sum(time < 50 for time in done.run().starts_on("0")) == at_once


def test_a_trial_that_runs_out_of_memory_beside_them_gets_a_card_to_itself(tmp_path):
    task = Work(lambda trial, step, node, card: card == "0" and "CUDA out of memory")
    done = Lab(tmp_path, task, cards=(2,), n_trials=4)
    done.backend.see("m0", card0=busy(3))
    assert len(done.run().having("completed")) == 4 and not done.left_out


def test_a_trial_that_waits_for_them_to_go_holds_up_no_other(tmp_path):
    task = Work(lambda trial, *_: trial == 1 and done.world.time < ends and "CUDA out of memory")
    done = Lab(tmp_path, task, cards=(2,), n_trials=12, request=Request(gpu_memory=GIB))
    ends = done.world.time + 5000
    done.backend.see("m0", card0=busy(2), card1=busy(2))
    ended = done.at(5000).run().found("ended")
    assert [event.trial for event in ended if event.time > ends] == [1]
    assert any(event.outside for event in done.found("held"))


def test_a_trial_that_no_card_holds_doesnt_wait_for_a_tiny_colleague(tmp_path):
    done = Lab(tmp_path, Work(lambda *_: "CUDA out of memory"), cards=(1,), n_trials=1)
    done.backend.see("m0", card0=busy(0.15))
    assert done.run().having("failed") == [0]


@pytest.mark.parametrize(("use", "is_idle"), [(0.1, True), (0.9, False)])
def test_load_tells_a_held_card_from_a_busy_one(tmp_path, use, is_idle):
    done = Lab(tmp_path, Work(step_seconds=100), cards=(2,), n_trials=1)
    for seconds in range(0, 1000, 2):
        done.at(seconds, card0=CardSeen(use, 3 * GIB), card1=CardSeen(0, 0))
    first, *others = card_lines(done.run().state)
    assert first == f"Cards: held by trials 50% of the time, and busy for {use:.0%} of that."
    assert bool(others) == is_idle and done.state.card_use["m0", "0"].memory == 3 * GIB
    assert len(done.found("load")) < 100
