"""Random search with Tune's own ASHA, on a bare pull queue.

It takes a small part of the processor time of the same run on the loop, which 200 seeds need.
The two differ only in the order of reports that come at the same instant.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from benchmarks.search.race import ASHA, CARDS_OF_EACH, SPEEDS
from benchmarks.search.tables import Replay, Table
from hetero.config.space.dimensions import tries
from hetero.config.space.param_space import ParamSpace
from hetero.config.space.searches import SearchPlan
from hetero.search.samplers import random_points
from simulation.world import EPOCH


class _Trial(NamedTuple):
    trial_id: int


def asha_reports(table: Table, plan: SearchPlan, seed: int) -> Iterator[tuple[float, float]]:
    """The time in T and the loss of each report. Of a hint, it uses the points that run first."""
    rows = _rows(table, plan, seed)
    scheduler: Any = ASHAScheduler(
        "step",
        "loss",
        "min",
        table.max_t,
        min(ASHA["grace_period"], table.max_t),
        ASHA["reduction_factor"],
        stop_last_trials=False,
    )
    # For each card: when its step ends, its turn at that time, its speed, its row and that step.
    # Step 0 is the start.
    due = list[tuple[float, int, float, int, int]]()
    turns = itertools.count()

    def begin(now: float, speed: float) -> None:
        row = next(rows, None)
        if row is not None:
            scheduler.on_trial_add(None, _Trial(row))
            heapq.heappush(due, (now + Replay.start_seconds, next(turns), speed, row, 0))

    def goes_on(row: int, step: int, loss: float) -> bool:
        if not math.isfinite(loss):
            return False
        action = scheduler.on_trial_result(None, _Trial(row), {"step": step, "loss": loss})
        return action != TrialScheduler.STOP and step < len(table.losses[row])

    for speed in SPEEDS.values():
        for _ in range(CARDS_OF_EACH):
            begin(EPOCH, speed)
    while due:
        now, _, speed, row, step = heapq.heappop(due)
        if step:
            loss = table.losses[row][step - 1]
            yield (now - EPOCH) / table.unit, loss
            if not goes_on(row, step, loss):
                begin(now, speed)
                continue
        then = now + table.seconds[row][step] / speed
        heapq.heappush(due, (then, next(turns), speed, row, step + 1))


def _rows(table: Table, plan: SearchPlan, seed: int) -> Iterator[int]:
    """In the order of hetero's random sampler."""
    first = [next(filter(None, tries(plan.space, wanted, seed))) for wanted in plan.warm]
    drawn = (point for point in random_points(ParamSpace(plan.space), seed) if point not in first)
    points = itertools.islice(itertools.chain(first, drawn), plan.n_points)
    return (table.rows[point["row"]] for point in points)
