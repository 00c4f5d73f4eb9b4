"""What the search asks of a model of the curves, and the model that it uses: a Gaussian process.

A forecast follows from the curves and the kernel alone, so a resume arrives at the same one.
"""

from bisect import bisect_left
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy

from hetero.record.events import Ended, Event, Refitted, Reported
from hetero.search.freeze_thaw.curves import Curves, Scores
from hetero.search.freeze_thaw.encoding import Array, Encoding
from hetero.search.freeze_thaw.process import KernelParameters, Observations, Posterior, fit

# The scores of ended trials that a forecast rests on, and all that a refit does. They bound the
# time of a decision.
MOST_SCORES = 320
REFIT_SCORES = 110
FIRST_REFIT = 8
REFIT_GROWTH = 1.5
_REFITS = ThreadPoolExecutor(1, "hetero-refit")


class Predictor(Protocol):
    """Of points that have no trial, given as rows."""

    def of_new(self, rows: Array) -> tuple[Array, Array]:
        """The means and the deviations of their scores at the last rung."""

    def distances_to_nearest(self, rows: Array) -> Array:
        """To the tried points. At 1, two scores have little in common."""


@dataclass(frozen=True)
class Forecast:
    """The expected scores at the last rung: about normal among the trials, and lower is better.

    It has each unfinished trial that has passed a rung, and the best of those that have ended.
    """

    mean: dict[int, float]
    deviation: dict[int, float]
    predictor: Predictor

    def hope(self, trial: int, deviations: float) -> float:
        """The trial's score with so many standard deviations of good luck."""
        return self.mean[trial] - deviations * self.deviation[trial]

    def place(self, trial: int) -> int:
        """The trial's expected place among all, counted from 1."""
        return 1 + bisect_left(self._ordered, self.mean[trial])

    @cached_property
    def _ordered(self) -> list[float]:
        return sorted(self.mean.values())


class Model(Protocol):
    """Forecasts where a search's `Curves` will end. The search knows no more of it than this."""

    def forecast(self) -> Forecast:
        """The same object for as long as nothing changes. There must be a trial."""

    def observe(self, event: Event) -> None:
        """Takes in an event that the curves have had, live or in a replay."""

    def refit(self) -> Refitted | None:
        """Called at each live report. What it learns that no replay could, it gives the journal."""


