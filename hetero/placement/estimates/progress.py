"""What the journal's events tell of each trial's step time, length and restarts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.memory import HeldShare
from hetero.placement.estimates.lengths import Curve, Lengths, Standings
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
from hetero.record.trial import Objective

_RESTART_UNTIL_MEASURED = 1.0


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
    curve: Curve = field(default_factory=Curve)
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

    def __init__(
        self,
        ledger: Ledger,
        max_t: int | None,
        rungs: Sequence[int],
        objective: Objective | None = None,
    ) -> None:
        """The scheduler judges trials at the `rungs`, by the `objective`."""
        self._ledger = ledger
        self._standings = Standings(rungs, objective or Objective())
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
        if full is None:
            return None
        return self.lengths.left(trial.step, full, self._standings.chances(trial.curve, trial.step))

    def likely_steps_left(self, trial: TrialProgress) -> float:
        """The steps that it is more likely to take than not. 0 if nothing tells."""
        full = self.lengths.full(trial.step, trial.total) or 0
        chances = self._standings.chances(trial.curve, trial.step)
        return self.lengths.likely_left(trial.step, full, chances)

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
        trial.curve = Curve(event.search, is_judged=event.repeat_of is None)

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
        self._standings.add(trial.curve, event.step, event.metrics)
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
