"""The sweep at the moment of a decision: what runs, what is to come, and when each will end."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hetero.placement.capacity.ledger import Ledger
from hetero.placement.decisions import Waiting
from hetero.placement.estimates.forecasts import EndForecast, EndForecasts
from hetero.placement.estimates.horizon import Horizon, horizon_of
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel, TrialProgress
from hetero.placement.rules.fairness import Blocked
from hetero.placement.rules.time_limits import TimeLimits


@dataclass
class SchedulingSnapshot:
    ledger: Ledger
    progress: ProgressModel
    forecasts: EndForecasts
    waiting: Sequence[Waiting]
    more: int
    now: float
    blocked: Blocked
    n_jobs: int | None
    move: bool
    predicted_loss: Callable[[int], float | None]
    # The trials that have left for a swap, with the partners whose room they wait for.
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
            return float("inf")
        between = sum(trial not in self.running for trial in self.ledger.reserved_rooms)
        return self.n_jobs - len(self.ledger.placements) - between

    def can_move(self, trial: TrialProgress) -> bool:
        return self.move and self.progress.saves(trial)

    @cached_property
    def queued(self) -> list[Waiting]:
        """The waiting trials that have a claim on free room, and none earmarked for them."""
        if self.jobs_left <= 0:
            return []
        return [trial for trial in self.waiting if trial.trial not in self.ledger.reserved_rooms]

    @cached_property
    def ends(self) -> list[tuple[float, EndForecast]]:
        return self.forecasts.ends(self.now)

    @cached_property
    def cards(self) -> int:
        return sum(len(node.cards) for node in self.ledger.nodes.values())

    @cached_property
    def horizon(self) -> Horizon:
        return horizon_of(self.progress, self.running, self.ends, self.to_start)

    @cached_property
    def by_claim(self) -> list[tuple[float, EndForecast]]:
        """As `ends`, but the most promising first where the search has an opinion."""
        losses = {forecast.trial: self.predicted_loss(forecast.trial) for _, forecast in self.ends}
        judged = {
            trial: predicted_loss
            for trial, predicted_loss in losses.items()
            if predicted_loss is not None
        }
        if not judged:
            return self.ends
        return sorted(self.ends, key=lambda found: judged.get(found[1].trial, math.inf))
