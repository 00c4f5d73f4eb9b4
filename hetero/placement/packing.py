"""`gpu_memory: auto`: sizes each trial by measured memory, and each card by measured speed."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.progress import ProgressModel
from hetero.placement.estimates.regression import DataPoint, Features, LinearFit
from hetero.placement.estimates.speeds import (
    FeatureEncoder,
    Ratio,
    Shape,
    Speeds,
    Timings,
    TrialKind,
)
from hetero.record.events import (
    AttemptStopped,
    Ended,
    Event,
    Launched,
    Peaked,
    Reported,
    Started,
    TrialEvent,
)
from hetero.record.statuses import Status

# A trial gets so many times its peak.
MARGIN = 1.1
_LATEST_TRIALS = 200
_UNIT = 2**30
# Needs go in steps, so that many trials ask for the same.
_STEP = math.log(2) / 8

# The trials on a card. Each is tried only if the one before it has paid.
_LEVELS = (1, 2, 3, 4, 6, 8)
_LEAST_GAIN = math.log(1.02)
# A step whose company changed by more, on average, tells of neither number.
_STEADY = 0.15


class MemoryNeed(NamedTuple):
    """The GPU memory that a trial is expected to take, in bytes."""

    least: int
    # With the estimate's doubt, and a margin.
    likely: int


class MemoryPeaks:
    """Estimates the GPU memory of a trial from the peaks of those that have run."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder
        self._peaks: dict[int, tuple[TrialKind, int]] = {}
        self._fit: LinearFit | None = None
        self._updates = 0
        self.largest = 0

    @property
    def smallest(self) -> int | None:
        memory = min((memory for _, memory in self._peaks.values()), default=0)
        return _bytes(math.log(MARGIN * memory / _UNIT)) if memory else None

    def add(self, trial: int, kind: TrialKind, memory: int) -> None:
        _, before = self._peaks.pop(trial, (kind, 0))
        memory = max(memory, before)
        self._peaks[trial] = (kind, memory)
        self.largest = max(self.largest, memory)
        if len(self._peaks) > _LATEST_TRIALS:
            del self._peaks[next(iter(self._peaks))]
        self._updates += 1
        if self._updates > len(self._peaks) / 8:
            self._fit = None

    def need(self, trial: int, kind: TrialKind) -> MemoryNeed | None:
        if not self._peaks:
            return None
        if trial in self._peaks:
            mean = math.log(self._peaks[trial][1] / _UNIT)
            doubt = 0.0
        else:
            fit = self._fitted()
            features = self._encoder.of_kind(kind)
            mean = fit.mean(features)
            doubt = 1.5 * math.sqrt(fit.deviation(features) ** 2 + fit.scatter)
        # Allocators take more where there is more, so even a measured peak isn't all needed.
        least = mean - doubt - math.log(1.5)
        return MemoryNeed(_bytes(least), _bytes(mean + doubt + math.log(MARGIN)))

    def _fitted(self) -> LinearFit:
        if self._fit is None:
            rows = [
                DataPoint(
                    self._encoder.of_kind(kind), math.log(memory / _UNIT), 1e-4, scattered=True
                )
                for kind, memory in self._peaks.values()
            ]
            self._fit = LinearFit(rows, self._encoder.prior)
            self._updates = 0
        return self._fit


def _bytes(logarithm: float) -> int:
    return math.ceil(_UNIT * math.exp(min(20, math.ceil(logarithm / _STEP) * _STEP)))


class _SharingEncoder(FeatureEncoder):
    """The features of sharing a card. A shape's `workers` stands for the trials on the card."""

    def of_shape(self, shape: Shape, kind: TrialKind) -> Features:
        return {("group", shape.group): 1, ("company", shape.group, shape.workers): 1}

    def prior(self, feature: Any) -> tuple[float, float]:
        if feature[0] != "company":
            return super().prior(feature)
        trials = feature[2]
        deviation = 0.7 if trials > 1 else 1e-3
        return math.log(trials), deviation


