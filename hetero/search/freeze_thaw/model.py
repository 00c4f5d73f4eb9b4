"""The trials' learning curves, and the model that forecasts where each will end.

A curve's value at each rung becomes a score by its rank, and the Gaussian process is given those.
A forecast follows from the curves and the kernel alone, so a resume arrives at the same one.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property

import numpy
from scipy.special import ndtri

from hetero.record.events import Refitted
from hetero.record.statuses import Status
from hetero.search.freeze_thaw.encoding import Array, Encoding
from hetero.search.freeze_thaw.process import KernelParameters, Observations, Posterior, fit

# A trial that has not improved in this share of its length, and in so many steps, has stalled.
STALL_SHARE = 0.15
STALL_STEPS = 3

# The scores of ended trials that a forecast rests on, and all that a refit does. They bound the
# time of a decision.
MOST_SCORES = 320
REFIT_SCORES = 110
FIRST_REFIT = 8
REFIT_GROWTH = 1.5


@dataclass
class Curve:
    """What one trial has reported. Its values are turned so that lower is better."""

    row: Array
    length: int
    # At each rung that it has passed. Infinite where it diverged or failed.
    values: list[float] = field(default_factory=list)
    # The furthest step that had the metric. A step that a restart repeats counts once.
    step: int = 0
    # What it would be ranked by if it ended now.
    score: float = math.inf
    best: float = math.inf
    improved_at: int = 0
    best_since_rung: float = math.inf
    rung_at: int = 0
    status: str | None = None

    @property
    def has_stalled(self) -> bool:
        return self.step - self.improved_at >= max(STALL_STEPS, STALL_SHARE * self.length)


class Curves:
    """The curves of all trials, and their scores among each other."""

    def __init__(self, rungs: tuple[int, ...], by_best: bool) -> None:
        """The last rung is `max_t`. `by_best`: a trial's best value counts, and not its last."""
        self.rungs = rungs
        self._by_best = by_best
        # The rungs on the model's axis, which ends at 0. Squared, since the order of trials changes
        # far more from one early rung to the next than between two late ones.
        self.times: Array = -(numpy.log(rungs[-1] / numpy.array(rungs, dtype=float)) ** 2) / 3
        self.of: dict[int, Curve] = {}
        self.unfinished: dict[int, Curve] = {}
        self.observations = 0
        # It rises with every change that the model depends on.
        self.version = 0

    def add(self, trial: int, row: Array) -> None:
        """Begins a trial's curve, also that of one which is to run again."""
        if trial in self.of:
            self.observations -= len(self.of[trial].values)
        self.of[trial] = self.unfinished[trial] = Curve(row, self.rungs[-1])
        self.version += 1

    def report(self, trial: int, step: int, value: float, total: int | None) -> None:
        curve = self.of[trial]
        max_t = self.rungs[-1]
        if step <= curve.step:
            return
        curve.step = step
        curve.length = min(total or curve.length, max_t)
        if value < curve.best:
            curve.best = value
            curve.improved_at = step
        curve.score = curve.best if self._by_best else value
        curve.best_since_rung = min(curve.best_since_rung, value)
        # A trial's rungs are at the same shares of its own length as the search's are of max_t.
        passed = sum(rung * curve.length <= step * max_t for rung in self.rungs)
        if passed > len(curve.values):
            is_final = self._by_best or passed == len(self.rungs)
            self._fill(curve, passed, curve.score if is_final else curve.best_since_rung)
            curve.best_since_rung = math.inf
            curve.rung_at = step

    def end(self, trial: int, status: str, value: float | None) -> None:
        curve = self.unfinished.pop(trial)
        curve.status = status
        self.version += 1
        if status == Status.COMPLETED and value is not None:
            curve.score = value
            self._fill(curve, len(self.rungs), value)
            curve.values[-1] = value
        elif status not in (Status.PRUNED, Status.CANCELLED):
            self._fill(curve, min(len(curve.values) + 1, len(self.rungs)), math.inf)
            curve.values[-1] = curve.score = math.inf

    def scores(self, memory: float) -> dict[int, list[float]]:
        """For each trial that has passed a rung: a normal score for its rank at each.

        Only good trials get far, so a later rung's scores are centred on what the same trials'
        scores at the rung before lead one to expect.
        """
        scores: dict[int, list[float]] = {n: [] for n, curve in self.of.items() if curve.values}
        present = [(self.of[n].values, own) for n, own in scores.items()]
        mean = 0.0
        variance = 1.0
        for rung in range(len(self.rungs)):
            if rung:
                present = [pair for pair in present if len(pair[0]) > rung]
            if not present:
                break
            if rung:
                before = numpy.array([own[-1] for _, own in present])
                alike = math.exp((self.times[rung - 1] - self.times[rung]) / memory)
                mean = alike * before.mean()
                variance = alike**2 * before.var() + 1 - alike**2
            shares = _shares(numpy.array([values[rung] for values, _ in present]))
            found = mean + math.sqrt(variance) * ndtri(shares)
            for (_, own), score in zip(present, found.tolist(), strict=True):
                own.append(score)
        return scores

    def _fill(self, curve: Curve, rungs: int, value: float) -> None:
        self.observations += rungs - len(curve.values)
        curve.values += [value] * (rungs - len(curve.values))
        self.version += 1


