"""The benchmark's simulation, on its generated workload."""

from dataclasses import replace

import pytest

from benchmarks.replay.simulation import WithoutSwaps, pull_queue, random_choice, simulate
from benchmarks.replay.tables import BATCHES, load_tables
from benchmarks.replay.workload import draw
from tests.placement.rig import SWAP_REASONS

TABLES = load_tables(None)


def test_moving_beats_a_pull_queue_and_finds_as_good_a_value():
    workloads = [draw(TABLES, seed, 32, pruning=True) for seed in range(4)]
    ours, queue, chance = (
        list(map(run, workloads)) for run in (simulate, pull_queue, random_choice)
    )
    ratios = [
        sum(o.makespan for o in run) / sum(o.bound for o in run) for run in (ours, queue, chance)
    ]
    assert 1 <= ratios[0] < 1.3 < 1.6 < min(ratios[1:])
    assert sum(o.best for o in ours) <= 1.01 * sum(o.best for o in queue)


def test_on_a_uniform_cluster_the_policy_is_a_pull_queue():
    workload = draw(TABLES, 0, 20, pruning=True, noise=0.2, machines=[("V100", 4)])
    outcome = simulate(workload, max_workers=None)
    assert (outcome.makespan, outcome.restarts) == (pull_queue(workload).makespan, 0)


def test_the_policy_without_swaps_still_moves_trials():
    workload = draw(TABLES, 0, 10, models=tuple(BATCHES), steps=12)

    def are_swaps(result):
        moves = (event for event in result.events if event.kind == "moving")
        return {move.reason.startswith(SWAP_REASONS) for move in moves}

    assert True in are_swaps(simulate(workload))
    assert are_swaps(simulate(workload, policy=WithoutSwaps)) == {False}


def test_the_bound_of_mixed_models_gives_each_the_cards_that_suit_it():
    workload = draw(TABLES, 0, 12, models=tuple(BATCHES), steps=5)
    shared_evenly = sum(
        5 / sum(cards / trial.seconds(1, gpu) for gpu, cards in workload.cards.items())
        for trial in workload.trials
    )
    assert 0.8 * shared_evenly < workload.bound(dict.fromkeys(range(12), 5)) < shared_evenly


def test_asha_keeps_the_best_third_of_those_before():
    whole = draw(TABLES, 0, 5, pruning=True, machines=[("V100", 1)], steps=4)
    losses = zip(whole.trials, (5, 8, 6.5, 5.9, 6), strict=True)
    trials = [replace(trial, losses=(99, 99, loss, 99)) for trial, loss in losses]
    events = pull_queue(replace(whole, trials=tuple(trials))).events
    pruned = [event.status == "pruned" for event in events if event.kind == "ended"]
    assert pruned == [False, True, True, False, True]


def test_a_folder_without_the_tables_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"lacks gavel_throughput\.csv"):
        load_tables(tmp_path)
