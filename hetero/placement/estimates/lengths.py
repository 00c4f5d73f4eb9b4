"""How many steps a trial has left: its full length, and its chance at each rung on the way."""

import bisect
import itertools
import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hetero.record.trial import Objective

# A usual length is the median of so many trials.
_LATEST = 101
# The correlation between trials' ranks at a step and at twice that step. Most public tables of
# learning curves have 0.93 to 0.97 over all runs, and less among their best third.
_ORDER_KEPT = 0.9
_NORMAL = statistics.NormalDist()

# The rungs ahead of one trial, each with its own chance to pass it.
Chances = tuple[tuple[int, float], ...]


class Lengths:
    """Estimates a trial's steps left, from its full length and its chance of being stopped."""

    def __init__(self, max_t: int | None, rungs: Iterable[int]) -> None:
        self._max_t = max_t
        self._rungs = set(rungs)
        # The rungs, and each other step at which a trial was stopped.
        self._stops = sorted(self._rungs)
        self._kept = _shares_kept(self._stops)
        self._stopped: Counter[int] = Counter()
        self._passed: Counter[int] = Counter()
        self._completed: deque[int] = deque(maxlen=_LATEST)
        self._totals: deque[int] = deque(maxlen=_LATEST)
        self._typical: float | None = None
        self._left: dict[tuple[int, float, Chances], float] = {}

    def announced(self, total: int) -> None:
        self._totals.append(total)
        self._typical = None

    def completed(self, steps: int) -> None:
        self._completed.append(steps)
        self._typical = None

    def passed(self, step: int) -> None:
        """A trial went on after this step."""
        self._passed[step] += 1
        if step in self._rungs or step in self._stopped:
            self._left.clear()

    def stopped(self, step: int) -> None:
        """The scheduler pruned or paused a trial after this step."""
        if step not in self._rungs and step not in self._stopped:
            bisect.insort(self._stops, step)
        self._stopped[step] += 1
        self._left.clear()

    def full(self, step: int, total: int | None) -> float | None:
        """The last step of a trial that isn't pruned. None if nothing tells."""
        if total:
            return min(total, self._max_t or total)
        if not step and self._totals:
            self._typical = self._typical or statistics.median(self._totals)
            return min(self._typical, self._max_t or self._typical)
        if self._max_t:
            return self._max_t
        if not self._completed:
            # What has lasted so long is as likely as not to last as long again.
            return 2 * step or None
        usual = statistics.median(self._completed)
        return usual if step <= usual else 2 * step - usual

    def left(self, step: int, full: float, chances: Chances = ()) -> float:
        """The steps that a trial which goes on after `step` is expected to take yet.

        At a stop for which it has no `chances` of its own, it has those of any trial.
        """
        if not self._stops:
            return max(0, full - step)
        key = (step, full, chances)
        if key not in self._left:
            if len(self._left) > 4096:
                self._left.clear()
            stretches = self._stretches(step, full, chances)
            self._left[key] = sum(chance * steps for chance, steps in stretches)
        return self._left[key]

    def likely_left(self, step: int, full: float, chances: Chances = ()) -> float:
        """As `left`, but the median."""
        return sum(steps for chance, steps in self._stretches(step, full, chances) if chance >= 0.5)

    def _stretches(self, step: int, full: float, chances: Chances) -> Iterator[tuple[float, float]]:
        """From one stop to the next: the chance that the trial gets there, and the steps."""
        own = dict(chances)
        chance = 1.0
        for stop in self._stops[bisect.bisect_right(self._stops, step) :]:
            if stop >= full:
                break
            yield chance, stop - step
            step = stop
            chance *= own[stop] if stop in own else self.chance_to_pass(stop)
        yield chance, max(0, full - step)

    def chance_to_pass(self, step: int) -> float:
        """That of a trial of which nothing is known."""
        passed = self._passed[step]
        stopped = self._stopped[step]
        if step in self._rungs:
            return (passed + 2 * self._kept.get(step, 0.5)) / (passed + stopped + 2)
        return (passed + 1) / (passed + stopped + 1)


@dataclass
class Curve:
    """One trial's losses, at the steps at which trials are compared."""

    search: int = 0
    # A repeat is never pruned.
    is_judged: bool = True
    losses: list[float] = field(default_factory=list)
    # How many rungs it is a rival at: those that it has reached, and the one that it heads for.
    rungs: int = 0


class Standings:
    """Ranks a trial among its rivals at each rung ahead, to tell whether it will pass.

    The rivals at a rung are the search's trials that have passed the rung before it.
    """

    def __init__(self, rungs: Sequence[int], objective: Objective) -> None:
        self._rungs = sorted(set(rungs))
        self._kept = _shares_kept(self._rungs)
        self._objective = objective
        doublings = (2**power for power in range(max(rungs, default=0).bit_length()))
        self._steps = sorted({*rungs, *doublings})
        # By search, rung and position in `_steps`: the rivals' losses there, in order.
        self._rivals: dict[tuple[int, int, int], list[float]] = defaultdict(list)

    def add(self, curve: Curve, step: int, metrics: dict[str, Any]) -> None:
        """Takes in a report. As at a rung, the first loss at or after a step counts for it."""
        if not self._rungs or not curve.is_judged:
            return
        values = self._objective.values_in(metrics)
        if not values or not math.isfinite(values[0]):
            return
        loss = self._objective.loss(values)[0]
        for rung in self._rungs[curve.rungs : bisect.bisect_left(self._rungs, step) + 1]:
            curve.rungs += 1
            for position in range(len(curve.losses)):
                self._enter(curve, rung, position)
        for position in range(len(curve.losses), bisect.bisect_right(self._steps, step)):
            curve.losses.append(loss)
            for rung in self._rungs[: curve.rungs]:
                self._enter(curve, rung, position)

    def chances(self, curve: Curve, step: int) -> Chances:
        """Empty until the trial has reported a loss."""
        if not curve.is_judged:
            return tuple((rung, 1.0) for rung in self._rungs)
        position = min(len(curve.losses), bisect.bisect_right(self._steps, step)) - 1
        if position < 0:
            return ()
        found = []
        for index, (rung, kept) in enumerate(self._kept.items()):
            if rung <= step:
                continue
            losses = self._rivals.get((curve.search, rung, position), ())
            rivals = len(losses)
            if index < curve.rungs:
                rivals -= 1  # itself
            better = bisect.bisect_left(losses, curve.losses[position])
            doublings = math.log2(rung / self._steps[position])
            found.append((rung, _chance(better, rivals, kept, _ORDER_KEPT**doublings)))
        return tuple(found)

    def _enter(self, curve: Curve, rung: int, position: int) -> None:
        if self._steps[position] < rung:
            bisect.insort(self._rivals[curve.search, rung, position], curve.losses[position])


def _shares_kept(rungs: Sequence[int]) -> dict[int, float]:
    """Successive halving keeps one trial in n at a rung, and gives those n times the steps."""
    return {rung: rung / following for rung, following in itertools.pairwise(rungs)}


def _chance(better: int, rivals: int, kept: float, correlation: float) -> float:
    """That a trial is in the `kept` part of its rivals at a rung, if so many are `better` now."""
    if rivals < 1:
        return 1.0  # the first to reach a rung passes
    cutoff = _NORMAL.inv_cdf((kept * (rivals - 1) + 1) / (rivals + 1))
    rank = _NORMAL.inv_cdf((better + 0.5) / (rivals + 1))
    return _NORMAL.cdf((cutoff - correlation * rank) / math.sqrt(1 - correlation**2))
