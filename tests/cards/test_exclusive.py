"""Simulated cards in exclusive compute mode, which take one process at a time."""

import pytest

from hetero.config.cluster import Group, Request
from hetero.engine.backend import CardSeen
from hetero.engine.outcomes import MAX_LOSSES
from tests.cards.lab import GIB, Lab, Work
from tests.cards.test_auto_memory import Packed, sweep

TAKEN = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


@pytest.mark.parametrize(
    "keys", [{"groups": (Group("half", gpu=0.5),)}, {"request": Request(gpu_memory=GIB)}]
)
def test_a_share_becomes_a_whole_card(tmp_path, keys):
    done = Lab(tmp_path, Work(), cards=(2,), exclusive=True, **keys).run()
    assert {event.gpu for event in done.found("started")} == {1}
    assert len(done.having("completed")) == 30


def test_auto_memory_tries_no_two_trials_on_a_card(tmp_path):
    done = sweep(tmp_path, Packed(lambda *_: 0.5, 8), exclusive=True)
    assert {event.gpu for event in done.found("started")} == {1}
    assert len(done.having("completed")) == 48


def test_a_trial_whose_card_is_taken_goes_again_and_the_card_waits_until_it_is_free(tmp_path):
    def fails(trial, step, node, card):
        return card == "0" and done.world.time < freed and TAKEN

    done = Lab(tmp_path, Work(fails), cards=(2,), exclusive=True)
    freed = done.world.time + 500
    done.at(0.25, card0=CardSeen(outside=GIB // 4)).at(500).run()
    assert {event.why for event in done.found("stopped")} == {"card_taken"}
    assert len(done.having("completed")) == 30 and not done.left_out
    starts = done.starts_on("0")
    assert max(starts) >= 500 and not [start for start in starts if 1 < start < 500]


def test_a_trial_that_takes_its_own_card_fails_in_the_end(tmp_path):
    done = Lab(tmp_path, Work(lambda trial, *_: trial == 0 and TAKEN), cards=(1,), n_trials=2).run()
    assert len(done.found("stopped", why="card_taken")) == MAX_LOSSES
    assert (done.having("failed"), done.having("completed")) == ([0], [1])
