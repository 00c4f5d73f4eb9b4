"""The sweep at the moment of a decision: what runs, what is to come, and when each will end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hetero.placement.decisions import Waiting
from hetero.placement.fairness import Blocked
from hetero.placement.ledger import Ledger
from hetero.placement.progress import Progress, Running, Tracker


class Forecast(NamedTuple):
    """A running trial, if it stays where it is."""

    # Seconds from now to its end.
    end: float
    trial: int
    steps: float
    seconds_per_step: float


@dataclass
class Outlook:
    ledger: Ledger
    tracker: Tracker
    running: Mapping[int, Running]
    waiting: Sequence[Waiting]
    more: int
    now: float
    blocked: Blocked
    n_jobs: int | None
    move: bool

    @property
    def to_start(self) -> int:
        return len(self.waiting) + self.more

    @property
    def jobs_left(self) -> float:
        """How many more trials `n_jobs` lets run. One that is between two places still counts."""
        if self.n_jobs is None:
            return float("inf")
        between = sum(trial not in self.running for trial in self.ledger.earmarks)
        return self.n_jobs - len(self.ledger.placements) - between

    def can_move(self, trial: Progress) -> bool:
        if not self.move:
            return False
        return trial.saved_at > 0 or (not trial.step and self.tracker.trials_save)

    @cached_property
    def forecasts(self) -> list[Forecast]:
        """Of the running trials whose end can be told, the last first."""
        tracker, found = self.tracker, []
        start = tracker.start_seconds or 0
        for number, running in self.running.items():
            trial = tracker.of(number)
            steps, pace = tracker.steps_left(trial), tracker.speeds.seconds(trial, running.shape)
            if steps is None or pace is None:
                continue
            attempt, end = trial.attempt, steps * pace + start
            if attempt:
                spent = self.now - attempt.latest - (0 if attempt.reports else start)
                if running.shape not in trial.paces:
                    pace = max(pace, spent)  # slower than expected, or it would have reported
                # A step that is overdue is taken to last as long again as it is late.
                end = max(steps - 1, 0) * pace + abs(pace - spent)
            found.append(Forecast(end, number, steps, pace))
        return sorted(found, reverse=True)
