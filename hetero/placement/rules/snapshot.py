"""The sweep at the moment of a decision: what runs, what is to come, and when each will end."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hetero.placement.capacity.ledger import Ledger
from hetero.placement.decisions import Blocked, Waiting
from hetero.placement.estimates.forecasts import EndForecast, EndForecasts
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel, TrialProgress
from hetero.placement.rules.time_limits import TimeLimits


@dataclass
class SchedulingSnapshot:
    """All that a rule may look at. It serves one decision, and works each figure out once."""

    ledger: Ledger
    progress: ProgressModel
    forecasts: EndForecasts
    waiting: Sequence[Waiting]
    # The trials that come after the waiting ones.
    more: int
    now: float
    blocked: Blocked
    n_jobs: int | None
    move: bool
    predicted_loss: Callable[[int], float | None]
    # The trials that have left for a swap, with the trials whose room they wait for.
    swapping: Mapping[int, int]
    limits: TimeLimits

    @property
    def running(self) -> Mapping[int, PlacedTrial]:
        return self.forecasts.running

    @property
    def to_start(self) -> int:
        return len(self.waiting) + self.more

    @property
    def jobs_left(self) -> float:
        """How many more trials `n_jobs` lets run. One that is between two places still counts."""
        if self.n_jobs is None:
            return math.inf
        between = sum(trial not in self.running for trial in self.ledger.reserved_rooms)
        return self.n_jobs - len(self.ledger.placements) - between

    def can_move(self, trial: TrialProgress) -> bool:
        return self.move and self.progress.saves(trial)

    def can_leave(self, number: int) -> bool:
        """Whether the trial is running, and could go on elsewhere from a checkpoint."""
        trial = self.progress.of(number)
        return trial.attempt is not None and self.can_move(trial)

    def is_free_to_move(self, number: int) -> bool:
        """Whether the trial can leave, and has no move ahead of it yet."""
        return self.can_leave(number) and number not in self.ledger.reserved_rooms

    @cached_property
    def queued(self) -> list[Waiting]:
        """The waiting trials that have a claim on free room, and none reserved for them."""
        if self.jobs_left <= 0:
            return []
        return [trial for trial in self.waiting if trial.trial not in self.ledger.reserved_rooms]

    @cached_property
    def ends(self) -> list[tuple[float, EndForecast]]:
        """The seconds to each running trial's end, with its forecast. The last comes first."""
        return self.forecasts.ends(self.now)

    @cached_property
    def by_claim(self) -> list[tuple[float, EndForecast]]:
        """As `ends`, but the most promising first where the search has an opinion."""
        losses = {}
        for _, forecast in self.ends:
            loss = self.predicted_loss(forecast.trial)
            if loss is not None:
                losses[forecast.trial] = loss
        if not losses:
            return self.ends
        return sorted(self.ends, key=lambda found: losses.get(found[1].trial, math.inf))
