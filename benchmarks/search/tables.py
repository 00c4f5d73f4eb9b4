"""Tables of learning curves: each NAME_configs.csv with its NAME_curves.csv."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy
import pandas

from hetero.config.space.dimensions import Dimension, Interval, Space

# Of the longest curve on a V100, where a table records no times.
WHOLE_SECONDS = 3 * 3600
# The constants of freeze_thaw were chosen on these. All other tables are reported apart.
TUNED_ON = ("baker_alexnet", "baker_lstm", "nmt_ja", "taskset_gru")


@dataclass(frozen=True)
class Table:
    name: str
    # The hyperparameters, with a row for each curve.
    configs: pandas.DataFrame
    # For each row, by step. A loss is NaN from where the run diverged.
    losses: list[list[float]]
    seconds: list[list[float]]
    totals: list[int]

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

    @cached_property
    def _lowest(self) -> numpy.ndarray:
        finite = ([loss for loss in curve if math.isfinite(loss)] for curve in self.losses)
        return numpy.array([min(curve, default=math.inf) for curve in finite])

    def _best(self, share: float) -> numpy.ndarray:
        return self._lowest.argsort(kind="stable")[: math.ceil(round(share * len(self.losses), 9))]


def read_tables(folder: Path) -> list[Table]:
    paths = sorted(folder.glob("*_configs.csv"))
    if not paths:
        raise SystemExit(f"{folder} has no NAME_configs.csv. Give the folder with the tables.")
    return [_read(folder, path.name.removesuffix("_configs.csv")) for path in paths]


def _read(folder: Path, name: str) -> Table:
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
    return Table(name, configs, list(by_row["loss"]), list(by_row["seconds"]), totals)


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
