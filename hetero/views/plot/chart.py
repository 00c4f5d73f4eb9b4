"""The numbers of a figure, before anything is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hetero.views.plot.groups import Groups, Place

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Series:
    """One colour in one panel. NaN stands for no value."""

    x: Numbers
    mean: Numbers
    std: Numbers
    # The x and y of single runs, where they have no mean since another run lacks a value.
    strays: Sequence[tuple[Numbers, Numbers]] = ()
    # The indices of the marks that are one run of a search whose best points were repeated.
    unrepeated: Sequence[int] = ()

    @property
    def values(self) -> Numbers:
        """All finite heights of its lines and marks."""
        values = np.concatenate([self.mean, *(y for _, y in self.strays)])
        return values[np.isfinite(values)]


@dataclass(frozen=True)
class XAxis:
    title: str
    log: bool = False
    # Whether it counts, so that only whole numbers get a tick.
    counts: bool = False
    # Labels by their places, if not any round number will do.
    ticks: dict[float, str] = field(default_factory=dict)
    # Whether the ticks are at 0, 1, 2 and so on, and stand for names.
    categories: bool = False


@dataclass(frozen=True)
class Chart:
    style: Literal["curves", "stairs", "joined marks", "marks", "scatter"]
    groups: Groups
    x: XAxis
    y_title: str
    series: dict[Place, Series]
    sentences: list[str]


def mean_and_std(rows: Numbers) -> tuple[Numbers, Numbers]:
    """Of each column. Both are NaN where any row is, so that no run drops out unseen."""
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (rows / len(rows)).sum(axis=0)
        std = rows.std(axis=0, ddof=1) if len(rows) > 1 else np.full_like(mean, np.nan)
    return mean, std
