"""Bayesian least squares over named features."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Features = Mapping[Hashable, float]
# A feature's mean and standard deviation before any measurement.
Prior = Callable[[Hashable], tuple[float, float]]

# How far trials differ for reasons that no feature names, before any has been seen.
_FIRST_SCATTER = 0.25**2
_LEAST_SCATTER = 0.03**2


@dataclass(frozen=True)
class DataPoint:
    """One measurement, with its features and the variance of its error."""

    features: Features
    value: float
    variance: float
    # Its error also holds the scatter between trials, which is estimated in the fit.
    scattered: bool


class LinearFit:
    """A Bayesian linear fit, which predicts a value for any features and says how sure that is."""

    def __init__(self, rows: Sequence[DataPoint], prior: Prior) -> None:
        self._prior = prior
        self._index: dict[Hashable, int] = {}
        self.scatter = _FIRST_SCATTER
        cells = [
            (number, self._index.setdefault(name, len(self._index)), value)
            for number, row in enumerate(rows)
            for name, value in row.features.items()
        ]
        self._mean: list[float] = []
        if not cells:
            return
        numbers, columns, values = zip(*cells, strict=True)
        design = np.zeros((len(rows), len(self._index)))
        design[numbers, columns] = values
        mean, deviation = np.array([prior(name) for name in self._index]).T
        surprise = np.array([row.value for row in rows]) - design @ mean
        variance = np.array([row.variance for row in rows])
        scattered = np.array([row.scattered for row in rows])
        for _ in range(3):
            weight = 1 / (variance + scattered * self.scatter)
            weighted = design.T * weight
            self._covariance = np.linalg.inv(weighted @ design + np.diag(deviation**-2))
            shift = self._covariance @ (weighted @ surprise)
            leverage = (design @ self._covariance * weighted.T).sum(axis=1)
            # MacKay's update, with the first guess counted as one more trial.
            part = scattered * self.scatter * weight
            squares = ((part * (surprise - design @ shift)) ** 2).sum()
            freedom = (part * (1 - leverage)).sum()
            self.scatter = max(_LEAST_SCATTER, float((_FIRST_SCATTER + squares) / (1 + freedom)))
        self._mean = (mean + shift).tolist()

    def mean(self, features: Features) -> float:
        return sum(value * self._coefficient(name) for name, value in features.items())

    def deviation(self, features: Features) -> float:
        seen = [(self._index[name], x) for name, x in features.items() if name in self._index]
        variance = sum(
            (x * self._prior(name)[1]) ** 2
            for name, x in features.items()
            if name not in self._index
        )
        variance += sum(x * y * self._covariance.item(i, j) for i, x in seen for j, y in seen)
        return math.sqrt(max(variance, 0))

    def _coefficient(self, name: Hashable) -> float:
        if name in self._index:
            return self._mean[self._index[name]]
        return self._prior(name)[0]


def difference(first: Features, second: Features) -> Features:
    found = {name: first.get(name, 0) - second.get(name, 0) for name in {**first, **second}}
    return {name: value for name, value in found.items() if value}
