"""Where a running trial could restart: the sizes that it may have, what pays, and the room.

Its sizes are its groups, at doubling workers and cores.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Ledger, Placement, ReservedRoom
from hetero.placement.decisions import Move
from hetero.placement.estimates.progress import PlacedTrial
from hetero.placement.estimates.speeds import Ratio, Shape
from hetero.placement.rules.fairness import find_room
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.text import count

# What a move saves must be this many times what it costs, since both are estimates.
_MARGIN = 2
_LEAST_GAIN_SECONDS = 0.5
# A shape that is more likely slower than faster may put only this part of the time left at risk.
_LONG_SHOT = 0.01
# The steps that it takes to see that a move was a mistake.
_STEPS_TO_TELL = 2
_NORMAL = NormalDist()

# A round plans at most so many placements. What is left over comes in the next.
_MOST_PLANS = 4


class Size(NamedTuple):
    """A shape that a trial may have, with the group sized for it."""

    group: Group
    shape: Shape
    # Its cores a worker over those at the start.
    cores: float


def sizes_of(ledger: Ledger, request: Request) -> tuple[Size, ...]:
    return sizes_in(tuple(ledger.groups_for(request)), request)


def cores_grown(ledger: Ledger, running: PlacedTrial) -> float:
    """Its cores a worker over those that it would start with in its group."""
    group = running.placement.group
    if not running.request.max_cpu:
        return 1
    for base in ledger.groups_for(running.request):
        if (base.name, base.card_memory) == (group.name, group.card_memory):
            return group.cpu / base.cpu
    return 1


def has_grown(ledger: Ledger, running: PlacedTrial) -> bool:
    request = running.request
    if running.shape.workers > request.workers:
        return True
    return request.max_cpu is not None and cores_grown(ledger, running) > 1


def smaller_sizes(ledger: Ledger, running: PlacedTrial) -> list[Size]:
    """The sizes below its own in its group, the largest first."""
    now = running.shape
    group = running.placement.group
    found = [
        size
        for size in sizes_of(ledger, running.request)
        if (size.group.name, size.group.card_memory) == (group.name, group.card_memory)
        and size.shape.workers <= now.workers
        and size.shape.cpu <= now.cpu
        and not size.shape.same_size(now)
    ]
    return sorted(found, key=lambda size: -size.shape.workers * size.shape.cpu)


@lru_cache(maxsize=256)
def sizes_in(groups: tuple[Group, ...], request: Request) -> tuple[Size, ...]:
    found = []
    for base in groups:
        for workers in _worker_counts(request):
            # Two ranks on one card gain nothing, and NCCL refuses them.
            gpu = max(base.gpu, 1) if base.gpu and workers > request.workers else base.gpu
            for cpu in _doublings(base.cpu, request.max_cpu):
                group = replace(base, cpu=cpu, gpu=gpu)
                found.append(Size(group, Shape(base.name, workers, cpu), cpu / base.cpu))
    return tuple(found)


def _worker_counts(request: Request) -> Iterable[int]:
    """Doubling numbers. One that the trial can't run on gives way to the next lower that it can."""
    doubled = map(int, _doublings(request.workers, request.max_workers))
    if request.worker_counts is None:
        return doubled
    possible = [request.workers, *request.worker_counts]
    return dict.fromkeys(max(n for n in possible if n <= workers) for workers in doubled)


def _doublings(start: float, most: float | None) -> Iterator[float]:
    yield start
    while most and start < most:
        start = min(2 * start, most)
        yield start


def pays(ratio: Ratio, seconds_left: float, restart: float) -> bool:
    """Whether a measured shape saves clearly more than the restart costs.

    `seconds_left` is what the steps after the checkpoint would take without the move.
    """
    saved = seconds_left * (1 - math.exp(ratio.mean))
    return ratio.surely_faster and repays(saved, restart)


def repays(saved: float, cost: float) -> bool:
    return saved > max(_MARGIN * cost, _LEAST_GAIN_SECONDS)


def pays_to_return(ratio: Ratio, seconds_left: float, restart: float) -> bool:
    """As `pays`, with less proof: the place that was left gets no more measurements."""
    cautious = Ratio(ratio.mean, ratio.deviation / 2)
    return pays(cautious, seconds_left, restart)


def worth_a_try(ratio: Ratio, seconds_left: float, step: float, restart: float) -> bool:
    """Whether the chance that an unmeasured shape is faster outweighs going there and back."""
    mean, deviation = ratio
    if not ratio.maybe_faster or not deviation:
        return False
    # Partial expectations of a log-normal ratio, below 1 and above it.
    faster = _NORMAL.cdf(-mean / deviation)
    expected = math.exp(min(mean + deviation**2 / 2, 50))
    below = expected * _NORMAL.cdf(-mean / deviation - deviation)
    gain = (faster - below) * (seconds_left - _STEPS_TO_TELL * step)
    risk = (expected - below - (1 - faster)) * _STEPS_TO_TELL * step + (1 - faster) * restart
    if mean > 0 and restart + risk > _LONG_SHOT * seconds_left:
        return False
    # Only the risk counts double, so a try that is sure to work needs no more than any move.
    return repays(gain, restart + 2 * risk)


class Targets:
    """Finds the room for one round of moves. Each reserves its target against the next."""

    def __init__(self, snapshot: SchedulingSnapshot) -> None:
        self._snapshot = snapshot
        self._ledger = snapshot.ledger
        self._plans = 0
        self.moves: dict[int, Move] = {}

    @property
    def spent(self) -> bool:
        """Whether the round has planned as many placements as it may."""
        return self._plans >= _MOST_PLANS

    def plan(self, number: int, size: Size, *, shrinking: bool = False) -> Placement | None:
        """Room for the trial in that size, counting what it holds now as free."""
        snapshot = self._snapshot
        running = self._snapshot.running[number]
        request = replace(running.request, workers=size.shape.workers)
        self._plans += 1
        with self._ledger.without(number, running.placement):
            passed = [] if shrinking else snapshot.queued
            short = snapshot.limits.too_short(number, request, size.group, snapshot.now)
            found = find_room(
                self._ledger, number, request, size.group, passed, snapshot.blocked, short
            )
        if not isinstance(found, Placement):
            return None
        # Only a trial that has no card is moved beside another process.
        taken = self._ledger.busy_cards(found) - self._ledger.busy_cards(running.placement)
        return None if taken and running.placement.group.gpu else found

    def reserve_room(self, number: int, target: Placement, reason: str) -> None:
        leaving = self._snapshot.running[number].placement
        self._ledger.reserve_room(number, ReservedRoom(target, leaving))
        self.moves[number] = Move.to(target, number, reason)


def describe_shape(shape: Shape) -> str:
    each = " each" if shape.workers > 1 else ""
    return f"{count(shape.workers, 'worker')} ({count(shape.cpu, 'core')}{each})"


def describe_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
