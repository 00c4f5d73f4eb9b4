"""One Gaussian process over points and rungs.

Two scores are alike by (shared * their points' likeness + (1 - shared) * same trial), times
exp(-|difference of the rungs' times| / memory). Points are alike by a Matern-5/2 kernel and by a
quadratic trend. An offset and the hints add linear terms, which don't fade between rungs.

A row has a point's encoding, and after that a column for each hint.
"""

import math
from dataclasses import dataclass

import numpy
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from hetero.search.freeze_thaw.encoding import Array

TREND = 0.2
# The means and variances of the priors: of a log length, the log memory, the logit of shared, the
# log noise, and the weight of the hints.
LENGTH = 0.3
LENGTH_VARIANCE = 1.0
MEMORY = 6.0
MEMORY_VARIANCE = 0.25
SHARED_LOGIT = 2.2
SHARED_VARIANCE = 1.0
NOISE = 0.05
NOISE_VARIANCE = 1.0
HINT = 0.6
HINT_VARIANCE = 0.25


@dataclass(frozen=True)
class KernelParameters:
    """The hyperparameters of the process, which a refit chooses."""

    # For each key: how far apart two values must be for their scores to have little in common.
    lengths: tuple[float, ...]
    memory: float
    shared: float
    noise: float

    @classmethod
    def prior(cls, keys: int) -> "KernelParameters":
        return cls((LENGTH * math.sqrt(keys),) * keys, MEMORY, float(expit(SHARED_LOGIT)), NOISE)


@dataclass(frozen=True)
class Observations:
    """The scores of some trials, as the process is given them."""

    # A row for each trial, and for each column of the encoding the key that it belongs to.
    rows: Array
    owners: Array
    # For each observation: its trial's row, and its rung's time. That of the last rung is 0.
    trials: Array
    times: Array
    # There may be fewer: the last observations are still to be made.
    scores: Array


class _Inputs:
    """Rows, split into what the kernel's parts take."""

    def __init__(self, rows: Array, columns: int) -> None:
        self.encoded = rows[:, :columns]
        centred = self.encoded - 0.5
        powers = [math.sqrt(12) * centred, (12 * centred**2 - 1) / math.sqrt(0.8)]
        self.trend = numpy.hstack(powers) * math.sqrt(TREND / max(1, 2 * columns))
        hints = rows[:, columns:]
        count = hints.shape[1]
        hint = hints.sum(axis=1) / max(1, count)
        self.mean = HINT * hint
        # Scores are ranks among the tried points, so their zero drifts: hence the offset.
        linear = [numpy.ones(len(rows)), math.sqrt(HINT_VARIANCE) * hint]
        if count > 1:
            linear += list(math.sqrt(HINT_VARIANCE / count) * hints.T)
        self.linear = numpy.column_stack(linear)


class Posterior:
    """Predicts scores at the last rung.

    An observation that is still to be made narrows the spread near it and leaves the mean, so
    that trials which start together don't all go to one place.
    """

    def __init__(self, sample: Observations, parameters: KernelParameters) -> None:
        self._shared = parameters.shared
        self._lengths = numpy.array(parameters.lengths)[sample.owners]
        self._inputs = inputs = _Inputs(sample.rows, len(sample.owners))
        self._among = self._alike(inputs, numpy.float64)
        self._among[numpy.diag_indices_from(self._among)] += 1 - parameters.shared
        times, rungs = numpy.unique(sample.times, return_inverse=True)
        kernel = _spread(self._among, sample.trials)
        kernel *= _spread(numpy.exp(-_gaps(times) / parameters.memory), rungs)
        linear = inputs.linear[sample.trials]
        kernel += linear @ linear.T
        factor = _factor(kernel, parameters.noise)
        # A prediction meets all of a trial's observations alike, so they are summed by trial.
        links = numpy.zeros((len(sample.trials), len(sample.rows)))
        links[numpy.arange(len(links)), sample.trials] = numpy.exp(sample.times / parameters.memory)
        known = len(sample.scores)
        residuals = -inputs.mean[sample.trials]
        residuals[:known] += sample.scores
        right = numpy.column_stack([links, linear, residuals])
        whitened = solve_triangular(factor, right, lower=True, check_finite=False)
        self._weights = whitened[:known, :-1].T @ whitened[:known, -1]
        self._explained = whitened[:, :-1].T @ whitened[:, :-1]

    def of_trials(self) -> tuple[Array, Array]:
        """The means and the deviations, for the sample's own rows."""
        return self._predict(self._inputs, self._among)

    def of_new(self, rows: Array) -> tuple[Array, Array]:
        """In single precision, which takes a third of the time."""
        inputs = _Inputs(rows, len(self._lengths))
        return self._predict(inputs, self._alike(inputs, numpy.float32))

    def distances_to_nearest(self, rows: Array) -> Array:
        """From each row to the sample's, in lengths."""
        distances: Array = self._distances(rows[:, : len(self._lengths)]).min(axis=1)
        return distances

    def _distances(self, encoded: Array) -> Array:
        distances: Array = cdist(encoded / self._lengths, self._inputs.encoded / self._lengths)
        return distances

    def _alike(self, inputs: _Inputs, precision: type) -> Array:
        alike = _matern(self._distances(inputs.encoded).astype(precision))
        alike *= 1 - TREND
        alike += inputs.trend.astype(precision) @ self._inputs.trend.T.astype(precision)
        alike *= self._shared
        return alike

    def _predict(self, inputs: _Inputs, alike: Array) -> tuple[Array, Array]:
        links = numpy.hstack([alike, inputs.linear.astype(alike.dtype)])
        trend = self._shared * ((inputs.trend**2).sum(axis=1) - TREND)
        variance = 1 + trend + (inputs.linear**2).sum(axis=1)
        variance -= numpy.einsum("ij,ij->i", links @ self._explained.astype(alike.dtype), links)
        mean = inputs.mean + links @ self._weights.astype(alike.dtype)
        return mean, numpy.sqrt(numpy.maximum(variance, 1e-4))


