"""Tables of learning curves: each NAME_configs.csv with its NAME_curves.csv, and their replay."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy
import pandas
from numpy.typing import ArrayLike

from benchmarks.search.race import SPEEDS, Over, race
from hetero.config.space.dimensions import Dimension, Interval, Space, Wanted, params_of
from hetero.placement.capacity.ledger import Placement
from hetero.placement.policy import Policy
from hetero.record.events import Created, Event, Reported
from hetero.search.interface import Search
from simulation.world import EPOCH, Task

# Of the longest curve on a V100, where a table records no times.
WHOLE_SECONDS = 3 * 3600
# The constants of freeze_thaw were chosen on these. All other tables are reported apart.
TUNED_ON = (
    *("baker_alexnet", "baker_lstm", "nmt_ja", "taskset_gru", "plateau_decay", "plateau_stairs"),
    *("taskset_gru64", "taskset_irnn", "lora_bloomz_zh", "lora_xglm_fr"),
    *("lcbench_126026", "lcbench_167168"),
)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    # The hyperparameters, with a row for each curve.
    configs: pandas.DataFrame
    # For each row, by step. A loss is NaN from where the run diverged.
    losses: list[list[float]]
    seconds: list[list[float]]
    totals: list[int]
    # What a config for it might have had, by column.
    defaults: dict[str, float] = field(default_factory=dict)
    # The other tables of its folder that have the same columns.
    siblings: list["Table"] = field(default_factory=list, repr=False)
    # The folder that keeps its earlier sweeps, for other processes and later benchmarks.
    sweeps: Path | None = None

    @cached_property
    def max_t(self) -> int:
        return max(map(len, self.losses))

    def threshold(self, share: float) -> float:
        """The highest loss that is in the best `share` of the rows."""
        return float(self._lowest[self._best(share)[-1]])

    @cached_property
    def unit(self) -> float:
        """T: the median time of a whole run on a V100, over the best 5% of the rows."""
        return float(numpy.median([sum(self.seconds[row]) for row in self._best(0.05)]))

    @cached_property
    def rows(self) -> dict[str, int]:
        """By their values in `listed_space`. Spaces set equal rows apart."""
        found: dict[str, int] = {}
        for row, config in enumerate(self.configs.to_dict("records")):
            value = json.dumps([f"k{i}={v}" for i, v in enumerate(map(_plain, config.values()))])
            while value in found:
                value += " "
            found[value] = row
        return found

    @cached_property
    def listed_space(self) -> Space:
        """The rows, as a user lists them under `together`."""
        keys = tuple(f"k{index}" for index in range(self.configs.shape[1]))
        dimension = Dimension("row", tuple(self.rows), together=keys)
        return Space((dimension,), (dimension,))

    @cached_property
    def ranks(self) -> numpy.ndarray:
        ranks = self.configs.rank(method="dense").fillna(1) - 1
        return (ranks / ranks.max().clip(lower=1)).to_numpy()

    @cached_property
    def rank_space(self) -> Space:
        """For a sampler that needs intervals."""
        dimensions = tuple(Dimension(f"k{i}", Interval(0, 1)) for i in range(self.ranks.shape[1]))
        return Space(dimensions, dimensions)

    def params(self, row: int) -> Wanted:
        """The row's values, by their keys in `listed_space`."""
        return params_of(self.listed_space, {"row": list(self.rows)[row]})

    def places(self, values: Iterable[float]) -> numpy.ndarray:
        """A number for each column, on the scale of `ranks`. One outside counts as the end."""
        columns = zip(values, self._distinct, strict=True)
        return numpy.array(
            [numpy.interp(v, of, numpy.linspace(0, 1, len(of))) for v, of in columns]
        )

    def mirrored(self, params: Wanted) -> Wanted:
        """A row's values, with each column's range turned round."""
        columns = zip(params.items(), self._distinct, strict=True)
        return {key: of[-1 - of.index(value)] for (key, value), of in columns}

    def nearest(self, places: ArrayLike, used: Iterable[int] = ()) -> int:
        """The unused row whose `ranks` are nearest."""
        distances = ((self.ranks - places) ** 2).sum(axis=1)
        distances[list(used)] = numpy.inf
        return int(distances.argmin())

    def worst(self, share: float) -> numpy.ndarray:
        return numpy.setdiff1d(range(len(self.losses)), self._best(1 - share))

    @cached_property
    def _distinct(self) -> list[list[float]]:
        return [sorted(set(column.tolist())) for _, column in self.configs.items()]

    @cached_property
    def _lowest(self) -> numpy.ndarray:
        finite = ([loss for loss in curve if math.isfinite(loss)] for curve in self.losses)
        return numpy.array([min(curve, default=math.inf) for curve in finite])

    def _best(self, share: float) -> numpy.ndarray:
        return self._lowest.argsort(kind="stable")[: math.ceil(round(share * len(self.losses), 9))]


