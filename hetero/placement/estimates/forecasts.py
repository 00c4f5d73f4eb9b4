"""When each running trial will end if it stays where it is, and how long a sweep would take."""

import heapq
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel

# A trial's own events keep its forecast fresh. What other trials teach reaches so many of the
# oldest forecasts in each decision, which bounds the work on a large cluster.
_REFRESHED = 32


class EndForecast(NamedTuple):
    """The steps and the time that a trial has left in its present shape."""

    trial: int
    steps: float
    seconds_per_step: float
    # The time at which its next report is due, and the seconds from that to its end. Until the
    # trial starts, `due` counts from its start.
    due: float
    rest: float


class EndForecasts:
    """The trials that hold room, each with a forecast that is kept fresh."""

    def __init__(self, progress: ProgressModel) -> None:
        self._progress = progress
        self.running: dict[int, PlacedTrial] = {}
        # The oldest first. None where nothing tells yet.
        self._made: dict[int, EndForecast | None] = {}

    def add(self, trial: int, running: PlacedTrial) -> None:
        self.running[trial] = running
        self._made[trial] = None
        self.refresh(trial)

    def remove(self, trial: int) -> PlacedTrial:
        del self._made[trial]
        return self.running.pop(trial)

    def refresh(self, number: int) -> None:
        if number not in self.running:
            return
        del self._made[number]  # so that it comes last
        self._made[number] = self._forecast(number)

    def ends(self, now: float) -> list[tuple[float, EndForecast]]:
        """Seconds to the end of each trial for which that can be told, the last first."""
        for number in list(itertools.islice(self._made, _REFRESHED)):
            self.refresh(number)
        found = []
        for forecast in filter(None, self._made.values()):
            if self._progress.of(forecast.trial).attempt is None:
                # Its place is booked, and it starts in a moment.
                forecast = forecast._replace(due=now + forecast.due)
            late = now - forecast.due
            if late > 0 and not self._progress.of(forecast.trial).step_times:
                # It is slower than its kind suggests, or it would have reported.
                step_time = forecast.seconds_per_step + late
                rest = max(forecast.steps - 1, 0) * step_time
                forecast = EndForecast(
                    forecast.trial, forecast.steps, step_time, forecast.due, rest
                )
            # A report that is overdue is taken to be as far off as it is late.
            found.append((forecast.rest + abs(late), forecast))
        found.sort(key=operator.itemgetter(0), reverse=True)
        return found

    def _forecast(self, number: int) -> EndForecast | None:
        progress = self._progress
        trial = progress.of(number)
        progress.speeds.fit()  # as the reports come, so that no decision has to wait for it
        steps = progress.steps_left(trial)
        step_time = progress.speeds.seconds(trial, self.running[number].shape)
        if steps is None or step_time is None:
            return None
        attempt = trial.attempt
        due = attempt.latest if attempt else 0
        if not (attempt and attempt.reports):
            due += progress.start_seconds or 0
        due += min(steps, 1) * step_time
        return EndForecast(number, steps, step_time, due, max(steps - 1, 0) * step_time)


def estimate_makespan(
    ledger: Ledger,
    request: Request,
    n_trials: int,
    steps: float,
    measurements: Iterable[Mapping[str, Any]],
) -> float | None:
    """The seconds that a sweep would take, from the speeds that an earlier one measured.

    All trials are taken to run to their end, and to stay where they start. Only groups measured
    with `request.workers` take part. None if no such group holds a trial.
    """
    rows = list(measurements)
    start = next((row["restart_seconds"] or 0 for row in rows if "restart_seconds" in row), 0)
    timed = []
    for group in ledger.groups_for(request):
        like = [
            r for r in rows if (r.get("group"), r.get("workers")) == (group.name, request.workers)
        ]
        if like:
            nearest = min(like, key=lambda row: abs(row["cpu"] - group.cpu))
            timed.append((start + steps * nearest["seconds_per_step"], group))
    filled = ledger.emptied()
    slots: list[tuple[float, float]] = []
    for seconds, group in sorted(timed, key=lambda found: found[0]):
        while len(slots) < n_trials and (placement := filled.plan(group, request)):
            filled.take(placement)
            slots.append((seconds, seconds))
    if not slots:
        return None
    # Each trial takes the slot in which it would end first.
    end = 0.0
    for _ in range(n_trials):
        end, seconds = slots[0]
        heapq.heapreplace(slots, (end + seconds, seconds))
    return end
