"""One method on one table with one seed: the time until it reports a loss among the best."""

from collections.abc import Callable
from typing import Any

import numpy

from benchmarks.replay.simulation import FirstFree, WithoutSwaps
from benchmarks.search.peers import optuna_hyperband, syne_tune_cqr
from benchmarks.search.race import ASHA, SPEEDS, Over, race, search_of
from benchmarks.search.tables import Table
from hetero.config.space.searches import SearchPlan
from hetero.placement.capacity.ledger import Placement
from hetero.placement.policy import Policy
from hetero.record.events import Created, Event, Reported
from hetero.search.interface import Search
from simulation.world import EPOCH, Task

# In T. A run that takes longer has missed.
CAP = 20.0
SHARES = {"top1": 0.01, "top5": 0.05}


def _asha(table: Table, seed: int, sampler: str) -> Search:
    space = table.listed_space if sampler == "random" else table.rank_space
    scheduler = {**ASHA, "max_t": table.max_t, "grace_period": min(3, table.max_t)}
    keys = {"sampler": sampler, "scheduler": scheduler, "score": "best"}
    return search_of(SearchPlan(space, len(table.rows)), seed, **keys)


def _freeze_thaw(table: Table, seed: int) -> Search:
    scheduler = {"name": "freeze_thaw", "max_t": table.max_t}
    keys = {"sampler": "random", "scheduler": scheduler, "score": "best"}
    return search_of(SearchPlan(table.listed_space, len(table.rows)), seed, **keys)


METHODS: dict[str, Callable[[Table, int], Search]] = {
    "tune_asha": lambda table, seed: _asha(table, seed, "random"),
    "tpe_asha": lambda table, seed: _asha(table, seed, "tpe"),
    "freeze_thaw": _freeze_thaw,
}
PEERS = {"optuna_hyperband": optuna_hyperband, "syne_tune_cqr": syne_tune_cqr}
NO_SWAPS = "no_swaps"
# All other methods run on a pull queue.
_POLICIES = {"freeze_thaw": Policy, NO_SWAPS: WithoutSwaps}


class Replay(Task):
    """Plays a table's rows back as trials, and notes when a good loss is first reported."""

    start_seconds = 30.0

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = dict[int, int]()
        self._thresholds = {name: table.threshold(share) for name, share in SHARES.items()}
        self.times = dict.fromkeys(SHARES, CAP)

    def length(self, trial: int) -> int:
        return len(self._table.losses[self._rows[trial]])

    def total(self, trial: int) -> int:
        return self._table.totals[self._rows[trial]]

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        return self._table.seconds[self._rows[trial]][step - 1] / SPEEDS[placement.group.name]

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {"loss": self._table.losses[self._rows[trial]][step - 1]}

    def observe(self, event: Event) -> None:
        time = (event.time - EPOCH) / self._table.unit
        if isinstance(event, Created):
            self._rows[event.trial] = self._row_of(event.point)
        elif isinstance(event, Reported):
            for name, threshold in self._thresholds.items():
                if event.metrics["loss"] <= threshold:
                    self.times[name] = min(self.times[name], round(time, 4))
        if time >= CAP or self.times["top1"] < CAP:
            raise Over

    def _row_of(self, point: dict[str, Any]) -> int:
        """A point of ranks goes to the nearest unused row."""
        if "row" in point:
            return self._table.rows[point["row"]]
        ranks = [point[dimension.name] for dimension in self._table.rank_space.dimensions]
        distances = ((self._table.ranks - ranks) ** 2).sum(axis=1)
        distances[list(self._rows.values())] = numpy.inf
        return int(distances.argmin())


def run(table: Table, method: str, seed: int) -> dict[str, float]:
    searches = {**METHODS, **PEERS, NO_SWAPS: _freeze_thaw}
    search = searches[method](table, seed)
    task = Replay(table)
    policy = _POLICIES.get(method, FirstFree)
    race(search, task, task.observe, policy=policy, rethink_seconds=table.unit / table.max_t)
    return task.times
