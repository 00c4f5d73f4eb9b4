"""Which cards and nodes get the blame for failures, through the real loop in simulated time."""

import random
from dataclasses import replace

import pytest

from hetero.cards.cuda import Check
from hetero.config.cluster import Group, Request
from hetero.engine.backend import CardsChecked, CardSeen, Exited
from tests.cards.lab import Lab, Work

CPU_BUILD = Check("not for torch", "torch is a CPU build", "install another")


def on_cards(*bad, at_step=1):
    return lambda trial, step, node, card: card in bad and step >= at_step and "RuntimeError: odd"


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("bad", ["0", "1", "3"])
def test_a_bad_card_is_named_in_a_few_attempts_and_costs_no_trial(tmp_path, bad, retries, reports):
    done = Lab(tmp_path, Work(on_cards(bad), reports=reports), retries=retries).run()
    assert len(done.having("completed")) == 30 and done.left_out == [f"card {bad} of m0"]
    assert len(done.starts_on(bad)) <= 8 and not any(trial.retries for trial in done.trials)


@pytest.mark.parametrize(
    "keys",
    [
        {"task": Work(on_cards("1", at_step=4))},
        {
            "task": Work(on_cards("1", at_step=2)),
            "metric": "loss",
            "scheduler": {"name": "freeze_thaw", "max_t": 10},
        },
        {"groups": [Group("half", gpu=0.5)]},
        {"request": Request(workers=2), "task": Work(on_cards("0"))},
        {"metric": "loss", "scheduler": {"name": "asha", "max_t": 10}},
        {"metric": "loss", "scheduler": {"name": "hyperband", "max_t": 9}},
        {"metric": "loss", "scheduler": {"name": "freeze_thaw", "max_t": 10}},
        {"metric": "loss", "scheduler": {"name": "pbt", "max_t": 10}, "n_trials": 8},
    ],
)
def test_it_is_found_whatever_else_the_sweep_does(tmp_path, keys):
    done = Lab(tmp_path, **{"task": Work(on_cards("1")), **keys}).run()
    assert len(done.left_out) == 1 and not done.having("failed")


def test_two_bad_cards_do_not_clear_each_other(tmp_path):
    done = Lab(tmp_path, Work(on_cards("1", "2"))).run()
    assert sorted(done.left_out) == ["card 1 of m0", "card 2 of m0"] and not done.having("failed")


@pytest.mark.parametrize("groups", [None, [Group("cpu", cpu=2)]])
def test_a_bad_node_is_left_out_whole(tmp_path, groups):
    task = Work(lambda trial, step, node, card: node == "m1" and "OSError: stale file handle")
    done = Lab(tmp_path, task, cards=(4, 4), groups=groups).run()
    assert done.left_out == ["the node m1"] and len(done.having("completed")) == 30
    assert len(done.found("started")) <= 30 + 12


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("bad", [[5], range(4, 14), random.Random(0).sample(range(5, 60), 30)])
def test_points_that_fail_everywhere_blame_no_card(tmp_path, bad, retries):
    task = Work(lambda trial, *_: trial in bad and "RuntimeError: CUDA error: ECC")
    done = Lab(tmp_path, task, n_trials=60, retries=retries).run()
    assert done.having("failed") == sorted(bad) and not done.left_out
    assert len(done.found("started")) <= 60 + retries * len(bad) + len(bad) // 3
    assert done.seconds < 1.25 * 101 * ((60 - len(bad)) / 4 + 1)


def test_a_bad_point_on_a_bad_card_still_fails_alone(tmp_path):
    task = Work(lambda trial, step, node, card: (card == "1" or trial == 4) and "RuntimeError")
    done = Lab(tmp_path, task).run()
    assert done.having("failed") == [4] and done.left_out == ["card 1 of m0"]


def test_one_failure_by_chance_among_bad_points_blames_no_card(tmp_path):
    def fails(trial, step, node, card):
        return (trial in (4, 5, 6) or (trial == 3 and card == "3")) and "RuntimeError"

    done = Lab(tmp_path, Work(fails, step_seconds=1)).run()
    assert done.having("failed") == [4, 5, 6] and not done.left_out


def test_a_bad_point_that_gets_a_cards_last_chance_doesnt_convict_it(tmp_path):
    bad = []

    def fails(trial, step, node, card):
        starts = len(done.starts_on("1"))
        if card == "1" and starts == 4 and not bad:
            bad.append(trial)
        return (trial in bad or (card == "1" and starts <= 3)) and "OSError"

    done = Lab(tmp_path, Work(fails, step_seconds=1))
    assert not done.run().left_out and done.having("failed") == bad
    assert len(done.starts_on("1")) > 8


