"""The course of a sweep: the attempts and steps that `SweepState` only adds up."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hetero.errors import UsageError
from hetero.record.events import (
    AttemptStopped,
    BeganAgain,
    Budgeted,
    Cloned,
    ClusterDescribed,
    Ended,
    Event,
    Fields,
    Finished,
    Inherited,
    Judged,
    Launched,
    Loaded,
    Measured,
    Moving,
    NodeJoined,
    NodeLost,
    Reopened,
    Reported,
    Started,
)
from hetero.record.journal import JOURNAL, Tail, read_events
from hetero.record.manifest import read_manifest
from hetero.record.ranking import Ranking, by_search
from hetero.record.scores import Scores
from hetero.record.state import SweepState
from hetero.record.trial import TrialState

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
    # Why the sweep chose to move, pause or drop it.
    reason: str | None = None
    # Under `budget_key`, the key's value in this run.
    budget: int | None = None
    # Its launch has neither ended it, nor been followed by another.
    is_open: bool = True


class Step(NamedTuple):
    number: int
    # The trial's running time up to here.
    seconds: float
    stretch: PastAttempt
    metrics: dict[str, Any]
    # On the sweep's clock.
    time: float


@dataclass
class Launch:
    """`began` and `ended` are times since the epoch; `offset` is its start on the sweep's clock."""

    began: float
    ended: float
    offset: float


@dataclass(eq=False)
class History:
    """The sweep's clock counts seconds from the first launch, and stands between launches."""

    folder: Path
    manifest: dict[str, Any]
    state: SweepState = field(default_factory=SweepState)
    launches: list[Launch] = field(default_factory=list)
    stretches: list[PastAttempt] = field(default_factory=list)
    # The attempts that a `--rerun` has made void. They still held their places.
    discarded: list[PastAttempt] = field(default_factory=list)
    # By trial, without the steps that a restart has superseded.
    steps: dict[int, list[Step]] = field(default_factory=lambda: defaultdict(list))
    # Each with its time on the sweep's clock.
    clusters: list[tuple[float, ClusterDescribed]] = field(default_factory=list)
    changes: list[tuple[float, NodeJoined | NodeLost]] = field(default_factory=list)
    verdicts: list[tuple[float, Judged]] = field(default_factory=list)
    clones: list[tuple[float, Cloned]] = field(default_factory=list)
    loads: list[tuple[float, Loaded]] = field(default_factory=list)
    # When each trial ended.
    ends: dict[int, float] = field(default_factory=dict)
    speeds: Sequence[Fields] = ()

    @property
    def seconds(self) -> float:
        last = self.launches[-1]
        return last.offset + last.ended - last.began

    @cached_property
    def keys(self) -> dict[str, str]:
        """The swept keys as the record spells them, by their plain names."""
        return {key.lstrip("+~"): key for key in self.state.launch.keys}

    @property
    def search_keys(self) -> list[str]:
        """The keys of `for_each`, by their plain names."""
        return [key.lstrip("+~") for key in self.state.searches[0]["for"]]

    def as_asked(self, name: str) -> str:
        """The values that a key or a dimension was given, such as `log interval(0.001,1)`."""
        extension = self.state.extension
        identity = (extension and extension.identity) or self.manifest["identity"]
        return str(identity.get(f"override {self.keys.get(name, name)}", ""))

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.state)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each search."""
        return by_search(self.state)


def read_history(folder: Path, keep: Keep = lambda metrics, state: metrics) -> History:
    """Reads the journal once, so that all parts agree even while the sweep runs."""
    return HistoryReader(folder, keep).launched()


class HistoryReader:
    """Follows a sweep. Each `catch_up` reads the journal's new lines alone."""

    def __init__(self, folder: Path, keep: Keep) -> None:
        self.history = History(folder, read_manifest(folder))
        self._keep = keep
        self.tail = Tail(folder)
        self._running: dict[int, PastAttempt] = {}
        # Failed attempts that may yet turn out to have been their trial's last.
        self._doubted: dict[int, PastAttempt] = {}

    def launched(self) -> History:
        self.catch_up()
        if not self.history.launches:
            folder = self.history.folder
            raise UsageError(
                f"{folder} has nothing to show yet: its {JOURNAL} is missing or empty."
            )
        return self.history

    def catch_up(self) -> None:
        history = self.history
        lines = self.tail.lines
        launches = len(self.history.launches)
        self.tail.feed(self._apply)
        if lines and len(history.launches) > launches:
            history.manifest = read_manifest(history.folder)
        if self.tail.lines > lines:
            self._hold_until_now()
            for cached in ("keys", "scores", "rankings"):
                vars(history).pop(cached, None)

    def _apply(self, event: Event) -> None:
        history = self.history
        history.state.apply(event)
        if isinstance(event, Launched):
            self._hold_until_now(is_over=True)
            self._running.clear()
            self._forget({*event.rerunning, *event.withdrawn})
            offset = history.seconds if history.launches else 0.0
            history.launches.append(Launch(event.time, event.time, offset))
        elif note := getattr(self, f"_on_{event.kind}", None):
            launch = history.launches[-1]
            launch.ended = max(launch.ended, event.time)
            note(event, history.seconds)

    def _on_started(self, event: Started, now: float) -> None:
        trial = event.trial
        step = event.step
        cpu = event.cpu
        gpu = event.gpu
        stretch = PastAttempt(trial, event.group, event.workers, cpu, gpu, step, step, now, now)
        stretch.budget = self.history.state.trials[trial].budget
        self._running[trial] = stretch
        self._doubted.pop(trial, None)
        self.history.stretches.append(stretch)
        self._rewind(trial, trial, step)

    def _on_began_again(self, event: BeganAgain, now: float) -> None:
        if stretch := self._running.get(event.trial):
            stretch.first_step = stretch.last_step = 0
        self._rewind(event.trial, event.trial, 0)

    def _on_reported(self, event: Reported, now: float) -> None:
        history = self.history
        trial = event.trial
        if stretch := self._running.get(trial):
            stretch.end = now
            stretch.last_step = event.step
        else:  # recovered from a receipt, after the driver had died
            stretch = [s for s in history.stretches if s.trial == trial][-1]
        kept = self._keep(event.metrics, history.state)
        seconds = history.state.trials[trial].seconds
        history.steps[trial].append(Step(event.step, seconds, stretch, kept, now))

    def _on_moving(self, event: Moving, now: float) -> None:
        if stretch := self._running.get(event.trial):
            stretch.reason = event.reason

    def _on_judged(self, event: Judged, now: float) -> None:
        self.history.verdicts.append((now, event))
        if stretch := self._running.get(event.trial):
            stretch.reason = event.reason

    def _on_budgeted(self, event: Budgeted, now: float) -> None:
        self._rewind(event.trial, event.trial, 0)

    def _on_stopped(self, event: AttemptStopped | Ended, now: float) -> None:
        if stretch := self._running.pop(event.trial, None):
            stretch.end = now
            stretch.error = event.error
            stretch.is_open = False
            stretch.ending = event.status if isinstance(event, Ended) else event.why
            if stretch.ending == "in_doubt":
                self._doubted[event.trial] = stretch
        elif isinstance(event, Ended) and event.trial in self._doubted:
            self._doubted.pop(event.trial).ending = event.status

    def _on_ended(self, event: Ended, now: float) -> None:
        self.history.ends[event.trial] = now
        self._on_stopped(event, now)

    def _on_load(self, event: Loaded, now: float) -> None:
        self.history.loads.append((now, event))

    def _on_cloned(self, event: Cloned, now: float) -> None:
        self.history.clones.append((now, event))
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
        self._hold_until_now(is_over=True)

    def _hold_until_now(self, is_over: bool = False) -> None:
        """An attempt without an end has held its place until the launch's last event."""
        for stretch in self._running.values():
            stretch.end = self.history.seconds
            stretch.is_open &= not is_over

    def _forget(self, void: set[int]) -> None:
        """After `--rerun`, the old runs no longer count."""
        history = self.history
        history.discarded += [past for past in history.stretches if past.trial in void]
        history.stretches = [past for past in history.stretches if past.trial not in void]
        history.verdicts = [found for found in history.verdicts if found[1].trial not in void]
        history.clones = [found for found in history.clones if found[1].trial not in void]
        for trial in void:
            history.steps.pop(trial, None)

    def _rewind(self, trial: int, source: int, step: int) -> None:
        steps = self.history.steps
        steps[trial] = [earlier for earlier in steps[source] if earlier.number <= step]


