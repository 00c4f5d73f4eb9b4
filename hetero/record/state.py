"""What the journal's events add up to. The driver and every reader use this same fold."""

import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetero.record.events import (
    AttemptStopped,
    Cloned,
    Created,
    Ended,
    Event,
    Finished,
    Launched,
    Reopened,
    Reported,
    Started,
    TrialEvent,
)
from hetero.record.journal import replay
from hetero.settings.schema import Objective

FAILURES = ("failed", "timed_out")
Values = tuple[float, ...]
_NO_LAUNCH = Launched()


@dataclass
class TrialState:
    number: int
    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]
    folder: str
    seed: int
    # Under `repeats`, the first trial of the point whose mean this run counts towards.
    repeat_of: int | None = None
    search: int = 0
    # None until it has ended for good.
    status: str | None = None
    values: Values | None = None
    error: str | None = None
    steps: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    workers: int | None = None
    declared: bool = False
    seconds: float = 0.0
    running_since: float | None = None
    attempts: int = 0
    retries: int = 0
    losses: int = 0
    code: int = 0
    clones: int = 0
    # The step of its donor's checkpoint, from a clone until its next start.
    inherited_step: int | None = None
    # The objective at each step that had it. Dropped at the end, to keep memory small.
    scores: list[tuple[int, Values]] = field(default_factory=list)
    # The params from each step on, once population-based training has changed them.
    schedule: list[dict[str, Any]] = field(default_factory=list)

    def best_score(self, objective: Objective) -> tuple[int, Values] | None:
        finite = [score for score in self.scores if all(map(math.isfinite, score[1]))]
        return min(finite, key=lambda score: objective.loss(score[1]), default=None)

    def score(self, objective: Objective) -> Values | None:
        best = self.best_score(objective) if objective.score == "best" else None
        chosen = best or (self.scores[-1] if self.scores else None)
        return chosen[1] if chosen else None


@dataclass(frozen=True)
class Repeated:
    """A point that is run with several seeds."""

    first: TrialState
    runs: list[TrialState]
    expected: int

    @property
    def values(self) -> list[Values]:
        return [run.values for run in self.runs if run.status == "completed" and run.values]

    @property
    def mean(self) -> Values:
        return tuple(map(statistics.fmean, zip(*self.values, strict=True)))

    @property
    def std(self) -> Values | None:
        """The sample standard deviation, which takes two runs."""
        columns = zip(*self.values, strict=True)
        return tuple(map(statistics.stdev, columns)) if len(self.values) > 1 else None