def test_a_bad_points_retries_and_two_crashes_by_chance_dont_convict_a_card(tmp_path):
    def fails(trial, step, node, card):
        if trial == 1:
            return "ValueError"
        return card == "0" and len(done.starts_on("0")) in (6, 7) and step == 3 and "SIGSEGV"

    done = Lab(tmp_path, Work(fails, reports=False), cards=(2,), n_jobs=1, retries=3, n_trials=8)
    assert not done.run().left_out and done.having("failed") == [1]
    assert [event.error for event in done.found("stopped")].count("SIGSEGV") == 2


def test_trials_that_are_ended_at_max_t_show_that_crashes_are_rare(tmp_path):
    def fails(trial, step, node, card):
        if card == "1":
            return len(done.starts_on("1")) > 8 and "RuntimeError"
        return trial in (4, 6, 7) and len(done.found("started", trial=trial)) == 1 and "SIGSEGV"

    keys = {"metric": "loss", "scheduler": {"name": "fifo", "max_t": 5}}
    done = Lab(tmp_path, Work(fails), n_trials=60, retries=1, **keys)
    assert done.run().left_out == ["card 1 of m0"] and len(done.starts_on("1")) <= 8 + 8


@pytest.mark.parametrize(("run", "left_out"), [(4, []), (1000, ["card 1 of m0"])])
def test_where_crashes_are_common_it_takes_a_longer_run_to_leave_a_card_out(
    tmp_path, run, left_out
):
    def fails(trial, step, node, card):
        if card == "1":
            return 8 < len(done.starts_on("1")) <= 8 + run and "SIGSEGV"
        return trial % 3 == 0 and len(done.found("started", trial=trial)) == 1 and "SIGSEGV"

    done = Lab(tmp_path, Work(fails, steps=3, step_seconds=1), n_trials=60, retries=1)
    assert done.run().left_out == left_out and len(done.having("completed")) == 60
    assert len(done.starts_on("1")) >= 8 + 5


def test_a_script_that_always_fails_still_stops_the_sweep_early(tmp_path):
    done = Lab(tmp_path, Work(lambda *_: "NameError")).run()
    assert done.launch.shutdown.reason == "failing" and len(done.found("started")) <= 10


@pytest.mark.parametrize("step_seconds", [1, 100])
def test_an_outage_that_passes_costs_no_card(tmp_path, step_seconds):
    def fails(trial, step, node, card):
        return card == "1" and len(done.starts_on("1")) <= 3 and "OSError"

    done = Lab(tmp_path, Work(fails, step_seconds=step_seconds))
    assert not done.run().left_out and len(done.starts_on("1")) > 8
    # Where the card shows that it works before another is free, the failures stand.
    assert len(done.having("failed")) == (0 if step_seconds == 1 else 3)


def test_a_suspected_card_doesnt_idle_while_the_others_run_for_hours(tmp_path):
    task = Work(lambda trial, *_: trial in (3, 4, 5) and "ValueError", step_seconds=1000)
    done = Lab(tmp_path, task, n_trials=7).run()
    assert done.having("failed") == [3, 4, 5] and done.seconds < 10_200


class InTorch(Lab):
    def run(self):
        checks = dict.fromkeys(self.unfit, CPU_BUILD)
        self.backend.announce((None, CardsChecked("m0", checks)))
        poll = self.backend.poll
        self.backend.poll = lambda seconds: list(map(self._marked, poll(seconds)))
        return super().run()

    def _marked(self, event):
        in_torch = isinstance(event, Exited) and "CUDA" in (event.result.detail or "")
        return Exited(event.trial, replace(event.result, from_cuda=True)) if in_torch else event


@pytest.mark.parametrize(("unfit", "groups"), [("01", None), ("0123", None), ("0123", "named")])
def test_cards_that_torch_cant_use_go_at_its_first_failure(tmp_path, unfit, groups):
    task = Work(lambda trial, step, node, card: card and card in unfit and "Torch has no CUDA")
    done = InTorch(tmp_path, task, groups=groups and [Group("A", gpu=1)])
    done.unfit = unfit
    assert len(done.run().left_out) == len(unfit) and not done.having("failed")
    assert len(done.found("stopped", why="bad_card")) == len(unfit)
    assert len(done.having("completed")) == (0 if groups else 30)
    assert done.launch.shutdown.reason == (groups and "nodes_lost")
    on_cpu = any("goes on with the CPU" in event.text for event in done.found("warned"))
    assert on_cpu == (unfit == "0123" and not groups)


def test_a_task_that_needs_no_torch_keeps_them_with_one_warning(tmp_path):
    done = InTorch(tmp_path, Work(lambda trial, *_: trial == 2 and "ValueError"))
    done.unfit = "0123"
    [warning] = done.run().found("warned")
    assert "cards 0, 1, 2, 3" in warning.text and "Cure: install another" in warning.text
    assert not done.left_out and done.having("failed") == [2]


def test_a_card_that_is_lost_during_the_sweep_is_left_out(tmp_path):
    done = Lab(tmp_path, Work()).at(35, card2=CardSeen(lost=True)).run()
    assert done.left_out == ["card 2 of m0"] and max(done.starts_on("2")) < 35
    assert len(done.having("completed")) == 30
