"""What the trials' curves have shown: a value at each rung, and its score among the others'."""

import math
from dataclasses import dataclass, field

import numpy
from scipy.special import ndtri

from hetero.search.freeze_thaw.encoding import Array

# A trial that has not improved in this share of its length, and in so many steps, has stalled.
STALL_SHARE = 0.15
STALL_STEPS = 3


@dataclass
class Curve:
    """Its values are turned so that lower is better."""

    row: Array
    length: int
    # At each rung that it has passed. Infinite where it diverged or failed.
    values: list[float] = field(default_factory=list)
    # The furthest step that had the metric. A step that a restart repeats is heard once.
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
        """Also for a trial that is to run again."""
        self.observations -= len(self.of[trial].values) if trial in self.of else 0
        self.of[trial] = self.unfinished[trial] = Curve(row, self.rungs[-1])
        self.version += 1

    def report(self, trial: int, step: int, value: float, total: int | None) -> None:
        curve = self.of[trial]
        max_t = self.rungs[-1]
        if step <= curve.step:
            return
        curve.step, curve.length = step, min(total or curve.length, max_t)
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
        if status == "completed" and value is not None:
            curve.score = value
            self._fill(curve, len(self.rungs), value)
            curve.values[-1] = value
        elif status not in ("pruned", "cancelled"):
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
            present = [pair for pair in present if len(pair[0]) > rung] if rung else present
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