@dataclass(frozen=True)
class Stretch:
    """An attempt, from the step that it started at to the start of the next that counts."""

    step: int
    # Before PBT cloned it, a trial's stretches were another's.
    trial: int
    overrides: tuple[str, ...]
    code: int
    group: str
    workers: int
    cpu: float
    on_real_gpus: bool


@dataclass
class Lineage:
    stretches: list[Stretch] = field(default_factory=list)
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)
    # What the manifest lacks: nodes that came later, and the packages of a later launch.
    hardware: list[Fields] = field(default_factory=list)
    packages: dict[str, str] | None = None


def read_lineage(folder: Path, number: int) -> Lineage:
    state = SweepState()
    stretches = dict[int, list[Stretch]]()
    found = Lineage()
    reports = defaultdict[int, dict[int, dict[str, Any]]](dict)

    def go_on(trial: int, source: int, step: int) -> None:
        stretches[trial] = [made for made in stretches.get(source, []) if made.step < step]
        reports[trial] = {at: metrics for at, metrics in reports[source].items() if at <= step}

    for event in read_events(folder):
        state.apply(event)
        if isinstance(event, Launched):
            found.hardware += event.hardware or ()
            for trial in event.rerunning:
                go_on(trial, trial, 0)
        elif isinstance(event, NodeJoined) and event.hardware:
            found.hardware.append(event.hardware)
        elif isinstance(event, Reported):
            reports[event.trial][event.step] = event.metrics
        elif isinstance(event, Inherited):
            reports[event.trial].update(event.reports)
        elif isinstance(event, Cloned):
            go_on(event.trial, event.donor, event.step)
        elif isinstance(event, BeganAgain):
            running = replace(stretches[event.trial][-1], step=0)
            go_on(event.trial, event.trial, 0)
            stretches[event.trial].append(running)
        elif isinstance(event, Started):
            go_on(event.trial, event.trial, event.step)
            stretches[event.trial].append(_stretch(event, state.trials[event.trial]))
            if event.trial == number:
                found.nodes.update(worker["node"] for worker in event.workers)
                found.packages = state.launch.packages
    found.stretches = stretches.get(number, [])
    found.reports = reports[number]
    return found


def _stretch(event: Started, trial: TrialState) -> Stretch:
    size = (event.group, len(event.workers), event.cpu)
    real = bool(event.gpu) and not event.declared
    return Stretch(event.step, trial.number, tuple(trial.overrides), trial.code, *size, real)
