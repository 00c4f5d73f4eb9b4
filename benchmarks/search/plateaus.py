"""Made-up tables like fine-tuning runs: a quick fall, a long and noisy plateau, and a late gain.

A row's plateau says much about its end, though not all. So halving at fixed rungs works, and
waiting only for trials that still improve doesn't.
"""

import argparse
from collections.abc import Callable
from functools import cache

import numpy
import pandas
from scipy.signal import lfilter
from scipy.special import expit

from benchmarks.search.results import compare
from benchmarks.search.tables import WHOLE_SECONDS, Table

Array = numpy.ndarray
ROWS = 1000


# Each gives the share of the late gain that is made, by the run's progress and a row's pace.


def _decay(progress: Array, pace: Array) -> Array:
    """The learning rate is cut twice."""
    return 0.7 * (progress > 0.6) + 0.3 * (progress > 0.85)


def _stairs(progress: Array, pace: Array) -> Array:
    """Two skills are learned suddenly, sooner at a higher pace."""
    onsets = (0.7 - 0.1 * pace, 0.95 - 0.1 * pace)
    return numpy.mean([expit(50 * (progress - onset)) for onset in onsets], axis=0)


def _rebound(progress: Array, pace: Array) -> Array:
    """It overfits a little, and then descends a second time."""
    return expit(15 * (progress - 0.75 + 0.1 * pace)) - 0.4 * pace * numpy.sin(numpy.pi * progress)


def _anneal(progress: Array, pace: Array) -> Array:
    """The learning rate is constant, and falls to zero in the last third."""
    return numpy.maximum(0, 3 * progress - 2)


# The late gain's shape, and the numbers of keys and of steps.
_TABLES: dict[str, tuple[Callable[[Array, Array], Array], int, int]] = {
    "plateau_decay": (_decay, 4, 40),
    "plateau_stairs": (_stairs, 5, 50),
    "plateau_rebound": (_rebound, 4, 50),
    "plateau_anneal": (_anneal, 6, 40),
}


@cache
def made_up_tables() -> list[Table]:
    return [_table(name, seed) for seed, name in enumerate(_TABLES)]


def _table(name: str, seed: int) -> Table:
    gained, keys, length = _TABLES[name]
    generator = numpy.random.default_rng(seed)
    points = generator.random((ROWS, keys)).round(4)
    # The first key acts as a learning rate does: a higher one is faster, and noisier.
    pace = points[:, :1]
    steps = numpy.arange(1, length + 1)

    tilt = numpy.diag(generator.lognormal(0, 0.5, keys)) + generator.normal(0, 0.2, (keys, keys))
    offsets = (points - generator.uniform(0.25, 0.75, keys)) @ tilt
    bowl = numpy.log1p((offsets**2).sum(axis=1, keepdims=True))
    plateau = 2.4 + 0.5 * bowl + generator.normal(0, 0.01, (ROWS, 1))
    fall = 1.2 * numpy.exp(-steps / (1.3 - 0.6 * pace))
    gain = 0.12 + 0.1 * points[:, 1:2] + generator.normal(0, 0.01, (ROWS, 1))
    # An evaluation is much like the one before it.
    noise = lfilter([0.8], [1, -0.6], generator.normal(0, 0.012 * (1 + pace), (ROWS, length)))
    losses = plateau + fall - gain * gained(steps / length, pace) + noise

    seconds = [[WHOLE_SECONDS / length] * length] * ROWS
    return Table(name, pandas.DataFrame(points), losses.round(4).tolist(), seconds, [length] * ROWS)


def main(arguments: argparse.Namespace) -> None:
    compare(made_up_tables, ["tune_asha", "freeze_thaw"], arguments)
