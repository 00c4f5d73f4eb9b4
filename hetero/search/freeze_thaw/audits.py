"""How the search checks itself: it runs some trials to their end that it would not go on with.

Early steps are then trusted only from where they have predicted the end.
"""

import math
import random
import statistics

import numpy
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from hetero.record.events import Checked
from hetero.record.statuses import FinishReason
from hetero.search.freeze_thaw.curves import Curves
from hetero.search.freeze_thaw.encoding import Array

# An audit is due for each so many whole runs of work, the first after half as many.
WORK_FOR_AUDIT = 4
# The one that lies furthest from the known trials is chosen, of so many.
DRAWN = 4
# A rung is trusted if neither it nor a later one has a rank correlation with the end below this.
LEAST_CORRELATION = 0.2
# A search ends with at least so many audits, and with twice as many if it is still in doubt: if
# its lowest correlation is within so many standard errors of 0.
FEWEST = 3
SURE = 1.5


class Audits:
    """Says when an audit is due and which trial gets it, and moves the first trusted rung."""

    def __init__(self, curves: Curves, columns: int, seed: int) -> None:
        """So many columns of a row are the point's encoding."""
        self._curves = curves
        self._columns = columns
        self._seed = seed
        self._begun: set[int] = set()
        # Those and the others that have run on after the search had set them aside.
        self._against_verdict: set[int] = set()
        self.checked: Checked | None = None

    def finishing(self, trial: int, why: str) -> None:
        if why == FinishReason.AUDIT:
            self._begun.add(trial)
        if why != FinishReason.ENQUEUED:
            self._against_verdict.add(trial)

    @property
    def is_due(self) -> bool:
        curves = self._curves.of.values()
        work = sum(min(1, curve.step / curve.length) for curve in curves if curve.length)
        return len(self._begun) + 0.5 <= work / WORK_FOR_AUDIT

    @property
    def is_owed(self) -> bool:
        """With no point left to draw: whether the search can't end yet."""
        curves = self._curves
        if len(self._begun) < FEWEST:
            return True
        others_run = curves.unfinished.keys() - curves.paused - self._begun
        have_ended = len(self._begun - curves.unfinished.keys()) >= FEWEST
        return len(self._begun) < 2 * FEWEST and have_ended and not (others_run or self._is_sure)

    def choose(self, trials: list[int]) -> int:
        generator = random.Random(f"{self._seed} audit {len(self._begun)}")
        drawn = generator.sample(sorted(trials), min(DRAWN, len(trials)))
        curves = self._curves
        known = [
            trial
            for trial, curve in curves.of.items()
            if trial in self._begun or len(curve.rungs) >= len(curves.rungs) - 1
        ]
        if not known:
            return drawn[0]
        return drawn[int(cdist(self._rows(drawn), self._rows(known)).min(axis=1).argmax())]

    def review(self) -> None:
        """After a trial has completed. Trust is worked out afresh, so it can also come back."""
        curves = self._curves
        whole = [c for c in curves.completed.values() if not any(map(math.isnan, c.values))]
        if len(whole) < 2 or len(curves.rungs) < 2:
            return
        *early, final = numpy.array([curve.values for curve in whole]).T
        correlations = [_rank_correlation(values, final) for values in early]
        if self._against_verdict & curves.completed.keys():
            bad = [rung for rung, found in enumerate(correlations) if found < LEAST_CORRELATION]
            curves.trust_from(max(bad, default=-1) + 1)
        # A task that reports seldom passes several rungs at one step.
        steps = [
            statistics.median_low(curve.rungs[rung].step for curve in whole)
            for rung in range(len(curves.rungs))
        ]
        by_step = dict(zip(steps, correlations, strict=False))
        self.checked = Checked(
            steps=list(by_step),
            correlations=list(by_step.values()),
            trusted_from=steps[curves.trusted],
        )

    @property
    def _is_sure(self) -> bool:
        lowest = min(self.checked.correlations) if self.checked else 0
        return lowest * math.sqrt(max(0, len(self._curves.completed) - 1)) >= SURE

    def _rows(self, trials: list[int]) -> Array:
        return numpy.array([self._curves.of[trial].row[: self._columns] for trial in trials])


def _rank_correlation(first: Array, second: Array) -> float:
    """Spearman's, rounded as the journal keeps it. 0 if either has all values equal."""
    ranks = rankdata([first, second], axis=1)
    return round(float(numpy.corrcoef(ranks)[0, 1]), 3) if ranks.std(axis=1).all() else 0.0