def fit(sample: Observations, keys: int) -> KernelParameters:
    """The most probable parameters, rounded as the journal keeps them."""
    lengths = numpy.log(KernelParameters.prior(keys).lengths)
    centre = numpy.array([*lengths, math.log(MEMORY), math.log(NOISE), SHARED_LOGIT])
    others = [MEMORY_VARIANCE, NOISE_VARIANCE, SHARED_VARIANCE]
    variances = numpy.array([LENGTH_VARIANCE] * keys + others)
    inputs = _Inputs(sample.rows[sample.trials], len(sample.owners))
    residuals = sample.scores - inputs.mean
    trend = inputs.trend @ inputs.trend.T
    linear = inputs.linear @ inputs.linear.T
    gaps = _gaps(sample.times)
    same = sample.trials[:, None] == sample.trials
    squares = numpy.zeros((keys, *gaps.shape))
    for key in range(keys):
        columns = inputs.encoded[:, sample.owners == key]
        squares[key] = cdist(columns, columns, "sqeuclidean")

    def loss(logs: Array) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        scales = numpy.exp(-2 * logs[:keys])
        memory, noise = numpy.exp(logs[keys:-1])
        shared = expit(logs[-1])
        distances = numpy.sqrt(numpy.tensordot(scales, squares, 1))
        near = (1 - TREND) * _matern(distances) + trend
        fading = numpy.exp(-gaps / memory)
        kernel = (shared * near + (1 - shared) * same) * fading
        factor = _factor(kernel + linear, noise)
        inverse = cho_solve((factor, True), numpy.eye(len(gaps)), check_finite=False)
        weights = inverse @ residuals
        pull = (inverse - numpy.outer(weights, weights)) / 2
        far = math.sqrt(5) * distances
        by_square = pull * fading * shared * (1 - TREND) * 5 / 3 * (1 + far) * numpy.exp(-far)
        gradient = [
            *(scales * numpy.tensordot(squares, by_square, 2)),
            (pull * kernel * gaps).sum() / memory,
            pull.trace() * noise,
            (pull * (near - same) * fading).sum() * shared * (1 - shared),
        ]
        surprise = (logs - centre) / variances
        misfit = weights @ residuals / 2 + numpy.log(factor.diagonal()).sum()
        return misfit + surprise @ (logs - centre) / 2, gradient + surprise

    bounds = [(value - 4, value + 4) for value in centre]
    options = {"maxiter": 30, "ftol": 1e-4}
    logs = minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    exact = (*numpy.exp(logs[:-1]), expit(logs[-1]))
    *found, memory, noise, shared = (float(f"{value:.4g}") for value in exact)
    return KernelParameters(tuple(found), memory, shared, noise)


def _matern(distances: Array) -> Array:
    """The Matern-5/2 kernel. The cap keeps products clear of subnormal numbers, which are slow."""
    far = numpy.minimum(math.sqrt(5) * distances, 20)
    alike: Array = numpy.exp(-far)
    alike *= 1 + far * (1 + far / 3)
    return alike


def _spread(square: Array, places: Array) -> Array:
    """Those rows and columns. Two takes are quicker than one index by both."""
    return square.take(places, axis=1).take(places, axis=0)


def _gaps(times: Array) -> Array:
    gaps: Array = numpy.abs(times[:, None] - times)
    return gaps


def _factor(kernel: Array, noise: float) -> Array:
    kernel[numpy.diag_indices_from(kernel)] += noise
    factor: Array = cholesky(kernel, lower=True, overwrite_a=True, check_finite=False)
    return factor