class Replay(Task):
    """Plays a table's rows back as trials."""

    start_seconds = 30.0

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = dict[int, int]()

    def length(self, trial: int) -> int:
        return len(self._table.losses[self._rows[trial]])

    def total(self, trial: int) -> int:
        return self._table.totals[self._rows[trial]]

    def seconds(self, trial: int, step: int, placement: Placement) -> float:
        return self._table.seconds[self._rows[trial]][step - 1] / SPEEDS[placement.group.name]

    def metrics(self, trial: int, point: dict[str, Any], step: int) -> dict[str, Any]:
        return {"loss": self._table.losses[self._rows[trial]][step - 1]}

    def play(
        self, search: Search, policy: type[Policy], cap: float, goal: float = -math.inf
    ) -> list[Event]:
        """A sweep's events, until a loss of `goal` is reported or `cap` T have passed."""
        table = self._table
        events = list[Event]()

        def observe(event: Event) -> None:
            events.append(event)
            if isinstance(event, Created):
                self._rows[event.trial] = self._row_of(event.point)
            is_good = isinstance(event, Reported) and event.metrics["loss"] <= goal
            if is_good or self.time_of(event) >= cap:
                raise Over

        race(search, self, observe, policy=policy, rethink_seconds=table.unit / table.max_t)
        return events

    def time_of(self, event: Event) -> float:
        """In T."""
        return (event.time - EPOCH) / self._table.unit

    def _row_of(self, point: dict[str, Any]) -> int:
        """A point of ranks goes to the nearest unused row."""
        if "row" in point:
            return self._table.rows[point["row"]]
        ranks = [point[dimension.name] for dimension in self._table.rank_space.dimensions]
        return self._table.nearest(ranks, self._rows.values())


@cache
def read_tables(
    folder: Path, defaults: Path | None = None, sweeps: Path | None = None
) -> list[Table]:
    """`defaults` is a file with the columns table, key and value."""
    paths = sorted(folder.glob("*_configs.csv"))
    if not paths:
        raise SystemExit(f"{folder} has no NAME_configs.csv. Give the folder with the tables.")
    tables = [_read(folder, path.name.removesuffix("_configs.csv"), sweeps) for path in paths]
    given = _frame(defaults, "table", "key", "value").to_dict("records") if defaults else []
    for table in tables:
        columns = table.configs.columns
        table.siblings.extend(t for t in tables if t != table and t.configs.columns.equals(columns))
        own = {line["key"]: line["value"] for line in given if line["table"] == table.name}
        if own and set(own) != set(columns):
            raise SystemExit(f"{defaults} must give {table.name} these keys: {', '.join(columns)}.")
        table.defaults.update((key, own[key]) for key in columns if own)
    return tables


def _read(folder: Path, name: str, sweeps: Path | None) -> Table:
    configs = _frame(folder / f"{name}_configs.csv", "config").set_index("config")
    curves = _frame(folder / f"{name}_curves.csv", "config", "step", "loss").sort_values("step")
    longest = int(curves.groupby("config").size().max())
    if "seconds" not in curves:
        curves["seconds"] = WHOLE_SECONDS / longest
    by_row = curves.groupby("config")[["loss", "seconds"]].agg(list)
    if lacking := list(configs.index.difference(by_row.index)):
        raise SystemExit(f"{name}_curves.csv has no step of config {lacking[0]}.")
    by_row = by_row.loc[configs.index]
    totals = configs.pop("total").tolist() if "total" in configs else [longest] * len(configs)
    return Table(
        name, configs, list(by_row["loss"]), list(by_row["seconds"]), totals, sweeps=sweeps
    )


def _frame(path: Path, *columns: str) -> pandas.DataFrame:
    if not path.is_file():
        raise SystemExit(f"{path} is missing.")
    frame = pandas.read_csv(path)
    if lacking := [column for column in columns if column not in frame]:
        raise SystemExit(f"{path} has no column {lacking[0]}, only: {', '.join(frame.columns)}.")
    return frame


def _plain(value: object) -> str:
    """As an override spells it."""
    if isinstance(value, str):
        return json.dumps(value)
    return "null" if pandas.isna(value) else str(value)
