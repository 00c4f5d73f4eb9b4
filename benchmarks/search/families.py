"""Made-up curves whose early steps may mislead: how good the winner of a whole search is.

Its peer is random search that runs each point to its end, with as many steps in all.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy
from numpy import exp
from scipy.special import expit

from benchmarks.replay.simulation import FirstFree
from benchmarks.search.race import freeze_thaw, race
from benchmarks.search.results import resampled, with_interval
from benchmarks.search.runs import Run, chosen, run_all
from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.config.space.searches import SearchPlan
from hetero.record.events import Event, Reported
from hetero.record.ranking import Ranking
from simulation.world import Task

Array = numpy.ndarray
T = 50
PLACES = 4
TRIALS = (40, 8)
# The mean of `run("normal", 40, seed)["steps"]` over seeds 0 to 99, with the search of release
# 4e7dbc6 in place of today's. It must be measured again if this file changes what a run is.
RELEASE_STEPS = 383
# The constants of freeze_thaw were chosen on these.
TUNED_ON = ("normal", "warmup", "grok", "decay", "rl", "ties", "decay6")


# Each takes the step, the two keys, and their distance from the best point.


def _normal(s: int, x: Array, y: Array, q: Array) -> Any:
    return 0.1 + 0.5 * q + 1 / (1 + s / 2)


def _warmup(s: int, x: Array, y: Array, q: Array) -> Any:
    fall = 2 * (1 - 0.002 * s) * exp(-numpy.maximum(0, s - 0.3 * T * (1 - q)) / 4)
    return 0.1 + 0.5 * q + fall + 0.3 * (1 - q) * exp(-s / 10)


def _late_fall(s: int, x: Array, q: Array, falls: Array) -> Any:
    return 1 + 0.1 * x + 0.5 / s - falls * (0.9 - 0.6 * q) * expit(s - T * (0.55 + 0.25 * q))


def _grok(s: int, x: Array, y: Array, q: Array) -> Any:
    return _late_fall(s, x, q, x > 0.6)


def _hidden(s: int, x: Array, y: Array, q: Array) -> Any:
    return _late_fall(s, x, q, abs(y - 0.4) < 0.1)


def _decay(s: int, x: Array, y: Array, q: Array) -> Any:
    rate = 0.1 ** ((s > 0.6 * T) + (s > 0.8 * T))
    return 0.1 + 0.3 * q + 0.6 * x * rate + exp(-s * (0.15 + x))


def _rl(s: int, x: Array, y: Array, q: Array) -> Any:
    return 1 - (1 - q) * (1 - exp(-s / 15))


def _double(s: int, x: Array, y: Array, q: Array) -> Any:
    hump = 0.6 * x * exp(-(((s - 0.3 * T) / (0.15 * T)) ** 2))
    return 0.1 + 0.5 * q + 1 / (1 + s) + hump + 0.4 * x * (1 - s / T)


def _ties(s: int, x: Array, y: Array, q: Array) -> Any:
    return numpy.round(_normal(s, x, y, q), 1)


def _warmdead(s: int, x: Array, y: Array, q: Array) -> Any:
    return numpy.where(y > 0.8, 3 + 0.1 * x, _warmup(s, x, y, q))


def _cross(s: int, x: Array, y: Array, q: Array) -> Any:
    end = 0.1 + 0.4 * x + 0.2 * abs(y - 0.4) + 4 * numpy.maximum(0, 0.1 - x)
    return end + exp(-s * (0.06 + 0.5 * x))


def _chance(s: int, x: Array, y: Array, q: Array) -> Any:
    return 0.75 - (0.45 - 0.35 * q) * (1 - exp(-max(0, s - 10) / 8))


@dataclass(frozen=True)
class Family:
    formula: Callable[[int, Array, Array, Array], Array]
    # The deviation of a report.
    noise: float = 0.003
    # Keys beside x and y, which have no effect.
    idle_keys: int = 0
    # With 40 trials: by how many points the winner's percentile may be worse than random's.
    allowance: float = 0

    @property
    def space(self) -> Space:
        keys = ("x", "y", *(f"idle{index}" for index in range(self.idle_keys)))
        dimensions = tuple(Dimension(key, Interval(0, 1)) for key in keys)
        return Space(dimensions, dimensions)

    def loss(self, x: Any, y: Any, step: int = T) -> Array:
        """Without noise."""
        return self.formula(step, x, y, numpy.minimum(1, numpy.hypot(x - 0.7, y - 0.4) / 0.8))

    def percentile(self, loss: Array) -> Array:
        """The percentage of all points that end lower."""
        return 100 * self._ends.searchsorted(loss) / len(self._ends)

    def random_search(self, steps: Array) -> Array:
        """The winner's mean percentile for each budget, interpolated between whole runs."""
        generator = numpy.random.default_rng(0)
        draws = numpy.arange(50_000)
        counts = range(1, math.ceil(max(steps) / T) + 1)
        losses = generator.choice(self._ends, (len(draws), len(counts)))
        reports = generator.normal(losses, self.noise)
        winners = (losses[draws, reports[:, :count].argmin(axis=1)] for count in counts)
        return numpy.interp(steps / T, counts, [self.percentile(won).mean() for won in winners])

    @cached_property
    def _ends(self) -> Array:
        x, y = numpy.random.default_rng(0).random((2, 200_000))
        return numpy.sort(self.loss(x, y))


