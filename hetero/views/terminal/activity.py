"""What a launch is doing now: its running trials, each group's use, and the time remaining."""

import bisect
import statistics
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

from hetero.record.events import (
    AttemptStopped,
    ClusterDescribed,
    Created,
    Ended,
    Event,
    Finished,
    Halting,
    Held,
    Launched,
    Measured,
    Moving,
    Reopened,
    Reported,
    Shared,
    Started,
    Steered,
)
from hetero.record.ranking import Ranking, by_search
from hetero.record.reader import SweepReader
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import TrialState
from hetero.views.wording.phrases import describe_missed_move, describe_move

# A trial that is judged by the clock alone must not look finished just because it is slow.
_MOST_BY_CLOCK = 0.95


@dataclass
class RunningTrial:
    """A trial's current attempt."""

    trial: TrialState
    group: str
    workers: int
    began: float
    first_step: int
    reported: float
    moving_to: str | None = None


@dataclass
class GroupUse:
    """How full a group is, and has been in this launch."""

    slots: int = 0
    workers: int = 0
    busy_seconds: float = 0.0
    offered_seconds: float = 0.0
    seconds_per_step: float | None = None
    # Of the trials that ended here.
    ended: int = 0
    ended_seconds: float = 0.0


@dataclass(frozen=True)
class Remaining:
    """The part of the sweep that is done, and the time for the rest."""

    fraction: float
    seconds_left: float | None