@dataclass(eq=False)
class _Occupant:
    """An attempt with one worker on one card."""

    group: str
    card: tuple[str, str]
    step: int
    # Since its last report: the time of that, and the trial-seconds on its card up to `counted`.
    since: float
    counted: float
    company: float = 0
    # The trials on its card through its last step, or 0 if that changed.
    level: int = 0


class Sharing:
    """Measures what it gains to put several trials on a card, from steps alone and in company."""

    def __init__(self, ledger: Ledger) -> None:
        self._speeds = Speeds(_SharingEncoder(ledger))
        self._timings: dict[int, Timings] = {}
        self._occupants: dict[int, _Occupant] = {}
        self._cards: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def observe(self, event: Event, kind: TrialKind) -> None:
        if isinstance(event, Launched):
            self._occupants.clear()
            self._cards.clear()
        elif isinstance(event, Started) and len(event.workers) == 1 and 0 < event.gpu <= 1:
            card = (event.workers[0]["node"], "".join(event.workers[0]["cards"]))
            self._count(card, event.time)
            self._occupants[event.trial] = _Occupant(
                event.group, card, event.step, event.time, event.time
            )
            self._cards[card].append(event.trial)
            self._timings.setdefault(event.trial, Timings(kind))
        elif (
            isinstance(event, Reported | AttemptStopped | Ended) and event.trial in self._occupants
        ):
            self._time(self._occupants[event.trial], event)
        if isinstance(event, Ended):
            self._timings.pop(event.trial, None)

    def most(self, group: str) -> int:
        """The number of trials for a card: the best so far, or the next one to try."""
        best = 1
        for level in _LEVELS[1:]:
            if not self._speeds.knows(_shape(group, best)):
                break
            if not self._speeds.knows(_shape(group, level)):
                return level
            gain = self.gain(group, level, best)
            if gain.mean < _LEAST_GAIN:
                break
            best = level
            if gain.mean - gain.deviation < _LEAST_GAIN:
                break
        return best

    def best(self, group: str, limit: int) -> tuple[int, float | None]:
        """The measured number up to `limit` that gets most done, and its throughput over one's."""
        known = [n for n in _LEVELS[1:] if n <= limit and self._speeds.knows(_shape(group, n))]
        gains = {level: self.gain(group, level, 1).mean for level in known}
        if not gains:
            return 1, None
        level = max(gains, key=gains.__getitem__)
        gain = gains[level]
        if gain < _LEAST_GAIN:
            level = 1
        return level, math.exp(gain)

    def gain(self, group: str, level: int, over: int) -> Ratio:
        """The logarithm of a card's throughput with `level` trials over that with `over`."""
        slower = self._speeds.ratio(Timings(), _shape(group, level), _shape(group, over))
        return Ratio(math.log(level / over) - slower.mean, slower.deviation)

    def one_too_many(self) -> list[tuple[int, str]]:
        """The newest trial of each card on which its company is measured to do harm, and why."""
        found = []
        for trials in self._cards.values():
            level = len(trials)
            if level < 2:
                continue
            group = self._occupants[trials[-1]].group
            if not self._speeds.knows(_shape(group, level)):
                continue
            most = self.most(group)
            if level <= most:
                continue
            gain = math.exp(self.gain(group, level, most).mean)
            if gain < 0.97:
                why = f"{level} trials on a card get {gain:.2f} times as much done as {most}"
                found.append((trials[-1], why))
        return found

    def _time(self, occupant: _Occupant, event: Reported | AttemptStopped | Ended) -> None:
        self._count(occupant.card, event.time)
        span = event.time - occupant.since
        company = occupant.company / span if span > 0 else 0
        level = round(company) if abs(company - round(company)) <= _STEADY else 0
        if isinstance(event, Reported):
            # The first step in any company includes a start: its own, or a neighbour's.
            steps = event.step - occupant.step if level == occupant.level else 0
            occupant.step = event.step
            occupant.level = level
        else:
            # A task that never reports is one step long.
            is_complete = isinstance(event, Ended) and event.status == Status.COMPLETED
            steps = 1 if is_complete and not occupant.step else 0
            self._cards[self._occupants.pop(event.trial).card].remove(event.trial)
        if steps > 0 and level:
            seconds = (span - event.waited) / steps
            self._speeds.add(self._timings[event.trial], _shape(occupant.group, level), seconds)
        occupant.since = max(event.time, occupant.counted)
        occupant.company = 0

    def _count(self, card: tuple[str, str], now: float) -> None:
        for trial in self._cards[card]:
            occupant = self._occupants[trial]
            occupant.company += max(0, now - occupant.counted) * len(self._cards[card])
            occupant.counted = max(now, occupant.counted)


