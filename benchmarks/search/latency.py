"""How long freeze_thaw keeps the loop waiting in a search of 1,000 points, with real refits."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy

from benchmarks.search.race import race
from benchmarks.search.smooth import POINTS, STEPS, Problem
from benchmarks.stage import verdict
from hetero.config.settings import read_settings
from hetero.config.space.searches import SearchPlan
from hetero.placement.policy import Policy
from hetero.record.events import Created, Event, Refitted
from hetero.search.building import build_search

# The calls are timed from this trial on, to the sweep's end.
FROM_TRIAL = 900


def main(arguments: argparse.Namespace) -> None:
    problem = Problem(0, 8)
    scheduler = {"name": "freeze_thaw", "max_t": STEPS}
    settings = read_settings({"metric": "loss", "sampler": "random", "scheduler": scheduler})
    search: Any = build_search(settings, SearchPlan(problem.space, POINTS))
    seconds = list[float]()
    marks = list[int]()
    refits = list[Event]()

    def timed(call: Callable[..., object]) -> Callable[..., object]:
        def ask(*given: object) -> object:
            began = time.perf_counter()
            answer = call(*given)
            seconds.append(time.perf_counter() - began)
            return answer

        return ask

    def observe(event: Event) -> None:
        if isinstance(event, Created):
            marks.append(len(seconds))
        elif isinstance(event, Refitted):
            refits.append(event)

    search.on_event = timed(search.on_event)
    search.suggest = timed(search.suggest)
    search.predicted_loss = timed(search.predicted_loss)
    race(search, problem, observe, policy=Policy, rethink_seconds=1)
    late = 1000 * numpy.array(seconds[marks[FROM_TRIAL] :])
    # Most calls find the forecast made. They would hide the others.
    working = late[late > 1]
    print(f"  {len(late):,} calls from trial {FROM_TRIAL} on, {len(working):,} of them over 1 ms")
    print(f"  the median of those: {numpy.median(working):.1f} ms")
    print(f"  the longest call of the sweep, with {len(refits)} refits: {max(seconds):.3f} s")
    verdict("the 99th percentile of those, in ms", float(numpy.quantile(working, 0.99)), 50)
