"""The course of a sweep: the attempts and steps that `SweepState` only adds up.

It grows with each report, so the driver keeps none.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hetero.errors import UsageError
from hetero.record.code.usage import UsedCode
from hetero.record.dimensions import RecordedDimension
from hetero.record.events import (
    AttemptStopped,
    BeganAgain,
    Cloned,
    ClusterDescribed,
    Ended,
    Event,
    Fields,
    Finished,
    Finishing,
    Inherited,
    Judged,
    Launched,
    Loaded,
    Measured,
    Moving,
    NodeJoined,
    NodeLost,
    Reported,
    Scored,
    Started,
    Steered,
)
from hetero.record.journal import JOURNAL, Observer
from hetero.record.manifest import read_manifest
from hetero.record.ranking import Ranking, by_search
from hetero.record.reader import SweepReader
from hetero.record.scores import Scores
from hetero.record.state import SweepState, handlers_of
from hetero.record.statuses import StopReason
from hetero.record.trial import AtStep, TrialState, up_to_step
from hetero.secrets import Secrets

# Which of a report's metrics to hold in memory.
Keep = Callable[[dict[str, Any], SweepState], dict[str, Any]]


@dataclass(eq=False, slots=True)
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
    # Its GPUs were declared, not real.
    declared: bool
    # The trial's at that time, as are the code and the budget.
    overrides: Sequence[str]
    code: int
    # Under `budget_key`, the key's value in this run.
    budget: int | None
    launch: Launched
    # A `StopReason`, or the `Status` that the trial ended with. None if the journal has neither.
    ending: str | None = None
    error: str | None = None
    # As in its `started` and `stopped` events.
    start_reason: str | None = None
    stop_reason: str | None = None
    # The move that it was asked to stop for, which needn't have come about.
    move: Moving | None = None
    # Under `budget_key`, the objective at its end.
    scored: Sequence[float] | None = None
    # Its launch has neither ended it, nor been followed by another.
    is_open: bool = True


class Step(NamedTuple):
    """One report of a trial."""

    number: int
    # The trial's running time up to here.
    seconds: float
    attempt: PastAttempt
    metrics: dict[str, Any]
    # On the sweep's clock.
    time: float


@dataclass
class LaunchSpan:
    """When one launch ran."""

    # Since the epoch.
    began: float
    ended: float
    # Its start on the sweep's clock.
    offset: float


class Trajectories:
    """By trial, what has led to where it stands: none of what a restart has superseded.

    A clone's begins with its donor's.
    """

    def __init__(self) -> None:
        self.steps: defaultdict[int, list[Step]] = defaultdict(list)
        self.attempts: defaultdict[int, list[PastAttempt]] = defaultdict(list)
        # For `hetero continue`: the steps that were made in another sweep.
        self.inherited: dict[int, list[AtStep]] = {}

    def rewind(self, trial: int, source: int, step: int) -> None:
        """Follows the state, which says when a trial goes on from a step of `source`."""
        self.steps[trial] = up_to_step(self.steps[source], step)
        self.attempts[trial] = [past for past in self.attempts[source] if past.first_step < step]
        if self.inherited:
            self.inherited[trial] = up_to_step(self.inherited.get(source, ()), step)

    def forget(self, trial: int) -> None:
        self.steps.pop(trial, None)
        self.attempts.pop(trial, None)
        self.inherited.pop(trial, None)


@dataclass(eq=False)
class History:
    """All that has happened in a sweep, as far as a `HistoryReader` has read.

    The sweep's clock counts seconds from the first launch, and stands between launches.
    """

    folder: Path
    state: SweepState
    # Its events have them masked. What is read from other files needs that yet.
    secrets: Secrets
    launches: list[LaunchSpan] = field(default_factory=list)
    attempts: list[PastAttempt] = field(default_factory=list)
    # The attempts that a `--rerun` has made void. They still held their places.
    discarded: list[PastAttempt] = field(default_factory=list)
    trajectories: Trajectories = field(default_factory=Trajectories)
    # Each with its time on the sweep's clock.
    clusters: list[tuple[float, ClusterDescribed]] = field(default_factory=list)
    changes: list[tuple[float, NodeJoined | NodeLost]] = field(default_factory=list)
    verdicts: list[tuple[float, Judged | Finishing]] = field(default_factory=list)
    clones: list[tuple[float, Cloned]] = field(default_factory=list)
    loads: list[tuple[float, Loaded]] = field(default_factory=list)
    # When each trial ended.
    ends: dict[int, float] = field(default_factory=dict)
    speeds: Sequence[Fields] = ()
    # The machines that the manifest lacks, since they came later.
    hardware: list[Fields] = field(default_factory=list)

    @property
    def steps(self) -> dict[int, list[Step]]:
        """By trial, without the steps that a restart has superseded."""
        return self.trajectories.steps

    @property
    def seconds(self) -> float:
        last = self.launches[-1]
        return last.offset + last.ended - last.began

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder)

    @cached_property
    def keys(self) -> dict[str, str]:
        """The swept keys as the record spells them, by their plain names."""
        return {key.lstrip("+~"): key for key in self.state.launch.keys}

    @property
    def search_keys(self) -> list[str]:
        """The keys of `for_each`, by their plain names."""
        return [key.lstrip("+~") for key in self.state.searches[0]["for"]]

    @property
    def identity(self) -> Fields:
        return self.state.identity_in(self.manifest)

    def dimension(self, name: str) -> RecordedDimension:
        """The values that a key, or a group of keys, was given to sweep over."""
        found = RecordedDimension.in_identity(self.identity, self.keys.get(name, name))
        return RecordedDimension(self.secrets.mask(found.spelling))

    def dimension_with(self, name: str) -> RecordedDimension:
        """That of a swept key, also if the key changes together with others."""
        named = (
            key.removeprefix("override ") for key in self.identity if key.startswith("override ")
        )
        together = (found for found in map(self.dimension, named) if name in found.keys_together)
        own = self.dimension(name)
        return own if own.spelling else next(together, own)

    def used_code(self, code: int, runs: Iterable[TrialState]) -> UsedCode:
        """What these runs have used of the copy with that number."""
        entries = self.manifest["code"]
        return UsedCode(self.folder, entries[code] if code < len(entries) else {}, runs)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.state)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each search."""
        return by_search(self.state)


