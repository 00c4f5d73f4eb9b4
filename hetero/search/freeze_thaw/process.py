"""One Gaussian process over points and rungs.

Two scores are alike by (shared * Matern-5/2 of the points + (1 - shared) * same trial), times
exp(-|difference of the rungs' times| / memory).
"""

import math
from dataclasses import dataclass

import numpy
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from hetero.search.freeze_thaw.encoding import Array

NOISE = 0.03
# The means and variances of the priors: of a log length, the log memory and the logit of shared.
LENGTH = 0.3
LENGTH_VARIANCE = 1.0
MEMORY = 6.0
MEMORY_VARIANCE = 0.25
SHARED_LOGIT = 1.0
SHARED_VARIANCE = 1.0


@dataclass(frozen=True)
class KernelParameters:
    """The hyperparameters of the process, which a refit chooses."""

    # For each key: how far apart two values must be for their scores to have little in common.
    lengths: tuple[float, ...]
    memory: float = MEMORY
    shared: float = float(expit(SHARED_LOGIT))

    @classmethod
    def prior(cls, keys: int) -> "KernelParameters":
        return cls((LENGTH * math.sqrt(keys),) * keys, MEMORY)


@dataclass(frozen=True)
class Observations:
    """The scores of some trials, as the process is given them."""

    # A row for each trial, and for each column the key that it belongs to.
    rows: Array
    owners: Array
    # For each observation: its trial's row, and its rung's time. That of the last rung is 0.
    trials: Array
    times: Array
    # There may be fewer: the last observations are still to be made.
    scores: Array


class Posterior:
    """Predicts scores at the last rung.

    An observation that is still to be made narrows the spread near it and leaves the mean, so
    that trials which start together don't all go to one place.
    """

    def __init__(self, sample: Observations, parameters: KernelParameters) -> None:
        self._shared = parameters.shared
        known = len(sample.scores)
        self._lengths = numpy.array(parameters.lengths)[sample.owners]
        self._rows = sample.rows / self._lengths
        self._among = parameters.shared * _matern(cdist(self._rows, self._rows))
        self._among[numpy.diag_indices_from(self._among)] = 1
        times, rungs = numpy.unique(sample.times, return_inverse=True)
        kernel = _spread(self._among, sample.trials)
        kernel *= _spread(numpy.exp(-_gaps(times) / parameters.memory), rungs)
        factor = _factor(kernel)
        # A prediction meets all of a trial's observations alike, so they are summed by trial.
        links = numpy.zeros((len(sample.trials), len(sample.rows)))
        links[numpy.arange(len(links)), sample.trials] = numpy.exp(sample.times / parameters.memory)
        whitened = solve_triangular(factor, links, lower=True, check_finite=False)
        scores = solve_triangular(factor[:known, :known], sample.scores, lower=True)
        self._weights = whitened[:known].T @ scores
        self._explained = whitened.T @ whitened

    def of_trials(self) -> tuple[Array, Array]:
        """The means and the deviations, for the sample's own rows."""
        return self._predict(self._among)

    def of_new(self, rows: Array) -> tuple[Array, Array]:
        """In single precision, which takes a third of the time."""
        distances = cdist(rows / self._lengths, self._rows).astype(numpy.float32)
        return self._predict(self._shared * _matern(distances))

    def distances_to_nearest(self, rows: Array) -> Array:
        """From each row to the sample's, in lengths."""
        distances: Array = cdist(rows / self._lengths, self._rows).min(axis=1)
        return distances

    def _predict(self, alike: Array) -> tuple[Array, Array]:
        weights = self._weights.astype(alike.dtype)
        explained = self._explained.astype(alike.dtype)
        variance = 1 - numpy.einsum("ij,ij->i", alike @ explained, alike)
        return alike @ weights, numpy.sqrt(numpy.maximum(variance, 1e-6))


def fit(sample: Observations, keys: int) -> KernelParameters:
    """The most probable parameters, rounded as the journal keeps them."""
    prior = KernelParameters.prior(keys)
    centre = numpy.array([*numpy.log(prior.lengths), math.log(MEMORY), SHARED_LOGIT])
    variances = numpy.array([LENGTH_VARIANCE] * keys + [MEMORY_VARIANCE, SHARED_VARIANCE])
    rows = sample.rows[sample.trials]
    gaps = _gaps(sample.times)
    same = sample.trials[:, None] == sample.trials
    squares = numpy.zeros((keys, len(rows), len(rows)))
    for key in range(keys):
        columns = rows[:, sample.owners == key]
        squares[key] = cdist(columns, columns, "sqeuclidean")

    def loss(logs: Array) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        scales = numpy.exp(-2 * logs[:keys])
        memory = math.exp(logs[-2])
        shared = expit(logs[-1])
        distances = numpy.sqrt(numpy.tensordot(scales, squares, 1))
        near = _matern(distances)
        fading = numpy.exp(-gaps / memory)
        kernel = (shared * near + (1 - shared) * same) * fading
        factor = _factor(kernel.copy())
        inverse = cho_solve((factor, True), numpy.eye(len(rows)), check_finite=False)
        weights = inverse @ sample.scores
        pull = (inverse - numpy.outer(weights, weights)) / 2
        far = math.sqrt(5) * distances
        by_square = pull * fading * shared * 5 / 3 * (1 + far) * numpy.exp(-far)
        gradient = [
            *(scales * numpy.tensordot(squares, by_square, 2)),
            (pull * kernel * gaps).sum() / memory,
            (pull * (near - same) * fading).sum() * shared * (1 - shared),
        ]
        surprise = (logs - centre) / variances
        misfit = weights @ sample.scores / 2 + numpy.log(factor.diagonal()).sum()
        return misfit + surprise @ (logs - centre) / 2, gradient + surprise

    bounds = [(value - 4, value + 4) for value in centre]
    options = {"maxiter": 30, "ftol": 1e-4}
    logs = minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    exact = (*numpy.exp(logs[:-1]), expit(logs[-1]))
    *lengths, memory, shared = (float(f"{value:.4g}") for value in exact)
    return KernelParameters(tuple(lengths), memory, shared)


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


def _factor(kernel: Array) -> Array:
    kernel[numpy.diag_indices_from(kernel)] += NOISE
    factor: Array = cholesky(kernel, lower=True, overwrite_a=True, check_finite=False)
    return factor
