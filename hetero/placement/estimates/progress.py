"""What the journal's events tell of each trial's step time, length and restarts."""

import bisect
import math
import statistics
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.memory import HeldShare
from hetero.placement.estimates.speeds import FeatureEncoder, Shape, Speeds, Timings
from hetero.record.events import (
    AttemptStopped,
    BeganAgain,
    Cloned,
    Created,
    Ended,
    Event,
    Held,
    Launched,
    Moving,
    NodeJoined,
    Reported,
    Started,
)
from hetero.record.statuses import Status, StopReason

# A usual length is the median of so many trials.
_LATEST = 101

_RESTART_UNTIL_MEASURED = 1.0


class Lengths:
    """Estimates a trial's steps left, from its full length and its chance of being stopped."""

    def __init__(self, max_t: int | None, rungs: Iterable[int]) -> None:
        self._max_t = max_t
        self._rungs = set(rungs)
        # The rungs, and each other step at which a trial was stopped.
        self._stops = sorted(self._rungs)
        self._stopped: Counter[int] = Counter()
        self._passed: Counter[int] = Counter()
        self._completed: deque[int] = deque(maxlen=_LATEST)
        self._totals: deque[int] = deque(maxlen=_LATEST)
        self._typical: float | None = None
        self._left: dict[tuple[int, float], float] = {}

    def announced(self, total: int) -> None:
        self._totals.append(total)
        self._typical = None

    def completed(self, steps: int) -> None:
        self._completed.append(steps)
        self._typical = None

    def passed(self, step: int) -> None:
        """A trial went on after this step."""
        self._passed[step] += 1
        if step in self._rungs or step in self._stopped:
            self._left.clear()

    def stopped(self, step: int) -> None:
        """The scheduler pruned or paused a trial after this step."""
        if step not in self._rungs and step not in self._stopped:
            bisect.insort(self._stops, step)
        self._stopped[step] += 1
        self._left.clear()

    def full(self, step: int, total: int | None) -> float | None:
        """The last step of a trial that isn't pruned. None if nothing tells."""
        if total:
            return min(total, self._max_t or total)
        if not step and self._totals:
            self._typical = self._typical or statistics.median(self._totals)
            return min(self._typical, self._max_t or self._typical)
        if self._max_t:
            return self._max_t
        if not self._completed:
            # What has lasted so long is as likely as not to last as long again.
            return 2 * step or None
        usual = statistics.median(self._completed)
        return usual if step <= usual else 2 * step - usual

    def left(self, step: int, full: float) -> float:
        """The steps that a trial which goes on after `step` is expected to take yet."""
        if not self._stops:
            return max(0, full - step)
        if (step, full) not in self._left:
            if len(self._left) > 4096:
                self._left.clear()
            steps = 0.0
            chance = 1.0
            at = step
            for stop in self._stops[bisect.bisect_right(self._stops, step) :]:
                if stop >= full:
                    break
                steps += chance * (stop - at)
                at = stop
                chance *= self.chance_to_pass(stop)
            self._left[step, full] = steps + chance * max(0, full - at)
        return self._left[step, full]

    def chance_to_pass(self, step: int) -> float:
        passed = self._passed[step]
        stopped = self._stopped[step]
        if step in self._rungs:
            return (passed + 1) / (passed + stopped + 2)
        return (passed + 1) / (passed + stopped + 1)


@dataclass
class AttemptTimes:
    """The timing of the attempt that a trial is in."""

    shape: Shape
    held: HeldShare
    began: float
    # The time of its latest report, or of its start.
    latest: float
    reports: int = 0
    # Seconds and steps from its start to its first report.
    opening: tuple[float, int] = (0, 0)
    # The start's cost as the opening suggests it, and the weight of that in the sweep's mean.
    start: tuple[float, float] = (0, 0)


@dataclass(eq=False)
class TrialProgress(Timings):
    """How far a trial that has not ended has come, and where it has been."""

    step: int = 0
    total: int | None = None
    attempt: AttemptTimes | None = None
    # The latest step that offered a checkpoint, and the steps between two that do.
    saved_at: int = 0
    saves_every: int | None = None
    # The shapes that it was moved out of, in order, since its last swap, pause or resume.
    former_shapes: list[Shape] = field(default_factory=list)
    # What it had each time that it ran out of GPU memory.
    too_small: list[HeldShare] = field(default_factory=list)
    # Whether room is kept for its move. One that only has to leave may wait for any time.
    has_target: bool = False
    moved_at: float | None = None
    # It was evicted or asked to swap, which says nothing against the shape that it leaves.
    is_displaced: bool = False


