"""Whether two cells of a table differ by more than the luck of their seeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hetero.record.ranking import mean_of
from hetero.views.runs.selection import Selection
from hetero.views.runs.sweeps import Sweeps
from hetero.views.t_tests import Samples, TTest, TTests
from hetero.views.table.cells import CellKey, Table
from hetero.views.wording.names import names_a_seed
from hetero.views.wording.notation import identity

LEVEL = 0.05
# Values that are closer than this part of their size differ only by rounding.
_ROUNDING = 1e-12


class Pair(NamedTuple):
    """A cell, and the one that it is compared with in a metric."""

    metric: str
    cell: CellKey
    reference: CellKey


@dataclass(frozen=True)
class Difference:
    """A cell's mean minus another's."""

    value: float
    is_paired: bool
    # The keys whose values stand in for seeds, where the runs have only one.
    over: tuple[str, ...]
    # Whether a cell has only one seed. If neither has, no `test` means that nothing varies.
    lacks_seeds: bool
    # As in `Selection.candidates`, of the cell that had more.
    candidates: int
    test: TTest | None = None

    @property
    def p_after_choice(self) -> float:
        """The best of k equal points would pass a test up to k times as often as one."""
        return self.test.p * self.candidates if self.test else math.inf


def compare(table: Table, pairs: Sequence[Pair], t_tests: TTests) -> dict[Pair, Difference]:
    """For the pairs in which both cells have a value."""
    found = {}
    testable = {}
    for pair in pairs:
        cells = (table.cells[pair.cell], table.cells[pair.reference])
        over, own, other = _replicates(table.sweeps, pair.metric, *cells)
        if not (own and other):
            continue
        is_paired = own.keys() == other.keys()
        values = [own[seed] for seed in (other if is_paired else own)]
        samples = Samples(values, list(other.values()), is_paired)
        lacks_seeds = min(len(own), len(other)) < 2
        value = mean_of(samples.values) - mean_of(samples.reference)
        candidates = max(cell.candidates for cell in cells)
        found[pair] = Difference(value, is_paired, over, lacks_seeds, candidates)
        if not lacks_seeds and _varies(samples):
            testable[pair] = samples
    for pair, test in zip(testable, t_tests(list(testable.values())), strict=True):
        if all(map(math.isfinite, test)):
            found[pair] = replace(found[pair], test=test)
    return found


def holding_after_holm(differences: dict[Pair, Difference]) -> set[Pair]:
    """Those that hold with a chance of at most `LEVEL` that any of them is luck."""
    tested = [pair for pair in differences if differences[pair].test]
    tested.sort(key=lambda pair: differences[pair].p_after_choice)
    holding = set()
    for rank, pair in enumerate(tested):
        if differences[pair].p_after_choice * (len(tested) - rank) > LEVEL:
            break
        holding.add(pair)
    return holding


def _replicates(
    sweeps: Sweeps, metric: str, cell: Selection, other: Selection
) -> tuple[tuple[str, ...], dict[str, float], dict[str, float]]:
    """Each cell's value by seed, with the keys that stand in for seeds, if any have to.

    Runs of one seed share their luck, as on several data sets. So together they are one value.
    """
    seed_keys = [key for key in {*cell.pooled_over, *other.pooled_over} if names_a_seed(key)]
    by_seed = [_means_by(sweeps, metric, one, seed_keys) for one in (cell, other)]
    shared = tuple(key for key in cell.pooled_over if key in other.pooled_over)
    if shared and max(map(len, by_seed)) < 2:
        return (
            shared,
            _means_by(sweeps, metric, cell, shared),
            _means_by(sweeps, metric, other, shared),
        )
    return (), by_seed[0], by_seed[1]


def _means_by(
    sweeps: Sweeps, metric: str, cell: Selection, keys: Sequence[str]
) -> dict[str, float]:
    values = defaultdict[str, list[float]](list)
    for run in cell.runs:
        for value in run.sweep.scores.sample([run.trial], metric).values:
            values[identity([run.trial.seed, *(sweeps.value(run, key) for key in keys)])].append(
                value
            )
    return {seed: mean_of(some) for seed, some in values.items()}


def _varies(samples: Samples) -> bool:
    """Without any spread, a t-test would be certain of any difference."""
    values, reference, is_paired = samples
    spread = [values, reference]
    if is_paired:
        spread = [[one - other for one, other in zip(values, reference, strict=True)]]
    size = max(map(abs, (*values, *reference)))
    return any(max(some) - min(some) > _ROUNDING * size for some in spread)
