"""How many steps a trial has left: its full length, and its chance of being stopped before that."""

import bisect
import statistics
from collections import Counter, deque
from collections.abc import Iterable

_LATEST = 101


class Lengths:
    def __init__(self, max_t: int | None, rungs: Iterable[int]) -> None:
        self._max_t = max_t
        self._rungs = set(rungs)
        # The rungs, and each other step at which a trial was stopped.
        self._stops = sorted(self._rungs)
        self._stopped: Counter[int] = Counter()
        self._passed: Counter[int] = Counter()
        self._completed: deque[int] = deque(maxlen=_LATEST)
        self._totals: deque[int] = deque(maxlen=_LATEST)
        self._typical: float | None = None
        self._left: dict[tuple[int, float], float] = {}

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

    def left(self, step: int, full: float) -> float:
        """The steps that a trial which goes on after `step` is expected to take yet."""
        if not self._stops:
            return max(0, full - step)
        if (step, full) not in self._left:
            if len(self._left) > 4096:
                self._left.clear()
            steps = 0.0
            chance = 1.0
            at = step
            for stop in self._stops[bisect.bisect_right(self._stops, step) :]:
                if stop >= full:
                    break
                steps = steps + chance * (stop - at)
                at = stop
                chance *= self.chance_to_pass(stop)
            self._left[step, full] = steps + chance * max(0, full - at)
        return self._left[step, full]

    def chance_to_pass(self, step: int) -> float:
        passed = self._passed[step]
        stopped = self._stopped[step]
        if step in self._rungs:
            return (passed + 1) / (passed + stopped + 2)
        return (passed + 1) / (passed + stopped + 1)
