"""The replay's cases, each beside a pull queue, `random.choice` and the bound."""

import gc
import itertools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from benchmarks.replay.simulation import (
    ReplayResult,
    WithoutSwaps,
    pull_queue,
    random_choice,
    simulate,
)
from benchmarks.replay.tables import BATCHES, GPUS, Tables, data_folder, load_tables
from benchmarks.replay.workload import SIX_CARDS, Machines, Workload, draw
from benchmarks.stage import verdict
from hetero.record.events import AttemptStopped

POLICIES: dict[str, Callable[[Workload], ReplayResult]] = {
    "random.choice": random_choice,
    "pull queue": pull_queue,
    "hetero, move=false": lambda workload: simulate(workload, move=False),
    "hetero, no growth": lambda workload: simulate(workload, max_workers=None),
    "hetero, no swaps": lambda workload: simulate(workload, policy=WithoutSwaps),
    "hetero": simulate,
}
MIXED: dict[str, Any] = {"models": tuple(BATCHES), "noise": 0.2}
CLUSTERS: dict[str, Machines] = {
    "2 V100, 2 P100, 2 K80": SIX_CARDS,
    "the same, a card a machine": [(gpu, 1) for gpu in GPUS for _ in range(2)],
    "1 V100, 1 P100": [("V100", 1), ("P100", 1)],
    "1 V100, 7 K80": [("V100", 1), ("K80", 4), ("K80", 3)],
    "7 V100, 1 K80": [("V100", 4), ("V100", 3), ("K80", 1)],
    "8 V100": [("V100", 4)] * 2,
}
LARGE: dict[str, Machines] = {
    "96 cards": [(gpu, 8) for gpu in GPUS for _ in range(4)],
    "1,000 cards": [(GPUS[machine % 3], 4) for machine in range(250)],
}
# Trials for each card, and their steps.
SIZES = ((0.5, 81), (1.25, 81), (3, 27))


