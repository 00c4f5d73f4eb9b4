"""The process on the curves as they stand: which scores it is given, and when it is refitted.

A forecast follows from the curves and the constants alone, so a resume arrives at the same one.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cached_property

import numpy

from hetero.record.events import Refitted
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Encoding
from hetero.search.freeze_thaw.process import Constants, Posterior, Sample, fit

# The scores of ended trials that a forecast rests on, and all that a refit does. They bound the
# time of a decision.
MOST_SCORES = 320
REFIT_SCORES = 110
FIRST_REFIT = 8
REFIT_GROWTH = 1.5


@dataclass(frozen=True)
class Forecast:
    """Of scores at the last rung. It has each unfinished trial that has passed a rung."""

    mean: dict[int, float]
    deviation: dict[int, float]
    posterior: Posterior
    # All trials that have passed a rung.
    count: int

    def hope(self, trial: int, deviations: float) -> float:
        return self.mean[trial] - deviations * self.deviation[trial]

    def place(self, trial: int) -> int:
        """From 1."""
        return 1 + bisect_left(self._ordered, self.mean[trial])

    @cached_property
    def _ordered(self) -> list[float]:
        return sorted(self.mean.values())


class Model:
    def __init__(self, curves: Curves, encoding: Encoding, executor: Executor) -> None:
        self._curves = curves
        self._encoding = encoding
        self._executor = executor
        self._constants = Constants.prior(len(encoding.keys))
        self._forecast: tuple[int, Forecast] | None = None
        self._refit_at: float = FIRST_REFIT
        # The sample of the refit that is due, with the number of observations when it was taken.
        self._due: tuple[Sample, int] | None = None
        self._fitting: Future[Constants] | None = None

    def forecast(self) -> Forecast:
        """There must be an observation."""
        if self._forecast is None or self._forecast[0] != self._curves.version:
            self._forecast = (self._curves.version, self._predict())
        return self._forecast[1]

    def check_for_refit(self) -> None:
        """After each change of the curves, also in a replay."""
        if self._due is None and self._curves.observations >= self._refit_at:
            scores = self._curves.scores(self._constants.memory)
            sample = self._sample(_chosen(scores, scores, REFIT_SCORES), scores)
            self._due = (sample, self._curves.observations)

    def start_refit(self) -> None:
        if self._due and not self._fitting:
            self._fitting = self._executor.submit(fit, self._due[0], len(self._encoding.keys))

    def adopt_refit(self) -> Refitted | None:
        """It waits for the next observation, so that the time that it took rarely matters."""
        is_ready = self._fitting and self._fitting.done()
        if not (self._due and self._fitting and is_ready):
            return None
        if self._curves.observations <= self._due[1]:
            return None
        found = self._fitting.result()
        event = Refitted(
            observations=self._due[1],
            lengths=dict(zip(self._encoding.keys, found.lengths, strict=True)),
            memory=found.memory,
            shared=found.shared,
        )
        self.refitted(event)
        return event

    def refitted(self, event: Refitted) -> None:
        prior = Constants.prior(len(self._encoding.keys)).lengths
        lengths = tuple(map(event.lengths.get, self._encoding.keys, prior))
        self._constants = Constants(lengths, event.memory, event.shared)
        self._refit_at = REFIT_GROWTH * event.observations
        self._forecast = self._due = self._fitting = None

    def _predict(self) -> Forecast:
        scores = self._curves.scores(self._constants.memory)
        unfinished = self._curves.unfinished
        ended = [number for number in scores if number not in unfinished]
        trials = [n for n in unfinished if n in scores] + _chosen(ended, scores, MOST_SCORES)
        pending = [number for number in unfinished if number not in scores]
        posterior = Posterior(self._sample(trials, scores, pending), self._constants)
        mean, deviation = (
            dict(zip(trials, values.tolist(), strict=False)) for values in posterior.of_trials()
        )
        return Forecast(mean, deviation, posterior, len(scores))

    def _sample(
        self, trials: list[int], scores: Mapping[int, list[float]], pending: Sequence[int] = ()
    ) -> Sample:
        counts = [len(scores[number]) for number in trials] + [1] * len(pending)
        rungs = [rung for count in counts for rung in range(count)]
        return Sample(
            rows=numpy.array([self._curves.of[number].row for number in (*trials, *pending)]),
            owners=self._encoding.owners,
            trials=numpy.repeat(numpy.arange(len(counts)), counts),
            times=self._curves.times[rungs],
            scores=numpy.array([score for number in trials for score in scores[number]]),
        )


def _chosen(trials: Iterable[int], scores: Mapping[int, list[float]], most: int) -> list[int]:
    """Half of the scores are those of the furthest and best trials, and half are spread evenly."""
    ranked = sorted(trials, key=lambda number: (-len(scores[number]), scores[number][-1]))
    totals = numpy.cumsum([len(scores[number]) for number in ranked])
    if not ranked or totals[-1] <= most:
        return ranked
    best = int(totals.searchsorted(most / 2)) + 1
    rest = ranked[best:]
    share = (most - totals[best - 1]) / max(1, totals[-1] - totals[best - 1])
    places = numpy.linspace(0, len(rest) - 1, max(0, int(share * len(rest)))).round()
    return ranked[:best] + [rest[int(place)] for place in places]