FAMILIES = {
    "normal": Family(_normal),
    "warmup": Family(_warmup),
    "grok": Family(_grok, allowance=4),
    "decay": Family(_decay),
    "rl": Family(_rl, noise=0.15),
    "double": Family(_double),
    "ties": Family(_ties, noise=0),
    "warmdead": Family(_warmdead),
    "hidden": Family(_hidden, allowance=8),
    "cross": Family(_cross),
    "chance": Family(_chance, noise=0.015),
    "decay6": Family(_decay, idle_keys=4),
    "warmup6": Family(_warmup, idle_keys=4),
    "grok6": Family(_grok, idle_keys=4, allowance=4),
}


class FamilyTask(Task):
    """Reports a family's loss, with noise that is the same when a restart repeats a step."""

    def __init__(self, family: Family, seed: int) -> None:
        self._family = family
        self._seed = seed

    def length(self, trial: int) -> int:
        return T

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        loss = self._family.loss(point["x"], point["y"], step)
        generator = numpy.random.default_rng([self._seed, trial, step])
        return {"loss": float(generator.normal(loss, self._family.noise))}


def run(name: str, trials: int, seed: int) -> dict[str, float]:
    """One whole search with no hint: its winner's percentile, and the steps of all its trials."""
    family = FAMILIES[name]
    steps = 0

    def observe(event: Event) -> None:
        nonlocal steps
        steps += isinstance(event, Reported)

    state = race(
        freeze_thaw(SearchPlan(family.space, trials), T, seed, score="last"),
        FamilyTask(family, seed),
        observe,
        policy=FirstFree,
        rethink_seconds=10,
        models=("V100",),
        cards_of_each=PLACES,
        score="last",
    )
    [(winner, _)] = Ranking(state, state.trials.values()).winners
    loss = family.loss(winner.point["x"], winner.point["y"])
    return {"percentile": float(family.percentile(loss)), "steps": steps}


def _show(runs: Sequence[Run], trials: int) -> None:
    # By family: our percentile, random's and the steps, each with its bootstrap samples.
    found = dict[str, Array]()
    verdicts = dict[str, str]()
    for index, (name, family) in enumerate(FAMILIES.items()):
        own = [run for run in runs if run["family"] == name]
        if not own:
            continue
        steps = numpy.array([run["steps"] for run in own])
        columns = ([run["percentile"] for run in own], family.random_search(steps), steps)
        found[name] = numpy.array([resampled(column, index) for column in columns])
        ours, random, _ = found[name][:, 0]
        most = random + family.allowance if trials == max(TRIALS) else 1.2 * random
        verdicts[name] = f"{len(own):<7}{most:.2f} {'met' if ours <= most else 'MISSED'}"
    groups = {name: [name] for name in found} | {
        "tuned on": [name for name in found if name in TUNED_ON],
        "not tuned on": [name for name in found if name not in TUNED_ON],
    }
    print(f"  Simulated: {trials} trials on {PLACES} like cards. The winner's mean percentile:")
    print(f"  {'':14}{'freeze_thaw':24}{'random, run whole':24}{'steps':24}seeds  target")
    for label, members in groups.items():
        if members:
            ours, random, steps = numpy.mean([found[name] for name in members], axis=0)
            cells = (with_interval(ours), with_interval(random), with_interval(steps, 0))
            print(f"  {label:14}" + "".join(f"{c:24}" for c in cells) + verdicts.get(label, ""))
    if trials == max(TRIALS) and "normal" in found:
        over = found["normal"][2] / RELEASE_STEPS
        print(
            f"  steps on normal, over the {RELEASE_STEPS} recorded for the last release: "
            f"{with_interval(over)} (target: 1.5) {'met' if over[0] <= 1.5 else 'MISSED'}"
        )


def main(arguments: argparse.Namespace) -> None:
    wanted = [
        {"family": name, "trials": trials, "seed": seed}
        for seed in range(arguments.seeds or 100)
        for name in chosen(FAMILIES, arguments)
        for trials in TRIALS
    ]
    runs = run_all(run, wanted, arguments)
    for trials in TRIALS:
        _show([run for run in runs if run["trials"] == trials], trials)