@dataclass(frozen=True)
class PlacedTrial:
    """A trial that holds room in the ledger."""

    request: Request
    placement: Placement
    shape: Shape


class ProgressModel:
    """Follows the journal, to estimate each trial's step time, steps left and cost of a restart."""

    def __init__(self, ledger: Ledger, max_t: int | None, rungs: Iterable[int]) -> None:
        self._ledger = ledger
        self.speeds = Speeds(FeatureEncoder(ledger))
        self.lengths = Lengths(max_t, rungs)
        self.trials: dict[int, TrialProgress] = {}
        # The scheduler has paused them, so they don't wait now but may come back.
        self.paused: set[int] = set()
        # Trials, by whether they offered a checkpoint, and the latest gap between two.
        self._offers: Counter[bool] = Counter()
        self._saves_every = 1
        # The sums behind `start_seconds` and `stop_seconds`.
        self._starts = 0.0
        self._start_weights = 0.0
        self._stops = 0.0
        self._stop_count = 0
        self._machines: dict[str, str] = {}

    @property
    def start_seconds(self) -> float | None:
        """What an attempt's first report takes beyond its steps. None until that is measured."""
        if self._start_weights > 0:
            return max(0, self._starts / self._start_weights)
        return None

    @property
    def stop_seconds(self) -> float:
        """From a moved trial's last report to its next start: saving, and the sweep's own work."""
        return self._stops / self._stop_count if self._stop_count else 0

    def restart_seconds(self, trial: TrialProgress) -> float:
        start = self.start_seconds
        if start is None:
            start = _RESTART_UNTIL_MEASURED
        if trial.attempt and trial.attempt.start[1]:
            # Its own start counts where it stands out from the noise of its steps.
            own, weight = trial.attempt.start
            start = max(start, own - 2 * math.sqrt(self.speeds.noise / weight))
        return start + self.stop_seconds

    def of(self, trial: int) -> TrialProgress:
        """The trial's progress, which is blank for one that nothing is known of."""
        return self.trials.get(trial) or TrialProgress()

    def steps_left(self, trial: TrialProgress) -> float | None:
        full = self.lengths.full(trial.step, trial.total)
        return None if full is None else self.lengths.left(trial.step, full)

    def saves(self, trial: TrialProgress) -> bool:
        """Whether it has offered a checkpoint, or is too young to and most others have."""
        most = self._offers[True] >= max(1, self._offers[False])
        return trial.saved_at > 0 or (most and trial.step < self._saves_every)

    def steps_between_checkpoints(self, trial: TrialProgress) -> int:
        return trial.saves_every or self._saves_every

    def steps_to_checkpoint(self, trial: TrialProgress) -> int:
        """The steps until its next checkpoint. An overdue one is as far off as the last one."""
        since = trial.step - trial.saved_at
        every = self.steps_between_checkpoints(trial)
        return every - since if since < every else since

    def observe(self, event: Event) -> None:
        if isinstance(event, Launched):
            for trial in self.trials.values():
                trial.attempt = trial.moved_at = None
                trial.former_shapes = []  # the journal doesn't tell which of its moves were swaps
        elif isinstance(event, Held):
            self.of(event.trial).moved_at = None  # waiting for room is no part of a restart
        elif isinstance(event, NodeJoined):
            for trial in self.trials.values():
                trial.moved_at = None  # nor is waiting for a node, after the target has gone
        elif isinstance(event, Moving):
            self.of(event.trial).has_target = event.group is not None
        elif isinstance(event, BeganAgain):
            self.of(event.trial).step = self.of(event.trial).saved_at = 0
        elif isinstance(event, Created | Cloned | Started | Reported | AttemptStopped | Ended):
            number = event.trial
            if number not in self.trials:
                self.trials[number] = TrialProgress()
            getattr(self, f"_on_{event.kind}")(self.trials[number], event)

    def _on_created(self, trial: TrialProgress, event: Created) -> None:
        trial.kind = self.speeds.encoder.register(event.params)

    def _on_cloned(self, trial: TrialProgress, event: Cloned) -> None:
        trial.step = trial.saved_at = event.step

    def _on_started(self, trial: TrialProgress, event: Started) -> None:
        nodes = [worker["node"] for worker in event.workers]
        if len(nodes) > 1 and not self._machines.keys() >= set(nodes):
            self._machines.update((n.name, n.machine) for n in self._ledger.nodes.values())
        apart = len({self._machines.get(node, node) for node in nodes}) > 1
        shape = Shape(event.group, len(nodes), event.cpu, apart)
        held = HeldShare(event.group, event.gpu, nodes[0])
        trial.attempt = AttemptTimes(shape, held, event.time, event.time)
        trial.step = event.step
        trial.saved_at = event.step
        if trial.moved_at is not None:
            self._stops += max(0, event.time - trial.moved_at)
            self._stop_count += 1
        trial.moved_at = None
        trial.has_target = False
        self.paused.discard(event.trial)

    def _on_reported(self, trial: TrialProgress, event: Reported) -> None:
        attempt = trial.attempt
        steps = event.step - trial.step
        if attempt is None or steps < 1:
            return
        seconds = max(0, event.time - attempt.latest - event.waited) + event.cut
        if attempt.reports:
            self.lengths.passed(trial.step)
            self.speeds.add(trial, attempt.shape, seconds / steps)
        else:
            attempt.opening = (seconds, steps)
            working = max(seconds - (self.start_seconds or 0), seconds / 4)
            self.speeds.guess(trial, attempt.shape, working / steps)
        self._measure_start(trial, attempt)
        attempt.latest = max(attempt.latest, event.time)
        attempt.reports += 1
        if event.can_save:
            if not trial.saved_at:
                self._offers[True] += 1
            self._saves_every = trial.saves_every = max(1, event.step - trial.saved_at)
            trial.saved_at = event.step
        if event.total and event.total != trial.total:
            trial.total = event.total
            self.lengths.announced(event.total)
        trial.step = event.step

    def _on_stopped(self, trial: TrialProgress, event: AttemptStopped) -> None:
        attempt = trial.attempt
        trial.attempt = None
        was_displaced = trial.is_displaced
        trial.is_displaced = False
        if event.why in (StopReason.PAUSED, StopReason.CLONED):
            self.paused.add(event.trial)
        if attempt is None:
            return
        if event.why == StopReason.MOVED:
            trial.former_shapes = [] if was_displaced else [*trial.former_shapes, attempt.shape]
            trial.moved_at = attempt.latest if attempt.reports and trial.has_target else None
            self.lengths.passed(trial.step)
        elif event.why == StopReason.OUT_OF_MEMORY:
            trial.too_small.append(replace(attempt.held, crowded=event.crowded))
        elif event.why == StopReason.PAUSED:
            trial.former_shapes = []
            self.lengths.stopped(trial.step)

    def _on_ended(self, trial: TrialProgress, event: Ended) -> None:
        del self.trials[event.trial]
        self.paused.discard(event.trial)
        attempt = trial.attempt
        if attempt is None or event.status not in (Status.COMPLETED, Status.PRUNED):
            return
        if not trial.saved_at:
            self._offers[False] += 1
        if event.status == Status.PRUNED:
            self.lengths.stopped(trial.step)
            return
        self.lengths.completed(max(trial.step, 1))
        if not trial.step:
            # A task that never reports is one step long.
            self.speeds.add(trial, attempt.shape, event.time - attempt.began - event.waited)

    def _measure_start(self, trial: TrialProgress, attempt: AttemptTimes) -> None:
        """What the first report took beyond its steps. Long steps blur it, so they weigh less."""
        step_time = trial.step_times[attempt.shape]
        if not step_time.samples:
            return
        seconds, steps = attempt.opening
        old, old_weight = attempt.start
        cost = seconds - steps * step_time.seconds
        weight = 1 / ((steps * step_time.seconds) ** 2 * (1 + 1 / step_time.samples) + 1e-2)
        self._starts += cost * weight - old * old_weight
        self._start_weights += weight - old_weight
        attempt.start = (cost, weight)