def keep_all(metrics: dict[str, Any], state: SweepState) -> dict[str, Any]:
    return metrics


class HistoryReader(SweepReader):
    """A reader that also keeps the sweep's `History`."""

    def __init__(self, folder: Path, keep: Keep = keep_all, real_values: bool = False) -> None:
        super().__init__(folder, real_values)
        self.history = History(folder, self.state, self.secrets)
        self._keep = keep
        self._trajectories = self.history.trajectories
        self.state.on_rewind = self._trajectories.rewind
        self._running: dict[int, PastAttempt] = {}
        # Failed attempts that may yet turn out to have been their trial's last.
        self._doubted: dict[int, PastAttempt] = {}

    def launched_history(self) -> History:
        """Reads on, and refuses a folder that is no sweep's or has nothing to show."""
        self.history.manifest = read_manifest(self.folder)
        self.read()
        if not self.state.has_launched:
            raise UsageError(
                f"{self.folder} has nothing to show yet: its {JOURNAL} is missing or empty."
            )
        return self.history

    def read(self, then: Observer | None = None) -> None:
        lines = self.lines
        launches = self.state.launches
        super().read(then)
        self.history.secrets = self.secrets
        cached = vars(self.history)
        if lines and self.state.launches > launches:
            cached.pop("manifest", None)
        if self.lines > lines:
            self._hold_until_now()
            for name in ("keys", "scores", "rankings"):
                cached.pop(name, None)

    def apply(self, event: Event) -> None:
        self.state.apply(event)
        if handler := _HANDLERS.get(event.kind):
            launch = self.history.launches[-1]
            if event.time > launch.ended:
                launch.ended = event.time
            handler(self, event, launch.offset + launch.ended - launch.began)
        elif isinstance(event, Launched):
            self._begin_launch(event)

    def _begin_launch(self, event: Launched) -> None:
        history = self.history
        self._hold_until_now(is_over=True)
        self._running.clear()
        self._forget({*event.rerunning, *event.withdrawn})
        offset = history.seconds if history.launches else 0.0
        history.launches.append(LaunchSpan(event.time, event.time, offset))
        history.hardware += event.hardware or ()

    def _on_steered(self, event: Steered, now: float) -> None:
        self._forget(set(event.withdrawn))

    def _on_started(self, event: Started, now: float) -> None:
        trial = self.state.trials[event.trial]
        attempt = PastAttempt(
            trial=event.trial,
            group=event.group,
            workers=event.workers,
            cpu=event.cpu,
            gpu=event.gpu,
            first_step=event.step,
            last_step=event.step,
            start=now,
            end=now,
            declared=event.declared,
            overrides=trial.overrides,
            code=trial.code,
            budget=trial.budget,
            launch=self.state.launch,
            start_reason=event.reason,
        )
        self._running[event.trial] = attempt
        self._doubted.pop(event.trial, None)
        if not event.copied:  # that took another sweep's time and places
            self.history.attempts.append(attempt)
        self._trajectories.attempts[event.trial].append(attempt)

    def _on_began_again(self, event: BeganAgain, now: float) -> None:
        if attempt := self._running.get(event.trial):
            attempt.first_step = attempt.last_step = 0
            self._trajectories.attempts[event.trial].append(attempt)

    def _on_reported(self, event: Reported, now: float) -> None:
        trial = event.trial
        if attempt := self._running.get(trial):
            attempt.end = now
            attempt.last_step = event.step
        else:  # recovered from a result file, after the driver had died
            attempt = [past for past in self.history.attempts if past.trial == trial][-1]
        kept = self._keep(event.metrics, self.state)
        seconds = self.state.trials[trial].seconds
        self._trajectories.steps[trial].append(Step(event.step, seconds, attempt, kept, now))

    def _on_inherited(self, event: Inherited, now: float) -> None:
        inherited = self._trajectories.inherited.setdefault(event.trial, [])
        inherited += map(AtStep._make, event.reports)

    def _on_moving(self, event: Moving, now: float) -> None:
        if attempt := self._running.get(event.trial):
            attempt.move = event

    def _on_scored(self, event: Scored, now: float) -> None:
        if attempt := self._running.get(event.trial):
            attempt.scored = event.values

    def _on_judged(self, event: Judged | Finishing, now: float) -> None:
        self.history.verdicts.append((now, event))

    _on_finishing = _on_judged

    def _on_stopped(self, event: AttemptStopped, now: float) -> None:
        attempt = self._close(event, event.why, now)
        if attempt:
            attempt.stop_reason = event.reason
        if attempt and event.why == StopReason.IN_DOUBT:
            self._doubted[event.trial] = attempt

    def _on_ended(self, event: Ended, now: float) -> None:
        self.history.ends[event.trial] = now
        attempt = self._close(event, event.status, now)
        if not attempt and event.trial in self._doubted:
            self._doubted.pop(event.trial).ending = event.status

    def _on_load(self, event: Loaded, now: float) -> None:
        self.history.loads.append((now, event))

    def _on_cloned(self, event: Cloned, now: float) -> None:
        self.history.clones.append((now, event))

    def _on_cluster(self, event: ClusterDescribed, now: float) -> None:
        self.history.clusters.append((now, event))

    def _on_node_joined(self, event: NodeJoined, now: float) -> None:
        self.history.changes.append((now, event))
        if event.hardware:
            self.history.hardware.append(event.hardware)

    def _on_node_lost(self, event: NodeLost, now: float) -> None:
        self.history.changes.append((now, event))

    def _on_measured(self, event: Measured, now: float) -> None:
        self.history.speeds = event.speeds or self.history.speeds

    def _on_finished(self, event: Finished, now: float) -> None:
        self._hold_until_now(is_over=True)

    def _on_budgeted(self, event: Event, now: float) -> None:
        """It only moves the clock. The state rewinds the trial."""

    _on_reopened = _on_budgeted

    def _close(self, event: AttemptStopped | Ended, ending: str, now: float) -> PastAttempt | None:
        """Ends the trial's running attempt, if it has one."""
        attempt = self._running.pop(event.trial, None)
        if attempt:
            attempt.end = now
            attempt.ending = ending
            attempt.error = event.error
            attempt.is_open = False
        return attempt

    def _hold_until_now(self, is_over: bool = False) -> None:
        """An attempt without an end has held its place until the launch's last event."""
        for attempt in self._running.values():
            attempt.end = self.history.seconds
            if is_over:
                attempt.is_open = False

    def _forget(self, void: set[int]) -> None:
        """After `--rerun`, the old runs no longer count."""
        history = self.history
        history.discarded += [past for past in history.attempts if past.trial in void]
        history.attempts = [past for past in history.attempts if past.trial not in void]
        history.verdicts = [found for found in history.verdicts if found[1].trial not in void]
        history.clones = [found for found in history.clones if found[1].trial not in void]
        for trial in void:
            self._trajectories.forget(trial)