class ProcessModel:
    """Forecasts the curves as they stand, and refits the kernel in the background as they grow."""

    def __init__(self, curves: Curves, encoding: Encoding, refits: Executor | None = None) -> None:
        self._curves = curves
        self._encoding = encoding
        self._executor = refits or _REFITS
        self._parameters = KernelParameters.prior(len(encoding.keys))
        self._forecast: tuple[int, Forecast] | None = None
        self._refit_at: float = FIRST_REFIT
        # The sample of the refit that is due, with the number of observations when it was taken.
        self._due: tuple[Observations, int] | None = None
        self._fitting: Future[KernelParameters] | None = None

    def forecast(self) -> Forecast:
        if self._forecast is None or self._forecast[0] != self._curves.version:
            self._forecast = (self._curves.version, self._predict())
        return self._forecast[1]

    def observe(self, event: Event) -> None:
        curves = self._curves
        is_due = self._due is None and curves.observations >= self._refit_at
        if isinstance(event, Refitted):
            self._adopt(event)
        elif is_due and isinstance(event, Reported | Ended):
            scores = curves.scores(self._parameters.memory)
            sample = sample_of(curves, scores, self._encoding.owners, REFIT_SCORES)
            self._due = (sample, curves.observations)

    def refit(self) -> Refitted | None:
        """A fit is taken into use only at a later observation, so its own time rarely matters."""
        if self._due is None:
            return None
        sample, observations = self._due
        keys = self._encoding.keys
        self._fitting = self._fitting or self._executor.submit(fit, sample, len(keys))
        if not self._fitting.done() or self._curves.observations <= observations:
            return None
        found = self._fitting.result()
        event = Refitted(
            observations=observations,
            lengths=dict(zip(keys, found.lengths, strict=True)),
            memory=found.memory,
            shared=found.shared,
            noise=found.noise,
        )
        self._adopt(event)
        return event

    def _adopt(self, event: Refitted) -> None:
        prior = KernelParameters.prior(len(self._encoding.keys)).lengths
        lengths = tuple(map(event.lengths.get, self._encoding.keys, prior))
        self._parameters = KernelParameters(lengths, event.memory, event.shared, event.noise)
        self._refit_at = REFIT_GROWTH * event.observations
        self._forecast = self._due = self._fitting = None

    def _predict(self) -> Forecast:
        """A paused trial with no trusted score is forecast from its neighbours alone."""
        curves = self._curves
        scores = curves.scores(self._parameters.memory)
        is_live = numpy.array([trial in curves.unfinished for trial in scores.trials], dtype=bool)
        places = [*numpy.flatnonzero(is_live), *_chosen(scores.table, ~is_live, MOST_SCORES)]
        trials = [scores.trials[place] for place in places]
        young = [trial for trial, curve in curves.unfinished.items() if not curve.rungs]
        under_way = curves.unfinished.keys() - curves.paused
        pending = [
            row
            for row, trial in enumerate([*trials, *young])
            if trial in under_way and not curves.is_scored(trial)
        ]
        table = scores.table[places]
        sample = _sample(curves, [*trials, *young], table, self._encoding.owners, pending)
        posterior = Posterior(sample, self._parameters)
        mean, deviation = (
            dict(zip(trials, values.tolist(), strict=False)) for values in posterior.of_trials()
        )
        return Forecast(mean, deviation, posterior)


def sample_of(curves: Curves, scores: Scores, owners: Array, most: int) -> Observations:
    """About so many of the scores."""
    places = _chosen(scores.table, numpy.full(len(scores.trials), True), most)
    return _sample(curves, [scores.trials[place] for place in places], scores.table[places], owners)


def _sample(
    curves: Curves, trials: list[int], table: Array, owners: Array, pending: Sequence[int] = ()
) -> Observations:
    """`table` has the scores of the first trials. Those at the `pending` places await one."""
    places, rungs = numpy.nonzero(~numpy.isnan(table))
    scores = table[places, rungs]
    # A failure is final, so its score is one of the last rung.
    has_failed = numpy.array([curves.of[trial].has_failed for trial in trials])
    is_last = numpy.diff(places, append=-1) != 0
    rungs = numpy.where(has_failed[places] & is_last, -1, rungs)
    times = curves.times if curves.rungs else numpy.zeros(1)
    return Observations(
        rows=numpy.array([curves.of[trial].row for trial in trials]),
        owners=owners,
        trials=numpy.array([*places, *pending], dtype=int),
        times=times[[*rungs, *[curves.trusted] * len(pending)]],
        scores=scores,
    )


def _chosen(table: Array, among: Array, most: int) -> list[int]:
    """Rows with about `most` scores in all.

    Half of the scores are those of the furthest and best trials, and half are spread evenly.
    """
    is_scored = ~numpy.isnan(table)
    rows = numpy.flatnonzero(among & is_scored.any(axis=1))
    if not len(rows):
        return []
    furthest = table.shape[1] - 1 - is_scored[rows, ::-1].argmax(axis=1)
    ranked: list[int] = rows[numpy.lexsort((table[rows, furthest], -furthest))].tolist()
    totals = is_scored[ranked].sum(axis=1).cumsum()
    if totals[-1] <= most:
        return ranked
    best = int(totals.searchsorted(most / 2)) + 1
    rest = ranked[best:]
    share = (most - totals[best - 1]) / max(1, totals[-1] - totals[best - 1])
    places = numpy.linspace(0, len(rest) - 1, max(0, int(share * len(rest)))).round()
    return ranked[:best] + [rest[int(place)] for place in places]
