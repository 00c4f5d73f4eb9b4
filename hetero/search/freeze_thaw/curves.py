"""The trials' learning curves: their values at the rungs, and their scores among each other."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy
from scipy.special import ndtri

from hetero.record.statuses import Status
from hetero.search.freeze_thaw.encoding import Array

# A trial that has not improved in this share of its length, and in so many steps, has stalled.
# The share grows with each trial that stalls: where many do, plateaus are usual.
STALL_SHARE = 0.15
STALL_STEPS = 3
STALL_GROWTH = 0.1
# A recalled trial has this share of that patience anew, or a restart would buy a single step.
STALL_AFTER_RECALL = 0.5
# The share of its gain since half as many steps with which a trial is credited in advance.
CREDIT = 0.5
# From so many values at a rung, a good one's score also says by how much it leads.
_ENOUGH_FOR_MARGINS = 5
_LOWEST_MARGIN = -3.5


class _Report(NamedTuple):
    step: int
    value: float
    best: float


class AtRung(NamedTuple):
    """Where a trial stood when it passed a rung. The value is infinite if it diverged or failed."""

    step: int
    value: float
    credit: float = 0


@dataclass
class Curve:
    """What one trial has reported. Its values are turned so that lower is better."""

    row: Array
    # The steps of its whole run. 0 until that is known.
    length: int
    # Whether its best value counts, and not its last.
    by_best: bool = False
    # A step that a restart repeats counts once.
    reports: list[_Report] = field(default_factory=list)
    # For each rung that it has passed. A rung that it has left out has no number.
    rungs: list[AtRung] = field(default_factory=list)
    # The furthest step that had the metric.
    step: int = 0
    # What it would be ranked by if it ended now.
    score: float = math.inf
    improved_at: int = 0
    recalled_at: int = 0
    status: str | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.rungs) and self.rungs[-1].value == math.inf

    @property
    def values(self) -> list[float]:
        return [rung.value for rung in self.rungs]


class Scores(NamedTuple):
    """A row for each trial that has passed a rung, and a column for each rung. NaN: no score."""

    trials: list[int]
    table: Array


class Curves:
    """The curves of all trials of a search."""

    def __init__(self, max_t: int | None = None, by_budgets: bool = False) -> None:
        """`by_budgets`: a report is a whole run, which says nothing of the rungs before its own."""
        self._max_t = max_t
        self._by_budgets = by_budgets
        # The steps at which trials are compared. Empty until the length of a trial is known.
        self.rungs: tuple[int, ...] = ()
        # The place among them of the first one whose values count.
        self.trusted = 0
        self.of: dict[int, Curve] = {}
        self.unfinished: dict[int, Curve] = {}
        self.completed: dict[int, Curve] = {}
        self.paused: set[int] = set()
        self._ever_stalled: set[int] = set()
        # The trials that have passed a rung, and the rungs that all have passed.
        self.compared = self.observations = 0
        # It rises with every change that a forecast depends on.
        self.version = 0

    @property
    def times(self) -> Array:
        """The rungs on the model's axis, which ends at 0.

        Squared, since the order of trials changes far more between early rungs than late ones.
        """
        times: Array = -(numpy.log(self.rungs[-1] / numpy.array(self.rungs, dtype=float)) ** 2) / 3
        return times

    def set_rungs(self, rungs: tuple[int, ...]) -> None:
        """Called once. The last rung is the usual length of a trial."""
        self.rungs = rungs
        for trial, early in list(self.of.items()):
            self.add(trial, early.row)
            for report in early.reports:
                self.report(trial, report.step, report.value, None, early.by_best)
            if early.status:
                self.end(trial, early.status, early.score)

    def trust_from(self, rung: int) -> None:
        if rung != self.trusted:
            self.trusted = rung
            self.version += 1

    def add(self, trial: int, row: Array) -> None:
        """Begins a trial's curve, also that of one which is to run again."""
        if trial in self.of:
            self._replace_from(self.of[trial], 0, [])
            self.completed.pop(trial, None)
        self.of[trial] = self.unfinished[trial] = Curve(row, self.rungs[-1] if self.rungs else 0)
        self.version += 1

    def revive(self, trial: int) -> None:
        """A pruned trial goes on."""
        self.unfinished[trial] = self.of[trial]
        self.of[trial].status = None
        self.version += 1

    def set_paused(self, trial: int, is_paused: bool) -> None:
        if trial in self.paused and not is_paused:
            self.of[trial].recalled_at = self.of[trial].step
        (self.paused.add if is_paused else self.paused.discard)(trial)
        if trial in self.of and not self.is_scored(trial):
            self.version += 1

    def report(self, trial: int, step: int, value: float, total: int | None, by_best: bool) -> None:
        curve = self.of[trial]
        if step <= curve.step:
            return
        if not curve.reports or value < curve.reports[-1].best:
            curve.improved_at = step
        best = value if curve.improved_at == step else curve.reports[-1].best
        curve.reports.append(_Report(step, value, best))
        curve.step = step
        curve.by_best = by_best
        curve.score = best if by_best else value
        if self.rungs:
            length = total or curve.length
            curve.length = min(length, self._max_t or length)
            self._pass_rungs(curve)
            if self.has_stalled(trial):
                self._ever_stalled.add(trial)

    def end(self, trial: int, status: str, value: float | None) -> None:
        curve = self.unfinished.pop(trial)
        self.paused.discard(trial)
        curve.status = status
        self.version += 1
        if status == Status.COMPLETED and value is not None:
            self.completed[trial] = curve
            curve.score = value
            at = min(len(curve.rungs), len(self.rungs) - 1)
            self._replace_from(curve, at, [AtRung(r, value) for r in self.rungs[at:]])
        elif status not in (Status.PRUNED, Status.CANCELLED):
            curve.score = math.inf
            at = min(len(curve.rungs), len(self.rungs) - 1)
            self._replace_from(curve, at, [AtRung(r, math.inf) for r in self.rungs[at : at + 1]])
        if self.rungs and status != Status.PRUNED:
            curve.reports = []

    def is_scored(self, trial: int) -> bool:
        """Whether it has passed a rung that is trusted."""
        return len(self.of[trial].rungs) > self.trusted

    def has_stalled(self, trial: int) -> bool:
        curve = self.of[trial]
        share = STALL_SHARE * (1 + STALL_GROWTH * len(self._ever_stalled))
        patience = max(STALL_STEPS, share * curve.length)
        anew = max(STALL_STEPS, STALL_AFTER_RECALL * patience)
        since = max(curve.improved_at + patience, curve.recalled_at + anew)
        return self.is_scored(trial) and curve.step >= since

    def scores(self, memory: float) -> Scores:
        """Normal scores, by the trials' ranks at each trusted rung.

        Only good trials get far, so a later rung's scores are centred on what the same trials'
        scores at the rung before lead one to expect. A failure is the worst, however early it came.
        """
        trials = [trial for trial, curve in self.of.items() if curve.rungs]
        values = numpy.full((len(trials), len(self.rungs)), math.nan)
        for row, trial in zip(values, trials, strict=True):
            curve = self.of[trial]
            row[: len(curve.rungs)] = [rung.value - rung.credit for rung in curve.rungs]
            if curve.has_failed and not self.is_scored(trial):
                row[self.trusted] = math.inf
        table = numpy.full_like(values, math.nan)
        for rung in range(self.trusted, len(self.rungs)):
            present = ~numpy.isnan(values[:, rung])
            if not present.any():
                continue
            found = _normal_scores(values[present, rung])
            before = table[present, rung - 1]
            before = before[~numpy.isnan(before)]
            if rung and len(before):
                times = self.times
                alike = math.exp((times[rung - 1] - times[rung]) / memory)
                spread = math.sqrt(alike**2 * before.var() + 1 - alike**2)
                found = alike * before.mean() + spread * found
            table[present, rung] = found
        return Scores(trials, table)

    def _pass_rungs(self, curve: Curve) -> None:
        """A trial's rungs are at the same shares of its length as the search's are of the last."""
        passed = bisect_right(self.rungs, curve.step * self.rungs[-1] / curve.length)
        new = passed - len(curve.rungs)
        if new <= 0:
            return
        reached = AtRung(curve.step, curve.score)
        if passed < len(self.rungs):
            since = curve.rungs[-1].step if curve.rungs else 0
            recent = min(report.value for report in curve.reports if report.step > since)
            earlier = [report.best for report in curve.reports if 2 * report.step <= curve.step]
            gain = earlier[-1] - curve.reports[-1].best if earlier else 0
            reached = AtRung(curve.step, curve.score if curve.by_best else recent, CREDIT * gain)
        skipped = AtRung(curve.step, math.nan) if self._by_budgets else reached
        self._replace_from(curve, len(curve.rungs), [*[skipped] * (new - 1), reached])

    def _replace_from(self, curve: Curve, rung: int, found: list[AtRung]) -> None:
        before = len(curve.rungs)
        curve.rungs[rung:] = found
        self.observations += len(curve.rungs) - before
        self.compared += bool(curve.rungs) - bool(before)
        self.version += 1


def _normal_scores(values: Array) -> Array:
    """By rank, with equal values alike. Those below the median also by their margins."""
    ordered = numpy.sort(values)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    scores: Array = ndtri(ranks / (2 * len(values)))
    if len(values) >= _ENOUGH_FOR_MARGINS and math.isfinite(ordered[len(values) // 2]):
        places = numpy.array([0.16, 0.5]) * (len(values) - 1)
        good, median = numpy.interp(places, numpy.arange(len(values)), ordered)
        if good < median:
            margins = numpy.maximum((values - median) / (median - good), _LOWEST_MARGIN)
            scores = numpy.where(values < median, (scores + margins) / 2, scores)
    return scores
