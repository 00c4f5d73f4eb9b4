"""Made-up smooth problems with intervals, names and a condition: the steps until a good loss."""

import argparse
import math
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy

from benchmarks.replay.simulation import FirstFree
from benchmarks.search.race import ASHA, Over, race, search_of
from benchmarks.search.results import at_least, ratio
from hetero.config.space.dimensions import Dimension, Interval, Space, any_value
from hetero.config.space.searches import SearchPlan
from hetero.record.events import Event, Reported
from simulation.world import Task

STEPS = 50
POINTS = 1000
SCHEDULERS = {"asha": ASHA, "freeze_thaw": {"name": "freeze_thaw"}}
_NAMES = ("sgd", "adam", "lion")
_DIMENSIONS = (
    Dimension("optimizer", _NAMES),
    Dimension("lr", Interval(1e-5, 1, log=True)),
    Dimension("width", Interval(16, 1024, integer=True, log=True)),
    Dimension("dropout", Interval(0, 0.6)),
    Dimension("momentum", Interval(0, 0.99), when=(("optimizer", ("sgd",)),)),
    Dimension("decay", Interval(1e-7, 1e-1, log=True)),
    Dimension("layers", range(1, 9)),
    Dimension("warmup", Interval(0, 1)),
)


class Problem(Task):
    """A tilted bowl with ripples, whose lowest point differs by optimizer.

    A high rate and a small width learn fastest, wherever the best end lies, so curves cross.
    """

    def __init__(self, seed: int, keys: int) -> None:
        self.space = Space(_DIMENSIONS[:keys], _DIMENSIONS[:keys])
        generator = numpy.random.default_rng(seed)
        size = keys - 1
        centre = generator.uniform(0.2, 0.8, size)
        self._centres = {name: centre + generator.normal(0, 0.1, size) for name in _NAMES}
        self._floors = dict(zip(_NAMES, generator.uniform(0, 0.1, len(_NAMES)), strict=True))
        self._tilt = numpy.diag(generator.lognormal(0, 0.7, size))
        self._tilt += generator.normal(0, 0.2, (size, size))
        self._ripples = generator.normal(0, 6, size)

    def length(self, trial: int) -> int:
        return STEPS

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        noise = random.Random(f"{point} {step}").gauss(0, 0.002)
        return {"loss": self.loss(point, step) + noise}

    def loss(self, point: dict[str, Any], step: int) -> float:
        centre = self._centres[point["optimizer"]]
        places = numpy.array([_place(entry, point) for entry in self.space.dimensions[1:]])
        places = numpy.where(numpy.isnan(places), centre, places)
        bowl = math.log1p(((self._tilt @ (places - centre)) ** 2).sum())
        end = self._floors[point["optimizer"]] + bowl + 0.02 * math.sin(self._ripples @ places)
        time = 4 * math.exp(1.2 * (0.5 - places[0]) + 0.6 * (places[1] - 0.5))
        return end + (2 - end) / (1 + step / time) ** 2

    def threshold(self) -> float:
        """The last loss that 1% of random points beat."""
        generator = random.Random(0)
        points = (self.space.build(lambda d: any_value(d, generator)) for _ in range(3000))
        return float(numpy.quantile([self.loss(point, STEPS) for point in points], 0.01))


def _place(dimension: Dimension, point: dict[str, Any]) -> float:
    if dimension.name not in point:
        return math.nan
    scale = math.log if getattr(dimension.values, "log", False) else float
    low, high = map(scale, dimension.examples(2))
    return (scale(point[dimension.name]) - low) / (high - low)


def steps_to_a_good_loss(keys: int, method: str, seed: int) -> int:
    """Of all trials together, on two like cards."""
    problem = Problem(seed, keys)
    steps = 0
    threshold = problem.threshold()
    scheduler = {**SCHEDULERS[method], "max_t": STEPS}

    def observe(event: Event) -> None:
        nonlocal steps
        steps += isinstance(event, Reported)
        if isinstance(event, Reported) and event.metrics["loss"] <= threshold:
            raise Over

    plan = SearchPlan(problem.space, POINTS)
    search = search_of(plan, seed, sampler="random", scheduler=scheduler)
    race(search, problem, observe, policy=FirstFree, rethink_seconds=10, models=("V100",))
    return steps


def main(arguments: argparse.Namespace) -> None:
    pairs = []
    seeds = range(arguments.seeds or 20)
    with ProcessPoolExecutor() as pool:
        for keys in (3, 5, 8):
            runs = (partial(steps_to_a_good_loss, keys, method) for method in SCHEDULERS)
            theirs, ours = (list(pool.map(run, seeds)) for run in runs)
            pairs.append((theirs, ours))
            medians = f"ASHA {numpy.median(theirs):.0f}, freeze_thaw {numpy.median(ours):.0f}"
            print(f"  {keys} keys: {ratio(pairs[-1:])[1]}; median steps: {medians}", flush=True)
    at_least("ASHA's steps over ours, on made-up problems", ratio(pairs), 1.5)
