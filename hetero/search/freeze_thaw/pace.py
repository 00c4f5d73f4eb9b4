"""How long the trials take, for a search that must end within a time budget."""

import statistics
from collections import deque
from dataclasses import dataclass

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

    def started(self, event: Started) -> None:
        self._attempts[event.trial] = _Attempt(event.time, event.step)

    def reported(self, event: Reported) -> None:
        attempt = self._attempts.get(event.trial)
        if attempt is None:
            return
        seconds, steps = max(0, event.time - attempt.time), max(1, event.step - attempt.step)
        if attempt.has_reported:
            attempt.seconds, attempt.steps = attempt.seconds + seconds, attempt.steps + steps
            self._steps[event.trial] = attempt.seconds / attempt.steps
        else:
            self._starts.append(seconds / steps)
        attempt.time, attempt.step, attempt.has_reported = event.time, event.step, True

    def seconds(self, steps: int, trial: int | None = None) -> float:
        """For a start and so many steps: of that trial, or of a usual one. 0 if none is known."""
        if not self._steps:
            return steps * statistics.median(self._starts or [0])
        usual = statistics.median(list(self._steps.values())[-_RECENT:])
        own = usual if trial is None else self._steps.get(trial, usual)
        return max(0, statistics.median(self._starts) - usual) + steps * own
