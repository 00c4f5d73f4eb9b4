"""The rungs at which trials are compared, and `budget_key`, which makes each rung a whole run.

Under `budget_key` a scheduler judges whole runs at growing values of a key, in place of steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from hetero.config.settings import Settings
from hetero.record.events import BeganAgain, Budgeted, Ended, Event, Reported, Scored
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.search.interface import (
    Budget,
    Decision,
    QueueState,
    Search,
    Suggestion,
    TrialSchedule,
)

# By default freeze_thaw first looks at a trial after this share of max_t.
FIRST_SHARE = 0.04
GROWTH = 2

# The name under which the scheduler is shown the task's return value.
RETURNED = "value"


def rungs_of(settings: Settings) -> tuple[int, ...]:
    """The budgets at which trials are compared. The last is `max_t`."""
    options = settings.scheduler.options
    max_t = settings.max_t
    assert max_t
    if settings.scheduler.name == "freeze_thaw":
        return doubling_rungs(max_t, options.get("grace_period"))
    # Tune's own classes have 4 as their default.
    usual = 4 if settings.scheduler.target else 3
    first = options.get("grace_period", 1)
    factor = options.get("reduction_factor", usual)
    return (*_growing(max(1, first), factor, max_t), max_t)


def doubling_rungs(length: int, first: int | None = None) -> tuple[int, ...]:
    """Those of freeze_thaw, for trials of that length."""
    first = first or max(1, round(FIRST_SHARE * length))
    return (*_growing(first, GROWTH, 0.9 * length), length)


def _growing(first: float, factor: float, below: float) -> list[int]:
    rungs = []
    step = first
    while step < below and math.ceil(step) < below:
        rungs.append(math.ceil(step))
        step = max(step * factor, rungs[-1] + 1)
    return rungs


def as_reported(settings: Settings) -> Settings:
    """The settings for the search inside a `BudgetSearch`, which needs a metric's name."""
    objective = replace(settings.objective, metrics=settings.objective.metrics or (RETURNED,))
    return replace(settings, objective=objective)


class BudgetSearch:
    """Lets a search that judges steps judge whole runs.

    To the search inside, a run with the budget b is one report, of step b, that can be saved.
    """

    needs_values = True

    def __init__(self, settings: Settings, inner: Search) -> None:
        self.inner = inner
        self._key = str(settings.budget_key)
        self._rungs = rungs_of(settings)
        self._metric = as_reported(settings).objective.metrics[0]

    @property
    def left(self) -> int:
        return self.inner.left

    @property
    def all_drawn(self) -> bool:
        return self.inner.all_drawn

    def begin(self, seconds_left: Callable[[], float]) -> None:
        self.inner.begin(seconds_left)

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if isinstance(event, Reported | BeganAgain | Budgeted):
            return []
        if isinstance(event, Scored):
            return self._report(event, event.budget, event.values, state)
        if isinstance(event, Ended) and event.status == Status.COMPLETED and event.values:
            last = self._report(event, self._rungs[-1], event.values, state)
            return last + self.inner.on_event(event, state)
        return self.inner.on_event(event, state)

    def suggest(self, number: int, queue: QueueState) -> Suggestion | None:
        return self.inner.suggest(number, queue)

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        """The budget of its next run. No step is judged or cut off: the key decides the length."""
        if trial is None:
            return TrialSchedule()
        most = self._rungs[-1]
        reached = trial.scored.budget if trial.scored else 0
        following = next((rung for rung in self._rungs if rung > reached), most)
        amount = self.inner.schedule(trial).milestone or following
        if trial.repeat_of is not None or not reached < amount < most:
            amount = most
        return TrialSchedule(budget=Budget(self._key, amount))

    def predicted_loss(self, trial: int) -> float | None:
        return self.inner.predicted_loss(trial)

    def _report(
        self, event: Scored | Ended, budget: int, values: Sequence[float], state: SweepState
    ) -> list[Decision]:
        metrics = {self._metric: values[0]}
        report = Reported(
            time=event.time, trial=event.trial, step=budget, metrics=metrics, can_save=True
        )
        return self.inner.on_event(report, state)