_HANDLERS = handlers_of(HistoryReader)


def read_history(folder: Path, keep: Keep = keep_all) -> History:
    """Reads the journal once, so that all parts agree even while the sweep runs."""
    return HistoryReader(folder, keep).launched_history()


@dataclass(frozen=True)
class Segment:
    """An attempt, from the step that it started at to the start of the next that counts."""

    step: int
    # Before PBT cloned it, a trial's segments were another's.
    trial: int
    overrides: tuple[str, ...]
    code: int
    group: str
    workers: int
    cpu: float
    on_real_gpus: bool


@dataclass
class Lineage:
    """How a trial came to its result: the segments that count, and what it reported in them."""

    segments: list[Segment] = field(default_factory=list)
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)
    # What the manifest lacks: nodes that came later, and the packages of a later launch.
    hardware: list[Fields] = field(default_factory=list)
    packages: dict[str, str] | None = None


def read_lineage(folder: Path, number: int) -> Lineage:
    reader = HistoryReader(folder, real_values=True)
    reader.read()
    history = reader.history
    trajectories = history.trajectories
    reports = dict(trajectories.inherited.get(number, ()))
    reports.update((step.number, step.metrics) for step in trajectories.steps[number])
    own = [past for past in (*history.discarded, *history.attempts) if past.trial == number]
    return Lineage(
        segments=[_segment(past) for past in trajectories.attempts[number]],
        reports=reports,
        nodes={worker["node"] for past in own for worker in past.workers},
        hardware=history.hardware,
        packages=own[-1].launch.packages if own else None,
    )


def _segment(attempt: PastAttempt) -> Segment:
    return Segment(
        step=attempt.first_step,
        trial=attempt.trial,
        overrides=tuple(attempt.overrides),
        code=attempt.code,
        group=attempt.group,
        workers=len(attempt.workers),
        cpu=attempt.cpu,
        on_real_gpus=bool(attempt.gpu) and not attempt.declared,
    )