class SweepState:
    def __init__(self) -> None:
        self.launch = _NO_LAUNCH
        self.objective = Objective()
        self.trials: dict[int, TrialState] = {}
        self.outcome: str | None = None

    @property
    def has_launched(self) -> bool:
        return self.launch is not _NO_LAUNCH

    def apply(self, event: Event) -> None:
        if isinstance(event, Launched):
            self._launched(event)
        elif isinstance(event, Finished):
            self.outcome = event.outcome
        elif isinstance(event, Created):
            drawn = (event.point, event.params, event.overrides, event.folder, event.seed)
            self.trials[event.trial] = TrialState(
                event.trial, *drawn, event.repeat_of, event.search, code=self.launch.code
            )
        elif isinstance(event, TrialEvent) and hasattr(self, f"_on_{event.kind}"):
            getattr(self, f"_on_{event.kind}")(self.trials[event.trial], event)

    def repeated(self) -> dict[int, Repeated]:
        """The repeated points that have a value, by their first trial, best mean first.

        One that lacks runs comes after all others: a lucky seed mustn't hide four that diverged.
        """
        points: dict[int, Repeated] = {}
        for trial in self.trials.values():
            if (first := trial.repeat_of) is not None:
                if first not in points:
                    points[first] = Repeated(self.trials[first], [], self.launch.repeats)
                points[first].runs.append(trial)
        ranked = sorted(
            (point for point in points.values() if point.values),
            key=lambda p: (len(p.values) < p.expected, self.objective.loss(p.mean)),
        )
        return {point.first.number: point for point in ranked}

    def ranked(self) -> list[tuple[TrialState, Values]]:
        """The trials that can win, best first, each with the value that ranks it.

        Those are the repeated points' first trials with their means; else the completed trials;
        else the pruned ones.
        """
        if points := list(self.repeated().values()):
            whole = [point for point in points if len(point.values) >= point.expected]
            return [(point.first, point.mean) for point in whole or points]
        for status in ("completed", "pruned"):
            scored = [
                (t, t.values) for t in self.trials.values() if t.status == status and t.values
            ]
            if scored:
                return sorted(scored, key=lambda found: self.objective.loss(found[1]))
        return []

    def winners(self) -> list[tuple[TrialState, Values]]:
        """The best of `ranked`; with several objectives, the Pareto front."""
        if len(self.objective.directions) == 1:
            return self.ranked()[:1]
        front: list[tuple[TrialState, Values]] = []
        for trial, values in self.ranked():
            loss = self.objective.loss(values)
            beaten = any(
                other != loss and all(a <= b for a, b in zip(other, loss, strict=True))
                for other in (self.objective.loss(theirs) for _, theirs in front)
            )
            if not beaten:
                front.append((trial, values))
        return front

    def _launched(self, event: Launched) -> None:
        self.launch, self.outcome = event, None
        self.objective = Objective(tuple(event.metrics), tuple(event.directions), event.score)
        for trial in self.trials.values():
            trial.running_since = None
            if trial.status is None and not trial.steps:
                trial.code = event.code

    def _on_started(self, trial: TrialState, event: Started) -> None:
        trial.attempts += 1
        trial.group, trial.workers = event.group, len(event.workers)
        trial.declared = event.declared
        trial.running_since = event.time
        trial.steps, trial.inherited_step = event.step, None
        trial.scores = [score for score in trial.scores if score[0] <= trial.steps]

    def _on_reported(self, trial: TrialState, event: Reported) -> None:
        self._count_time(trial, event, running=True)
        trial.steps = event.step
        trial.metrics.update(event.metrics)
        if values := self.objective.values_in(event.metrics):
            trial.scores.append((trial.steps, values))

    def _on_stopped(self, trial: TrialState, event: AttemptStopped) -> None:
        self._count_time(trial, event, running=False)
        trial.retries += event.why == "retry"
        trial.losses += event.why == "lost"

    def _on_cloned(self, trial: TrialState, event: Cloned) -> None:
        donor, step = self.trials[event.donor], event.step
        earlier = donor.schedule or [{"step": 0, "trial": donor.number, "params": donor.params}]
        trial.schedule = [stretch for stretch in earlier if stretch["step"] < step]
        trial.schedule.append({"step": step, "trial": trial.number, "params": event.params})
        trial.point, trial.params = event.point, event.params
        trial.overrides, trial.steps = event.overrides, step
        trial.clones, trial.inherited_step = trial.clones + 1, step
        trial.scores = [score for score in donor.scores if score[0] <= step]

    def _on_ended(self, trial: TrialState, event: Ended) -> None:
        self._count_time(trial, event, running=False)
        trial.status, trial.error = event.status, event.error
        trial.values = tuple(event.values) if event.values else None
        trial.scores = []

    def _on_reopened(self, trial: TrialState, event: Reopened) -> None:
        trial.status = trial.error = trial.values = trial.inherited_step = None
        trial.steps = trial.retries = trial.losses = 0
        trial.seconds, trial.metrics, trial.code = 0.0, {}, event.code

    @staticmethod
    def _count_time(
        trial: TrialState, event: Reported | AttemptStopped | Ended, running: bool
    ) -> None:
        if trial.running_since is not None:
            trial.seconds += max(0.0, event.time - trial.running_since - event.waited)
            trial.running_since = max(trial.running_since, event.time) if running else None


def read_state(folder: Path) -> SweepState:
    state = SweepState()
    replay(folder, state.apply)
    return state
