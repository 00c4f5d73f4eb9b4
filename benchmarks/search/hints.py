"""What a user may know of a table beforehand: a config's defaults, or sweeps of its siblings.

Each function adds one hint to a plan, as a launch does. Points that run first go to their nearest
rows, since the space has no others.
"""

import fcntl
import itertools
import pickle
from dataclasses import replace
from functools import cache

import numpy

from benchmarks.search.race import freeze_thaw
from benchmarks.search.tables import Replay, Table
from hetero.config.space.dimensions import Wanted
from hetero.config.space.priors import EarlierSweep, Prior, Source
from hetero.config.space.searches import SearchPlan
from hetero.config.space.warm_start import POINTS_PER_FOLDER
from hetero.placement.policy import Policy
from hetero.record.ranking import Ranking

# Each seed moves each key of the defaults by noise of this deviation, in [0, 1].
DEFAULTS_NOISE = 0.15
# A table has so many earlier sweeps, each of so many T. The seeds take them in turn.
SWEEPS = 10
SWEEP_TIME = 5.0

# An earlier sweep's trials, and its best points.
Earlier = tuple[Source, list[Wanted]]


def no_hint(table: Table) -> SearchPlan:
    return SearchPlan(table.listed_space, len(table.rows))


def defaults(table: Table, seed: int) -> SearchPlan:
    places = table.places(table.defaults.values())
    moved = _generator(seed).normal(places, DEFAULTS_NOISE).clip(0, 1)
    return _with_defaults(table, table.nearest(moved))


def bad_defaults(table: Table, seed: int) -> SearchPlan:
    return _with_defaults(table, _generator(seed).choice(table.worst(0.25)))


def sibling(table: Table, seed: int) -> SearchPlan:
    return _with_sweeps(table, [_sweep(_sibling_of(table, seed), seed % SWEEPS)])


def four_siblings(table: Table, seed: int) -> SearchPlan:
    return _with_sweeps(table, [_sweep(other, seed % SWEEPS) for other in table.siblings[:4]])


def mirrored(table: Table, seed: int) -> SearchPlan:
    """A sibling's sweep that misleads: each of its ranges is turned round."""
    other = _sibling_of(table, seed)
    source, best = _sweep(other, seed % SWEEPS)
    trials = [replace(trial, params=other.mirrored(trial.params)) for trial in source.trials]
    return _with_sweeps(table, [(replace(source, trials=trials), list(map(other.mirrored, best)))])


def _generator(seed: int) -> numpy.random.Generator:
    """Another than that of a random sampler with this seed."""
    return numpy.random.default_rng([seed, 1])


def _with_defaults(table: Table, row: int) -> SearchPlan:
    params = table.params(row)
    return replace(no_hint(table), warm=(params,), prior=Prior(params))


def _with_sweeps(table: Table, sweeps: list[Earlier]) -> SearchPlan:
    """The best of each sweep runs first, then the second best of each, and so on."""
    sources, bests = zip(*sweeps, strict=True)
    points = filter(None, itertools.chain(*itertools.zip_longest(*bests)))
    rows = dict.fromkeys(table.nearest(table.places(point.values())) for point in points)
    return replace(
        no_hint(table), warm=tuple(map(table.params, rows)), prior=Prior(sources=sources)
    )


def _sibling_of(table: Table, seed: int) -> Table:
    return table.siblings[seed % SWEEPS % len(table.siblings)]


@cache
def _sweep(table: Table, number: int) -> Earlier:
    if table.sweeps is None:
        return _new_sweep(table, number)
    table.sweeps.mkdir(exist_ok=True)
    path = table.sweeps / f"{table.name}-{number}.pickle"
    with path.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # another process may be making it
        if not path.stat().st_size:
            file.write(pickle.dumps(_new_sweep(table, number)))
    return pickle.loads(path.read_bytes())


def _new_sweep(table: Table, number: int) -> Earlier:
    """A search with no hint. Its seed is no later search's, which would draw the same rows."""
    search = freeze_thaw(no_hint(table), table.max_t, seed=1_000_000 + number)
    sweep = EarlierSweep(Replay(table).play(search, Policy, SWEEP_TIME))
    best = Ranking(sweep.state, sweep.state.trials.values()).most_promising[:POINTS_PER_FOLDER]
    return sweep.source(name=table.name), [trial.params for trial in best]
