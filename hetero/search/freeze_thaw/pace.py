"""How long the trials take, for a search that must end within a time budget."""

import statistics
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial

from hetero.record.events import Reported, Started

_RECENT = 51


@dataclass
class _Attempt:
    time: float
    step: int
    has_reported: bool = False
    # Since its first report.
    seconds: float = 0
    steps: int = 0


class Pace:
    def __init__(self) -> None:
        self._attempts: dict[int, _Attempt] = {}
        # Of recent attempts: the seconds to the first report, and those of a later step.
        self._starts: deque[float] = deque(maxlen=_RECENT)
        self._steps: dict[int, float] = {}
        # The seconds to the first report, by its steps. Under `budget_key` there is no other.
        self._runs = defaultdict[int, deque[float]](partial(deque, maxlen=_RECENT))

    def started(self, event: Started) -> None:
        self._attempts[event.trial] = _Attempt(event.time, event.step)

    def reported(self, event: Reported) -> None:
        attempt = self._attempts.get(event.trial)
        if attempt is None:
            return
        seconds = max(0, event.time - attempt.time)
        steps = max(1, event.step - attempt.step)
        if attempt.has_reported:
            attempt.seconds, attempt.steps = attempt.seconds + seconds, attempt.steps + steps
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
