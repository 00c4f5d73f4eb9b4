"""The course of a sweep: the attempts and steps that `SweepState` only adds up."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hetero.errors import Refusal
from hetero.record.events import (
    AttemptStopped,
    Cloned,
    ClusterDescribed,
    Ended,
    Event,
    Fields,
    Finished,
    Launched,
    Measured,
    Moving,
    NodeJoined,
    NodeLost,
    Reopened,
    Reported,
    Started,
)
from hetero.record.journal import JOURNAL, replay
from hetero.record.manifest import read_manifest
from hetero.record.state import SweepState

# Which of a report's metrics to hold in memory.
Keep = Callable[[dict[str, Any], SweepState], dict[str, Any]]


@dataclass(eq=False)
class PastAttempt:
    """One attempt of a trial. Its times are on the sweep's clock."""

    trial: int
    group: str
    workers: Sequence[Fields]
    cpu: float
    gpu: float
    first_step: int
    last_step: int
    start: float
    end: float
    # A `stopped.why`, or the status that the trial ended with. None if the journal has neither.
    ending: str | None = None
    error: str | None = None
    # Why the sweep chose to move it.
    reason: str | None = None


class Step(NamedTuple):
    number: int
    # The trial's running time up to here.
    seconds: float
    stretch: PastAttempt
    metrics: dict[str, Any]


@dataclass
class Launch:
    """`began` and `ended` are times since the epoch; `offset` is its start on the sweep's clock."""

    began: float
    ended: float
    offset: float


@dataclass
class History:
    """The sweep's clock counts seconds from the first launch, and stands between launches."""

    folder: Path
    manifest: dict[str, Any]
    state: SweepState = field(default_factory=SweepState)
    launches: list[Launch] = field(default_factory=list)
    stretches: list[PastAttempt] = field(default_factory=list)
    # By trial, without the steps that a restart has superseded.
    steps: dict[int, list[Step]] = field(default_factory=lambda: defaultdict(list))
    best_steps: dict[int, int | None] = field(default_factory=dict)
    # Each with its time on the sweep's clock.
    clusters: list[tuple[float, ClusterDescribed]] = field(default_factory=list)
    changes: list[tuple[float, NodeJoined | NodeLost]] = field(default_factory=list)
    speeds: Sequence[Fields] = ()

    @property
    def seconds(self) -> float:
        last = self.launches[-1]
        return last.offset + last.ended - last.began

    @property
    def keys(self) -> dict[str, str]:
        """The swept keys as the record spells them, by their plain names."""
        return {key.lstrip("+~"): key for key in self.state.launch.keys}

    @property
    def objective_names(self) -> tuple[str, ...]:
        """Empty for a sweep without an objective."""
        objective = self.state.objective
        if objective.metrics:
            return objective.metrics
        if len(objective.directions) > 1:
            return tuple(f"value_{index}" for index in range(len(objective.directions)))
        return ("value",) * any(trial.values for trial in self.state.trials.values())


def read_history(folder: Path, keep: Keep = lambda metrics, state: metrics) -> History:
    """Reads the journal once, so that all parts agree even while the sweep runs."""
    reader = _HistoryReader(History(folder, read_manifest(folder)), keep)
    replay(folder, reader.apply)
    if not reader.history.launches:
        raise Refusal(f"{folder} has nothing to show yet: its {JOURNAL} is missing or empty.")
    return reader.history


class _HistoryReader:
    def __init__(self, history: History, keep: Keep) -> None:
        self.history, self._keep = history, keep
        self._running: dict[int, PastAttempt] = {}

    def apply(self, event: Event) -> None:
        history = self.history
        history.state.apply(event)
        if isinstance(event, Launched):
            self._running.clear()
            offset = history.seconds if history.launches else 0.0
            history.launches.append(Launch(event.time, event.time, offset))
        elif note := getattr(self, f"_on_{event.kind}", None):
            launch = history.launches[-1]
            launch.ended = max(launch.ended, event.time)
            note(event, history.seconds)

    def _on_started(self, event: Started, now: float) -> None:
        trial, step = event.trial, event.step
        cpu, gpu = event.cpu, event.gpu
        stretch = PastAttempt(trial, event.group, event.workers, cpu, gpu, step, step, now, now)
        self._running[trial] = stretch
        self.history.stretches.append(stretch)
        self._rewind(trial, trial, step)

    def _on_reported(self, event: Reported, now: float) -> None:
        history, trial = self.history, event.trial
        if stretch := self._running.get(trial):
            stretch.end, stretch.last_step = now, event.step
        else:  # recovered from a receipt, after the driver had died
            stretch = [s for s in history.stretches if s.trial == trial][-1]
        kept = self._keep(event.metrics, history.state)
        seconds = history.state.trials[trial].seconds
        history.steps[trial].append(Step(event.step, seconds, stretch, kept))

    def _on_moving(self, event: Moving, now: float) -> None:
        if stretch := self._running.get(event.trial):
            stretch.reason = event.reason

    def _on_stopped(self, event: AttemptStopped | Ended, now: float) -> None:
        if stretch := self._running.pop(event.trial, None):
            stretch.end, stretch.error = now, event.error
            stretch.ending = event.status if isinstance(event, Ended) else event.why

    def _on_ended(self, event: Ended, now: float) -> None:
        self._on_stopped(event, now)
        self.history.best_steps[event.trial] = event.best_step

    def _on_cloned(self, event: Cloned, now: float) -> None:
        self._rewind(event.trial, event.donor, event.step)

    def _on_reopened(self, event: Reopened, now: float) -> None:
        self._rewind(event.trial, event.trial, 0)

    def _on_cluster(self, event: ClusterDescribed, now: float) -> None:
        self.history.clusters.append((now, event))

    def _on_node_lost(self, event: NodeJoined | NodeLost, now: float) -> None:
        self.history.changes.append((now, event))

    _on_node_joined = _on_node_lost

    def _on_measured(self, event: Measured, now: float) -> None:
        self.history.speeds = event.speeds or self.history.speeds

    def _on_finished(self, event: Finished, now: float) -> None:
        for stretch in self._running.values():
            stretch.end = now

    def _rewind(self, trial: int, source: int, step: int) -> None:
        steps = self.history.steps
        steps[trial] = [earlier for earlier in steps[source] if earlier.number <= step]