def main() -> None:
    gc.freeze()  # or every collection would walk all of Ray's modules
    folder = data_folder()
    tables = load_tables(folder)
    print(f"  A replay of {tables.source} in simulated time. No GPU is measured.")
    draws = 200 if folder else 20
    stride = 1 if folder else 4
    # With the targets under ASHA, and with no pruning.
    kinds: list[tuple[str, dict[str, Any], float, float]] = [
        ("one model", {}, 1.10, 1.07),
        ("mixed models, 20% noise", MIXED, 1.17, 1.177),
    ]
    for title, options, pruned_target, whole_target in kinds:
        pruned = [draw(tables, seed, 32, pruning=True, **options) for seed in range(draws)]
        compare(f"ASHA, 32 trials, {draws} draws, {title}", pruned, pruned_target)
        # One model's unpruned trials are all alike, so one draw of each size says it all.
        seeds = range(max(1, draws // 50) if options else 1)
        counts = range(16, 41, stride)
        whole = [draw(tables, 100 * seed + n, n, **options) for n in counts for seed in seeds]
        compare(f"no pruning, 16 to 40 trials, {len(whole)} draws, {title}", whole, whole_target)
    other_clusters(tables, draws=5 if folder else 1)
    large_clusters(tables)


def run_all(policy: str, workloads: Sequence[Workload]) -> list[ReplayResult]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(_run, itertools.repeat(policy), workloads))


def _run(policy: str, workload: Workload) -> ReplayResult:
    result = POLICIES[policy](workload)
    kept = [event for event in result.events if isinstance(event, AttemptStopped)]
    return replace(result, events=kept, decision_seconds=[])


def over_bound(results: Sequence[ReplayResult]) -> float:
    return sum(o.makespan for o in results) / sum(o.bound for o in results)


def compare(title: str, workloads: Sequence[Workload], target: float) -> None:
    print(f"\n  {title}\n    {'':20}makespan    bound   ratio  best value  restarts")
    by_policy = {}
    for name in POLICIES:
        results = by_policy[name] = run_all(name, workloads)
        makespan, bound, best, restarts = (
            statistics.fmean(getattr(result, field) for result in results)
            for field in ("makespan", "bound", "best", "restarts")
        )
        print(
            f"    {name:20}{makespan / 3600:6.1f} h {bound / 3600:6.1f} h"
            f"{over_bound(results):8.3f}{best:12.3f}{restarts:10.1f}",
            flush=True,
        )
    print(f"    {gain_of_swaps(by_policy['hetero, no swaps'], by_policy['hetero'])}")
    verdict("hetero's makespan over the bound", over_bound(by_policy["hetero"]), target)


def gain_of_swaps(without: Sequence[ReplayResult], full: Sequence[ReplayResult]) -> str:
    """What swaps take off each figure, on the same draws. Less is better in all of them."""
    pairs = list(zip(without, full, strict=True))
    ratio = 1 - over_bound(full) / over_bound(without)
    hours = _saved([(a.makespan / 3600, b.makespan / 3600) for a, b in pairs], " h")
    best = _saved([(a.best, b.best) for a, b in pairs], "")
    return f"swaps take {ratio:.1%} off the ratio, {hours} off the time, {best} off the best value"


def _saved(pairs: Sequence[tuple[float, float]], unit: str) -> str:
    """The mean difference, and its part of the first mean, with a 95% interval over the draws."""
    differences = [before - after for before, after in pairs]
    saved = statistics.fmean(differences)
    before = statistics.fmean(before for before, _ in pairs)
    part = f"{saved / before:.1%}"
    if len(pairs) > 1:
        error = statistics.stdev(differences) / len(pairs) ** 0.5
        part += f" +- {1.96 * error / before:.1%}"
    return f"{saved:.3f}{unit} ({part})"


def other_clusters(tables: Tables, draws: int) -> None:
    print("\n  makespan over the pull queue's, for each model, three sizes, with and without ASHA")
    print(f"    {'':28}   mean  worst model  worst case")
    means = []
    cases = []
    for name, machines in CLUSTERS.items():
        cards = sum(count for _, count in machines)
        ratios: dict[str, list[float]] = {}
        for model, (load, steps), pruning in itertools.product(
            [*BATCHES, "mixed"], SIZES, (False, True)
        ):
            models = tuple(BATCHES) if model == "mixed" else (model,)
            options = {**MIXED, "models": models, "machines": machines, "steps": steps}
            count = int(cards * load + 0.5)
            workloads = [draw(tables, s, count, pruning=pruning, **options) for s in range(draws)]
            ours, theirs = (
                sum(result.makespan for result in run_all(policy, workloads))
                for policy in ("hetero", "pull queue")
            )
            ratios.setdefault(model, []).append(ours / theirs)
        found = list(itertools.chain(*ratios.values()))
        means.append(max(map(statistics.fmean, ratios.values())))
        cases += found
        print(
            f"    {name:28}{statistics.fmean(found):7.3f}{means[-1]:13.3f}{max(found):12.3f}",
            flush=True,
        )
    verdict("the worst mean of a model on a cluster", max(means), 1.02)
    print(f"  cases above 1.02: {sum(ratio > 1.02 for ratio in cases)} of {len(cases)}")


def large_clusters(tables: Tables) -> None:
    print("\n  mixed models, two trials a card")
    print(f"    {'':24}over pull queue  best value (queue's)  decision: median    99%  longest")
    ratios = []
    longest = 0.0
    for (name, machines), pruning in itertools.product(LARGE.items(), (False, True)):
        count = 2 * sum(cards for _, cards in machines)
        options = {**MIXED, "machines": machines, "steps": 81 if pruning else 27}
        workload = draw(tables, 0, count, pruning=pruning, **options)
        # A collection would walk the simulation's own heap of events, and be billed to the policy.
        gc.disable()
        try:
            ours = simulate(workload, rethink=30)
            theirs = pull_queue(workload)
        finally:
            gc.enable()
        times = sorted(1000 * seconds for seconds in ours.decision_seconds)
        ratios.append(ours.makespan / theirs.makespan)
        longest = max(longest, times[-1])
        label = f"{name}, ASHA" if pruning else name
        print(
            f"    {label:24}{ratios[-1]:15.3f}{ours.best:12.3f} "
            f"({theirs.best:7.3f}){times[len(times) // 2]:15.2f} ms"
            f"{times[len(times) * 99 // 100]:7.2f}{times[-1]:9.2f}",
            flush=True,
        )
    verdict("the worst makespan over the pull queue's", max(ratios), 1.02)
    verdict("the longest decision, in ms of processor time", longest, 10)