def _shares(values: Array) -> Array:
    """For each value, the share of all that are lower. Equal ones, itself too, count half."""
    ordered = numpy.sort(values)
    below = ordered.searchsorted(values, "left")
    up_to = ordered.searchsorted(values, "right")
    shares: Array = (below + up_to) / (2 * len(values))
    return shares


@dataclass(frozen=True)
class ScoreForecast:
    """The expected scores at the last rung. It has each unfinished trial that has passed a rung."""

    mean: dict[int, float]
    deviation: dict[int, float]
    posterior: Posterior
    # All trials that have passed a rung.
    count: int

    def hope(self, trial: int, deviations: float) -> float:
        """The trial's score with so many standard deviations of good luck."""
        return self.mean[trial] - deviations * self.deviation[trial]

    def place(self, trial: int) -> int:
        """The trial's expected place among all, counted from 1."""
        return 1 + bisect_left(self._ordered, self.mean[trial])

    @cached_property
    def _ordered(self) -> list[float]:
        return sorted(self.mean.values())


class CurveModel:
    """Forecasts the curves as they stand, and refits the kernel in the background as they grow."""

    def __init__(self, curves: Curves, encoding: Encoding, executor: Executor) -> None:
        self._curves = curves
        self._encoding = encoding
        self._executor = executor
        self._parameters = KernelParameters.prior(len(encoding.keys))
        self._forecast: tuple[int, ScoreForecast] | None = None
        self._refit_at: float = FIRST_REFIT
        # The sample of the refit that is due, with the number of observations when it was taken.
        self._due: tuple[Observations, int] | None = None
        self._fitting: Future[KernelParameters] | None = None

    def forecast(self) -> ScoreForecast:
        """The forecast for the curves as they stand. There must be an observation."""
        if self._forecast is None or self._forecast[0] != self._curves.version:
            self._forecast = (self._curves.version, self._predict())
        return self._forecast[1]

    def check_for_refit(self) -> None:
        """Takes the sample for a refit, if one is due. A replay calls it at the same moments."""
        if self._due is None and self._curves.observations >= self._refit_at:
            scores = self._curves.scores(self._parameters.memory)
            sample = self._sample(_chosen(scores, scores, REFIT_SCORES), scores)
            self._due = (sample, self._curves.observations)

    def start_refit(self) -> None:
        if self._due and not self._fitting:
            self._fitting = self._executor.submit(fit, self._due[0], len(self._encoding.keys))

    def adopt_refit(self) -> Refitted | None:
        """Takes a finished refit into use, and gives the event for the journal.

        It waits for the next observation, so that the time that the refit took rarely matters.
        """
        if self._due is None or self._fitting is None or not self._fitting.done():
            return None
        _, observations = self._due
        if self._curves.observations <= observations:
            return None
        found = self._fitting.result()
        event = Refitted(
            observations=observations,
            lengths=dict(zip(self._encoding.keys, found.lengths, strict=True)),
            memory=found.memory,
            shared=found.shared,
        )
        self.refitted(event)
        return event

    def refitted(self, event: Refitted) -> None:
        prior = KernelParameters.prior(len(self._encoding.keys)).lengths
        lengths = tuple(map(event.lengths.get, self._encoding.keys, prior))
        self._parameters = KernelParameters(lengths, event.memory, event.shared)
        self._refit_at = REFIT_GROWTH * event.observations
        self._forecast = self._due = self._fitting = None

    def _predict(self) -> ScoreForecast:
        scores = self._curves.scores(self._parameters.memory)
        unfinished = self._curves.unfinished
        ended = [number for number in scores if number not in unfinished]
        trials = [n for n in unfinished if n in scores] + _chosen(ended, scores, MOST_SCORES)
        pending = [number for number in unfinished if number not in scores]
        posterior = Posterior(self._sample(trials, scores, pending), self._parameters)
        mean, deviation = (
            dict(zip(trials, values.tolist(), strict=False)) for values in posterior.of_trials()
        )
        return ScoreForecast(mean, deviation, posterior, len(scores))

    def _sample(
        self, trials: list[int], scores: Mapping[int, list[float]], pending: Sequence[int] = ()
    ) -> Observations:
        counts = [len(scores[number]) for number in trials] + [1] * len(pending)
        rungs = [rung for count in counts for rung in range(count)]
        return Observations(
            rows=numpy.array([self._curves.of[number].row for number in (*trials, *pending)]),
            owners=self._encoding.owners,
            trials=numpy.repeat(numpy.arange(len(counts)), counts),
            times=self._curves.times[rungs],
            scores=numpy.array([score for number in trials for score in scores[number]]),
        )


def _chosen(trials: Iterable[int], scores: Mapping[int, list[float]], most: int) -> list[int]:
    """Trials with about `most` scores in all.

    Half of the scores are those of the furthest and best trials, and half are spread evenly.
    """
    ranked = sorted(trials, key=lambda number: (-len(scores[number]), scores[number][-1]))
    totals = numpy.cumsum([len(scores[number]) for number in ranked])
    if not ranked or totals[-1] <= most:
        return ranked
    best = int(totals.searchsorted(most / 2)) + 1
    rest = ranked[best:]
    share = (most - totals[best - 1]) / max(1, totals[-1] - totals[best - 1])
    places = numpy.linspace(0, len(rest) - 1, max(0, int(share * len(rest)))).round()
    return ranked[:best] + [rest[int(place)] for place in places]