def _shape(group: str, level: int) -> Shape:
    return Shape(group, level, 1)


class Packing:
    """Sizes the trials of `gpu_memory: auto`, and says what settings would do the same."""

    def __init__(self, ledger: Ledger, progress: ProgressModel) -> None:
        self._ledger = ledger
        self._progress = progress
        self._peaks = MemoryPeaks(progress.speeds.encoder)
        self.sharing = Sharing(ledger)

    def observe(self, event: Event) -> None:
        kind = self._progress.of(event.trial if isinstance(event, TrialEvent) else -1).kind
        if isinstance(event, Peaked):
            self._peaks.add(event.trial, kind, event.memory)
        self.sharing.observe(event, kind)

    def refresh(self) -> None:
        """Tells the ledger how many trials each card gets. It is called before a decision."""
        if self._peaks.largest:
            groups = [group.name for group in self._ledger.groups if group.gpu]
            self._ledger.share_by({name: self.sharing.most(name) for name in groups})

    def sized(self, trial: int, request: Request) -> Request:
        """The request with the memory that the trial is expected to need."""
        if trial < 0:  # it is yet to be drawn, and is worth drawing if the smallest would fit
            return replace(request, likely_memory=self._peaks.smallest)
        need = self._peaks.need(trial, self._progress.of(trial).kind)
        if need is None:
            return request
        groups = self._ledger.groups_for(replace(request, gpu_memory=None, likely_memory=None))
        sizes = sorted(group.card_memory for group in groups if group.card_memory)
        # It keeps off the cards that are too small, but never off all.
        too_large = sizes and need.least > sizes[0]
        least = min(need.least, sizes[-1]) if too_large else None
        return replace(request, gpu_memory=least, likely_memory=need.likely)

    def findings(self) -> dict[str, Any]:
        """The settings that would pack like this from the start."""
        groups = [self._settings(group) for group in self._ledger.groups if group.gpu]
        return {"peak": self._peaks.largest, "groups": groups if self._peaks.largest else []}

    def _settings(self, group: Group) -> dict[str, Any]:
        if group.gpu > 1:
            keys = {"accelerator_type": group.accelerator_type, "gpu": group.gpu, "cpu": group.cpu}
            return _entry(group, keys, "a worker with several cards shares none")
        size = min(self._ledger.card_sizes(group), default=0)
        fit = max(1, math.floor(size / (MARGIN * self._peaks.largest or math.inf)))
        level, gain = self.sharing.best(group.name, fit)
        if gain:
            way = "sharing" if level == 1 else f"{level} on a card"
            why = f"{way} gets {gain:.2f} times as much done"
        elif fit == 1:
            why = "the largest trial fills it"
        else:
            why = "sharing wasn't measured"
        cpu = group.cpu / level if self._ledger.derived else group.cpu
        keys = {
            "accelerator_type": group.accelerator_type,
            "gpu": math.floor(1000 / level) / 1000,
            "cpu": math.floor(cpu) or math.floor(1000 * cpu) / 1000,
        }
        return _entry(group, keys, why)


def _entry(group: Group, keys: dict[str, Any], why: str) -> dict[str, Any]:
    return {"name": group.name, "keys": {k: v for k, v in keys.items() if v}, "why": why}
