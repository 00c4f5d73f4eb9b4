"""How long trials take, and what a search can still do within its time budget."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hetero.record.events import Reported, Started
from hetero.record.statuses import Status
from hetero.search.freeze_thaw.curves import Curves

_RECENT = 51
# In the times of a whole trial: when the finalists get their turn, and the last point is drawn.
_CLOSING = 1.6
_LAST_DRAW = 1.2
# A launch with less time than this can't both look at new points and finish one.
_SHORTEST_LAUNCH = 2.0


@dataclass
class _AttemptClock:
    time: float
    step: int
    has_reported: bool = False
    # Since its first report.
    seconds: float = 0
    steps: int = 0


class Durations:
    """Measures how long trials take."""

    def __init__(self) -> None:
        self._attempts: dict[int, _AttemptClock] = {}
        # Of recent attempts: the seconds to the first report, and those of a later step.
        self._starts: deque[float] = deque(maxlen=_RECENT)
        self._steps: dict[int, float] = {}
        # The seconds to the first report, by its steps. Under `budget_key` there is no other.
        self._runs = defaultdict[int, deque[float]](partial(deque, maxlen=_RECENT))

    def started(self, event: Started) -> None:
        self._attempts[event.trial] = _AttemptClock(event.time, event.step)

    def reported(self, event: Reported) -> None:
        attempt = self._attempts.get(event.trial)
        if attempt is None:
            return
        seconds = max(0, event.time - attempt.time)
        steps = max(1, event.step - attempt.step)
        if attempt.has_reported:
            attempt.seconds += seconds
            attempt.steps += steps
            self._steps[event.trial] = attempt.seconds / attempt.steps
        else:
            self._starts.append(seconds / steps)
            self._runs[steps].append(seconds)
        attempt.time = event.time
        attempt.step = event.step
        attempt.has_reported = True

    def seconds(self, steps: int, trial: int | None = None) -> float:
        """For a start and so many steps: of that trial, or of a usual one. 0 if none is known."""
        if not self._steps:
            return steps * statistics.median(self._starts or [0])
        usual = statistics.median(list(self._steps.values())[-_RECENT:])
        own = usual if trial is None else self._steps.get(trial, usual)
        return max(0, statistics.median(self._starts) - usual) + steps * own

    def seconds_of_runs(self, lengths: list[int]) -> float:
        """For runs that each begin anew. Two lengths tell the time of a start from a step's."""
        if not self._runs:
            return 0
        fewest = min(self._runs)
        most = max(self._runs)
        short, long = (statistics.median(self._runs[steps]) for steps in (fewest, most))
        step = (long - short) / (most - fewest) if long > short else long / most
        step = min(step, long / most)
        return len(lengths) * (long - most * step) + sum(lengths) * step


class TimeBudget:
    """Paces a search so that it has a completed winner when its time is up."""

    def __init__(self, curves: Curves, by_budgets: bool) -> None:
        self.durations = Durations()
        self._curves = curves
        self._by_budgets = by_budgets
        self._seconds_left: Callable[[], float] = lambda: math.inf
        self._had_a_winner = False
        self._most_seconds = 0.0

    def begin(self, seconds_left: Callable[[], float]) -> None:
        self._seconds_left = seconds_left
        self._had_a_winner = bool(self._curves.completed)

    @property
    def left(self) -> float:
        """Infinite also at a resume that is too short to be paced, and needs no winner.

        The search then runs until the time is up, and the next resume goes on from there.
        """
        left = self._seconds_left()
        self._most_seconds = max(self._most_seconds, left)
        if self._had_a_winner and math.isfinite(left):
            return math.inf if self._most_seconds < _SHORTEST_LAUNCH * self._whole() else left
        return left

    @property
    def allows_a_draw(self) -> bool:
        curves = self._curves
        left = self.left
        if math.isinf(left) or not (curves.unfinished or curves.completed):
            return True
        return left > _LAST_DRAW * self._whole()

    def is_too_late_for(self, trial: int) -> bool:
        """Never, if the search can have no winner in time: the trial then works for a resume."""
        left, curves = self.left, self._curves
        if math.isinf(left) or self._rest(trial) <= left:
            return False
        return bool(curves.completed) or any(self._rest(n) <= left for n in curves.unfinished)

    def is_closing_for(self, trial: int) -> bool:
        left = self.left
        return math.isfinite(left) and left < _CLOSING * max(self._rest(trial), self._whole())

    def allows_aside(self, trial: int) -> bool:
        """Whether the trial can run to its end, and still leave the time for a winner."""
        left = self.left
        if math.isinf(left):
            return True
        reserve = 0 if self._curves.completed else self._whole()
        return left > _LAST_DRAW * (self._rest(trial) + reserve)

    def _rest(self, trial: int) -> float:
        curve = self._curves.of[trial]
        step = 0 if curve.status == Status.PRUNED else curve.step
        return self._seconds(curve.length, step, trial)

    def _whole(self) -> float:
        return self._seconds(statistics.median_high(c.length for c in self._curves.of.values()))

    def _seconds(self, length: int, step: int = 0, trial: int | None = None) -> float:
        """From `step` to `length`. Under `budget_key` the run to each rung begins anew."""
        if self._by_budgets:
            return self.durations.seconds_of_runs([r for r in self._curves.rungs if r > step])
        return self.durations.seconds(length - step, trial)
