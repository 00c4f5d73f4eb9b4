"""How long freeze_thaw keeps the loop waiting in a search of 1,000 points, with real refits.

A second search has hints: defaults, and the first search as each of four earlier sweeps.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy

from benchmarks.search.race import race
from benchmarks.search.smooth import POINTS, STEPS, Problem
from benchmarks.stage import verdict
from hetero.config.settings import read_settings
from hetero.config.space.dimensions import params_of
from hetero.config.space.priors import EarlierSweep, Prior
from hetero.config.space.searches import SearchPlan
from hetero.placement.policy import Policy
from hetero.record.events import Created, Event, Refitted
from hetero.search.building import build_search

# The calls are timed from this trial on, to the sweep's end.
FROM_TRIAL = 900


def main(arguments: argparse.Namespace) -> None:
    problem = Problem(0, 8)
    plan = SearchPlan(problem.space, POINTS)
    source = EarlierSweep(_measure("without a hint", problem, plan)).source()
    defaults = params_of(problem.space, problem.space.example({}))
    _measure("with hints", problem, replace(plan, prior=Prior(defaults, [source] * 4)))


def _measure(what: str, problem: Problem, plan: SearchPlan) -> list[Event]:
    """Prints the times of one search's calls, and gives its events."""
    scheduler = {"name": "freeze_thaw", "max_t": STEPS}
    settings = read_settings({"metric": "loss", "sampler": "random", "scheduler": scheduler})
    search: Any = build_search(settings, plan)
    seconds = list[float]()
    marks = list[int]()
    events = list[Event]()

    def timed(call: Callable[..., object]) -> Callable[..., object]:
        def ask(*given: object) -> object:
            began = time.perf_counter()
            answer = call(*given)
            seconds.append(time.perf_counter() - began)
            return answer

        return ask

    def observe(event: Event) -> None:
        events.append(event)
        if isinstance(event, Created):
            marks.append(len(seconds))

    search.on_event = timed(search.on_event)
    search.suggest = timed(search.suggest)
    search.predicted_loss = timed(search.predicted_loss)
    race(search, problem, observe, policy=Policy, rethink_seconds=1)
    late = 1000 * numpy.array(seconds[marks[FROM_TRIAL] :])
    # Most calls find the forecast made. They would hide the others.
    working = late[late > 1]
    refits = [event for event in events if isinstance(event, Refitted)]
    print(f"  {what}:")
    print(f"  {len(late):,} calls from trial {FROM_TRIAL} on, {len(working):,} of them over 1 ms")
    print(f"  the median of those: {numpy.median(working):.1f} ms")
    print(f"  the longest call of the sweep, with {len(refits)} refits: {max(seconds):.3f} s")
    verdict("the 99th percentile of those, in ms", float(numpy.quantile(working, 0.99)), 50)
    return events