class Activity:
    """Follows a launch for the live display. Each event has to go to `state` first."""

    def __init__(self, state: SweepState) -> None:
        self.state = state
        self.moves: deque[str] = deque(maxlen=3)
        # By trial: the move that was told of, until its next start.
        self._told_moves: dict[int, Moving] = {}
        self._lengths: dict[int, float] = {}
        self.latest = 0.0
        self._statuses: Counter[str] | None = None
        self._rankings: list[Ranking] | None = None
        self._usual_length: int | None = None
        self._likely_ends: list[tuple[int, float]] = []
        self._on_launched(state.launch)

    def apply(self, event: Event) -> None:
        self.latest = max(self.latest, event.time)
        if change := getattr(self, f"_on_{event.kind}", None):
            change(event)

    @property
    def total(self) -> int:
        return max(self.state.launch.n_trials or 0, len(self.state.trials))

    @property
    def ended(self) -> int:
        return len(self.state.trials) - len(self._unfinished)

    @property
    def paused(self) -> int:
        return sum(t.paused and n not in self.running for n, t in self._unfinished.items())

    def statuses(self) -> Counter[str]:
        if self._statuses is None:
            self._statuses = Counter(t.status for t in self.state.trials.values() if t.status)
        return self._statuses

    def rankings(self) -> list[Ranking]:
        """One for each search."""
        if self._rankings is None:
            self._rankings = by_search(self.state)
        return self._rankings

    def length_of(self, trial: int) -> float | None:
        """The steps that a trial is expected to take."""
        if known := self._lengths.get(trial) or self.state.launch.max_t:
            return known
        if self._usual_length is None:
            trials = self.state.trials.values()
            lengths = [t.steps for t in trials if t.status == Status.COMPLETED]
            self._usual_length = statistics.median_low(lengths or [0])
        return self._usual_length or None

    def remaining(self, now: float) -> Remaining:
        """Estimates from this launch's pace, which takes in pruning, restarts and unlike speeds."""
        parts = {number: self._part_done(trial, now) for number, trial in self._unfinished.items()}
        done = self.ended + sum(parts.values())
        before = len(self._ended_before) + sum(
            min(1.0, steps / length)
            for number, steps in self._steps_before.items()
            if (length := self.length_of(number))
        )
        own = [self._seconds_left(run, now) for run in self.running.values()]
        known = [seconds for seconds in own if seconds is not None]
        left: float | None = None
        if known and len(known) == self.total - self.ended:
            left = max(known)  # nothing waits, so the slowest trial decides
        elif self._first_start is not None and done > before:
            pace = max(0.0, now - self._first_start) / (done - before)
            left = max([pace * (self.total - done), *known])
        return Remaining(done / self.total if self.total else 0.0, left)

    def _part_done(self, trial: TrialState, now: float) -> float:
        if trial.steps and (length := self.length_of(trial.number)):
            return min(1.0, trial.steps / length)
        run = self.running.get(trial.number)
        if run and (usual := self._usual_seconds(run.group)):
            return min(_MOST_BY_CLOCK, max(0.0, now - run.began) / usual)
        return 0.0

    def _seconds_left(self, run: RunningTrial, now: float) -> float | None:
        steps = run.trial.steps
        length = self.length_of(run.trial.number)
        if length and run.first_step < steps <= length:
            pace = (run.reported - run.began) / (steps - run.first_step)
            length = min(length, self._likely_end(steps) or length)
            # A step that is overdue says nothing about those after it.
            return max(0.0, pace * (length - steps) - min(pace, now - run.reported))
        usual = self._usual_seconds(run.group)
        if usual and not steps and now - run.began < usual:
            return usual - (now - run.began)
        return None

    def _likely_end(self, steps: int) -> float | None:
        """Under pruning, the mean last step of the trials that got further than this."""
        if not self.statuses()[Status.PRUNED]:
            return None
        if not self._likely_ends:
            ends = Counter(t.steps for t in self.state.trials.values() if t.status)
            trials = total = 0
            for end in sorted(ends, reverse=True):
                trials += ends[end]
                total += end * ends[end]
                self._likely_ends.append((end, total / trials))
            self._likely_ends.reverse()
        index = bisect.bisect_right(self._likely_ends, steps, key=lambda found: found[0])
        return self._likely_ends[index][1] if index < len(self._likely_ends) else None

    def _usual_seconds(self, group: str) -> float | None:
        use = self.groups[group]
        return use.ended_seconds / use.ended if use.ended else None

    def _on_launched(self, event: Launched) -> None:
        self.latest = self._counted = event.time
        self.running: dict[int, RunningTrial] = {}
        self.groups: dict[str, GroupUse] = {}
        self.declared = self.halting = False
        # By trial: why it waits, where the sweep can't end that wait itself.
        self.waits: dict[int, str] = {}
        # By machine: the other sweeps there.
        self.shared: dict[str, Shared] = {}
        self._first_start: float | None = None
        # By trial: the attempt that ended it in this launch.
        self._last_runs: dict[int, RunningTrial] = {}
        self._unfinished = {n: t for n, t in self.state.trials.items() if t.status is None}
        self._ended_before = self.state.trials.keys() - self._unfinished.keys()
        self._steps_before = {n: t.steps for n, t in self._unfinished.items() if t.steps}
        self._forget_results()

    def _on_cluster(self, event: ClusterDescribed) -> None:
        self._count_use()
        slots = {group["name"]: group.get("slots", 0) for group in event.groups}
        for name in [*slots, *self.groups]:
            self.groups.setdefault(name, GroupUse()).slots = slots.get(name, 0)
        self.declared = bool(event.declared)

    def _on_created(self, event: Created | Reopened) -> None:
        self._unfinished[event.trial] = self.state.trials[event.trial]

    def _on_steered(self, event: Steered) -> None:
        for number in event.withdrawn:
            self._unfinished.pop(number, None)
            self.waits.pop(number, None)
        self._forget_results()

    def _on_held(self, event: Held) -> None:
        self.waits.pop(event.trial, None)
        if event.outside:
            self.waits[event.trial] = event.reason

    def _on_shared(self, event: Shared) -> None:
        self.shared[event.machine] = event

    def _on_started(self, event: Started) -> None:
        if event.copied:
            self._ended_before.add(event.trial)
            return
        if missed := describe_missed_move(self._told_moves.pop(event.trial, None), event):
            self.moves.append(missed)
        self._leave(event.trial)
        trial = self.state.trials[event.trial]
        now = self.latest
        run = RunningTrial(trial, trial.group or "", trial.workers or 1, now, trial.steps, now)
        self.running[trial.number] = run
        self.groups.setdefault(run.group, GroupUse()).workers += run.workers
        if self._first_start is None:
            self._first_start = now

    def _on_reported(self, event: Reported) -> None:
        if run := self.running.get(event.trial):
            run.reported = self.latest
        if event.total:
            self._lengths[event.trial] = event.total

    def _on_moving(self, event: Moving) -> None:
        if run := self.running.get(event.trial):
            run.moving_to = event.group
            self._told_moves[event.trial] = event
            self.moves.append(describe_move(event, run.trial))

    def _on_measured(self, event: Measured) -> None:
        rows = [row for row in event.speeds if row.get("group") in self.groups]
        # A group has a row for each size of trial. The one with the most samples stands.
        for row in sorted(rows, key=lambda row: row.get("samples") or 0):
            self.groups[row["group"]].seconds_per_step = row.get("seconds_per_step")

    def _on_stopped(self, event: AttemptStopped) -> None:
        self._leave(event.trial)

    def _on_ended(self, event: Ended) -> None:
        if run := self._leave(event.trial):
            self._last_runs[event.trial] = run
            self.groups[run.group].ended += 1
            self.groups[run.group].ended_seconds += run.trial.seconds
        self._unfinished.pop(event.trial, None)
        self._forget_results()

    def _on_reopened(self, event: Reopened) -> None:
        self._on_created(event)
        if run := self._last_runs.pop(event.trial, None):
            self.groups[run.group].ended -= 1
            self.groups[run.group].ended_seconds -= run.trial.seconds
        if event.trial in self._ended_before:
            self._ended_before.remove(event.trial)
            self._steps_before[event.trial] = self.state.trials[event.trial].steps
        self._forget_results()

    def _on_halting(self, event: Halting) -> None:
        self.halting = True

    def _on_finished(self, event: Finished) -> None:
        self._count_use()
        for number in list(self.running):
            self._leave(number)

    def _leave(self, trial: int) -> RunningTrial | None:
        self._count_use()
        self.waits.pop(trial, None)
        if run := self.running.pop(trial, None):
            self.groups[run.group].workers -= run.workers
        return run

    def _count_use(self) -> None:
        seconds = self.latest - self._counted
        self._counted = self.latest
        for use in self.groups.values():
            use.busy_seconds += seconds * use.workers
            use.offered_seconds += seconds * max(use.slots, use.workers)

    def _forget_results(self) -> None:
        """These take a pass over all trials, so they wait until a frame asks for them."""
        self._statuses = self._rankings = self._usual_length = None
        self._likely_ends = []


class ActivityReader(SweepReader):
    """A reader that also keeps what the live display needs."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.activity = Activity(self.state)

    def apply(self, event: Event) -> None:
        super().apply(event)
        self.activity.apply(event)
