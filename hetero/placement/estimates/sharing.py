"""What it gains to put several trials on a card, from their steps alone and in company."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from hetero.placement.capacity.ledger import Ledger
from hetero.placement.estimates.regression import Features
from hetero.placement.estimates.shapes import Kind, Shape, Shapes
from hetero.placement.estimates.speeds import Ratio, Speeds, Timings
from hetero.record.events import AttemptStopped, Ended, Event, Launched, Reported, Started

# The trials on a card. Each is tried only if the one before it has paid.
_LEVELS = (1, 2, 3, 4, 6, 8)
_LEAST_GAIN = math.log(1.02)
# A step whose company changed by more, on average, tells of neither number.
_STEADY = 0.15


class _Companies(Shapes):
    """A shape's `workers` stands for the trials on the card."""

    def of_shape(self, shape: Shape, kind: Kind) -> Features:
        return {("group", shape.group): 1, ("company", shape.group, shape.workers): 1}

    def prior(self, feature: Any) -> tuple[float, float]:
        if feature[0] != "company":
            return super().prior(feature)
        return math.log(feature[2]), 0.7 if feature[2] > 1 else 1e-3


@dataclass(eq=False)
class _Stay:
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
    def __init__(self, ledger: Ledger) -> None:
        self._speeds = Speeds(_Companies(ledger))
        self._timings: dict[int, Timings] = {}
        self._stays: dict[int, _Stay] = {}
        self._cards: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def observe(self, event: Event, kind: Kind) -> None:
        if isinstance(event, Launched):
            self._stays.clear()
            self._cards.clear()
        elif isinstance(event, Started) and len(event.workers) == 1 and 0 < event.gpu <= 1:
            card = (event.workers[0]["node"], "".join(event.workers[0]["cards"]))
            self._count(card, event.time)
            self._stays[event.trial] = _Stay(event.group, card, event.step, event.time, event.time)
            self._cards[card].append(event.trial)
            self._timings.setdefault(event.trial, Timings(kind))
        elif isinstance(event, Reported | AttemptStopped | Ended) and event.trial in self._stays:
            self._time(self._stays[event.trial], event)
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
        level = max(gains, key=gains.__getitem__, default=1)
        if not gains:
            return 1, None
        return level if gains[level] >= _LEAST_GAIN else 1, math.exp(gains[level])

    def gain(self, group: str, level: int, over: int) -> Ratio:
        """The logarithm of a card's throughput with `level` trials over that with `over`."""
        slower = self._speeds.ratio(Timings(), _shape(group, level), _shape(group, over))
        return Ratio(math.log(level / over) - slower.mean, slower.deviation)

    def one_too_many(self) -> list[tuple[int, str]]:
        """The newest trial of each card on which its company is measured to do harm."""
        found = []
        for trials in (trials for trials in self._cards.values() if len(trials) > 1):
            group = self._stays[trials[-1]].group
            level = len(trials)
            if self._speeds.knows(_shape(group, level)) and level > (most := self.most(group)):
                gain = math.exp(self.gain(group, level, most).mean)
                why = f"{level} trials on a card get {gain:.2f} times as much done as {most}"
                found += [(trials[-1], why)] * (gain < 0.97)
        return found

    def _time(self, stay: _Stay, event: Reported | AttemptStopped | Ended) -> None:
        self._count(stay.card, event.time)
        span = event.time - stay.since
        company = stay.company / span if span > 0 else 0
        level = round(company) if abs(company - round(company)) <= _STEADY else 0
        if isinstance(event, Reported):
            # The first step in any company includes a start: its own, or a neighbour's.
            steps = (event.step - stay.step) * (level == stay.level)
            stay.step = event.step
            stay.level = level
        else:
            steps = int(isinstance(event, Ended) and event.status == "completed" and not stay.step)
            self._cards[self._stays.pop(event.trial).card].remove(event.trial)
        if steps > 0 and level:
            seconds = (span - event.waited) / steps
            self._speeds.add(self._timings[event.trial], _shape(stay.group, level), seconds)
        stay.since = max(event.time, stay.counted)
        stay.company = 0

    def _count(self, card: tuple[str, str], now: float) -> None:
        for stay in (self._stays[trial] for trial in self._cards[card]):
            stay.company += max(0, now - stay.counted) * len(self._cards[card])
            stay.counted = max(now, stay.counted)


def _shape(group: str, level: int) -> Shape:
    return Shape(group, level, 1)
