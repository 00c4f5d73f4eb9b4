"""Which two trials should swap places, and whether that pays.

The trial in the slow place is promoted, and the one in the fast place is demoted. The search's
ranking decides between them. If it has none, a swap has to end the sweep sooner.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel, TrialProgress
from hetero.placement.estimates.speeds import Shape, Speeds, shape_of
from hetero.placement.rules.fairness import find_room
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import Size, repays, sizes_in

# A round looks at so many of the trials with the best claims.
_MOST_LOOKED_AT = 64
# Of the steps that a trial will probably be stopped before, this part still counts: it is the
# trial that goes on against the odds that the sweep ends up waiting for.
_CAUTION = 0.3
# With many cards and few rounds of trials to come, cards are about to free all over. Moving
# and growing into those ends the sweep sooner than swaps, after which no trial tries growth on the
# slower cards.
_MANY_CARDS = 16
_FEW_ROUNDS = 2

# A swap must bring the later of the two ends forward by this part, since both are estimates.
_LEAST_PART = 0.08

# A decision weighs so many trials of each faster group, and plans so many swaps.
_MOST_DEMOTABLE = 4
_MOST_PLANS = 4
# A trial is asked to leave only shortly before it can, since the reason may pass: within so many
# of the other's checkpoints, and the seconds that it takes to decide and tell it.
_NOTICE_CHECKPOINTS = 1.5
_NOTICE_SECONDS = 1.0


@dataclass(frozen=True)
class PromotedTrial:
    """The slow side of a swap. It runs in `place`, or is about to start there."""

    trial: int
    place: PlacedTrial
    # Those after the checkpoint at which it would leave.
    steps: float
    seconds_per_step: float
    # Seconds until that checkpoint. None if it holds no room, and so loses no restart.
    leaves_in: float | None = None

    @property
    def seconds_left(self) -> float:
        return self.steps * self.seconds_per_step


def steps_at_stake(progress: ProgressModel, trial: TrialProgress) -> float:
    """Its steps left, between the expected number and all of them. 0 if nothing tells."""
    full = progress.lengths.full(trial.step, trial.total)
    if full is None:
        return 0
    expected = progress.steps_left(trial) or 0
    return expected + _CAUTION * max(0, full - trial.step - expected)


def faster_sizes(
    snapshot: SchedulingSnapshot, promoted: PromotedTrial
) -> Iterator[tuple[Size, float]]:
    """The sizes on faster hardware, each with its step time over the present one."""
    speeds = snapshot.progress.speeds
    trial = snapshot.progress.of(promoted.trial)
    for size in _swap_sizes(snapshot.ledger, promoted.place):
        if ratio := ratio_if_faster(speeds, trial, size.shape, promoted.place.shape):
            yield size, ratio


def _swap_sizes(ledger: Ledger, running: PlacedTrial) -> tuple[Size, ...]:
    """A swap grows no trial: each group, with the workers that it has or that it started with."""
    request = running.request
    return _ungrown(tuple(ledger.groups_for(request)), request, running.shape.workers)


@lru_cache(maxsize=256)
def _ungrown(groups: tuple[Group, ...], request: Request, workers: int) -> tuple[Size, ...]:
    sizes = sizes_in(groups, request)
    return tuple(s for s in sizes if s.cores == 1 and s.shape.workers in (workers, request.workers))


def ratio_if_faster(speeds: Speeds, trial: TrialProgress, shape: Shape, now: Shape) -> float | None:
    """The step time in `shape` over that `now`, if it is other hardware and measured faster."""
    if shape.group == now.group or not speeds.knows(shape):
        return None
    ratio = speeds.ratio(trial, shape, now)
    if not ratio.surely_faster or speeds.encoder.alike(shape, shape._replace(group=now.group)):
        return None
    return math.exp(ratio.mean)


def seconds_to_checkpoint(snapshot: SchedulingSnapshot, forecast: EndForecast) -> float:
    """Until the trial's next checkpoint. An overdue report is as far off as it is late."""
    steps = snapshot.progress.steps_to_checkpoint(snapshot.progress.of(forecast.trial))
    return abs(forecast.due - snapshot.now) + (steps - 1) * forecast.seconds_per_step


class SwapSide(NamedTuple):
    """One trial of a swap. Times count from the checkpoint at which the slow side leaves."""

    # Until it ends, if it stays.
    end: float
    # Its step time in its new place, over that in its present one.
    ratio: float
    restart: float
    # It has stopped for this swap already, so a smaller gain is enough to go through with it.
    has_left: bool = False


def pays_for_ranking(slow: SwapSide, fast: SwapSide, wait: float) -> bool:
    """Whether the slow side gains clearly more than both restarts and its wait for the other."""
    return repays(slow.end * (1 - slow.ratio), slow.restart + fast.restart + wait)


def end_if_sooner(
    slow: SwapSide, fast: SwapSide, wait: float, queue_seconds: float
) -> float | None:
    """When the later of the two would end after a swap, if that is clearly sooner than without."""
    before = _later_end(fast.end, slow.end, slow.ratio, queue_seconds)
    promoted = wait + slow.restart + slow.end * slow.ratio
    demoted = wait + fast.restart + max(0, fast.end - wait) * fast.ratio
    after = _later_end(promoted, demoted, 1 / fast.ratio, queue_seconds)
    saved = before - after
    least = 0 if slow.has_left else _LEAST_PART * before
    worth = saved > least and repays(saved, slow.restart + fast.restart)
    return after if worth else None


def _later_end(on_fast: float, on_slow: float, ratio: float, queue_seconds: float) -> float:
    """The later end of two trials.

    The one in the slow place inherits the fast one, once no trial is left to start there.
    """
    frees = max(on_fast, queue_seconds)
    if on_slow > frees:
        return frees + (on_slow - frees) * ratio
    return max(on_fast, on_slow)


@dataclass(frozen=True)
class Swap:
    """A swap that pays, with the room for both of its trials."""

    promoted: PromotedTrial
    demoted: int
    # The promoted trial's new place, and the demoted one's.
    up: Placement
    down: Placement
    # The promoted trial's step time there over that here, and its wait for the other's checkpoint.
    ratio: float
    wait: float


class _Horizon(NamedTuple):
    """Seconds for all the work that is left, and for that of the trials yet to start."""

    sweep: float
    queue: float


class _Option(NamedTuple):
    # The lowest is best.
    rank: tuple[float, ...]
    demoted: int
    up: Size
    down: Size
    ratio: float
    wait: float


class SwapPlanner:
    """Finds the swaps of one decision. The `busy` trials take part in one already."""

    def __init__(self, snapshot: SchedulingSnapshot, busy: Collection[int]) -> None:
        self._snapshot = snapshot
        self._ledger = snapshot.ledger
        self._progress = snapshot.progress
        self._busy = busy
        self._plans = 0

    def promotable(self) -> Iterator[PromotedTrial]:
        """The running trials with a claim: the most promising first, or the last to end."""
        snapshot = self._snapshot
        progress = self._progress
        for end, forecast in snapshot.by_claim[:_MOST_LOOKED_AT]:
            number = forecast.trial
            if self.has_claim(number, end) and snapshot.is_free_to_move(number):
                trial = progress.of(number)
                steps = steps_at_stake(progress, trial) - progress.steps_to_checkpoint(trial)
                leaves_in = seconds_to_checkpoint(snapshot, forecast)
                place = snapshot.running[number]
                yield PromotedTrial(number, place, steps, forecast.seconds_per_step, leaves_in)

    def has_claim(self, trial: int, seconds_left: float) -> bool:
        """Whether the search has evidence of it; or, with no opinion, it would end last."""
        snapshot = self._snapshot
        predicted_loss = snapshot.predicted_loss(trial)
        if predicted_loss is not None:
            return predicted_loss < math.inf
        if self._cards >= _MANY_CARDS and snapshot.to_start <= _FEW_ROUNDS * self._cards:
            return False
        return seconds_left > self._horizon.sweep

    def swap_for(
        self, promoted: PromotedTrial, *, cooling_down: bool, has_left: bool = False
    ) -> Swap | None:
        """The best swap for the trial that there is room for.

        One that is `cooling_down` displaces only new trials. One that `has_left` already waits for
        the other's checkpoint, however far off that is.
        """
        options = self._options(promoted, has_left)
        for option in sorted(options, key=lambda option: (option.rank, option.demoted)):
            if cooling_down and self._snapshot.predicted_loss(option.demoted) != math.inf:
                continue
            if self._plans >= _MOST_PLANS:
                break
            self._plans += 1
            if swap := self._plan(promoted, option):
                return swap
        return None

    @cached_property
    def _cards(self) -> int:
        return sum(len(node.cards) for node in self._ledger.nodes.values())

    @cached_property
    def _horizon(self) -> _Horizon:
        """How long the sweep has left, if its work were spread evenly over the room in use."""
        snapshot = self._snapshot
        typical = TrialProgress()  # work is counted in its steps
        rates = dict[Shape, float]()
        rate = work = 0.0
        for end, forecast in snapshot.ends:
            shape = snapshot.running[forecast.trial].shape
            if shape not in rates:
                rates[shape] = 1 / (self._progress.speeds.seconds(typical, shape) or 1)
            rate += rates[shape]
            work += rates[shape] * end
        if not rate:
            return _Horizon(0, 0)
        queued = snapshot.to_start * (self._progress.steps_left(typical) or 0)
        return _Horizon((work + queued) / rate, queued / rate)

    @cached_property
    def _weakest(self) -> dict[str, list[EndForecast]]:
        """The trials of each group that have the least claim to it."""
        snapshot = self._snapshot
        found = dict[str, list[EndForecast]]()
        for _, forecast in reversed(snapshot.by_claim):
            number = forecast.trial
            listed = found.setdefault(snapshot.running[number].shape.group, [])
            wanted = len(listed) < _MOST_DEMOTABLE and number not in self._busy
            if wanted and snapshot.is_free_to_move(number):
                listed.append(forecast)
        return found

    def _options(self, promoted: PromotedTrial, has_left: bool) -> Iterator[_Option]:
        """Each swap that would pay, if there is room for it."""
        progress = self._progress
        trial = self._progress.of(promoted.trial)
        restart = progress.restart_seconds(trial)
        own_cost = 0 if promoted.leaves_in is None else restart
        period = progress.steps_between_checkpoints(trial) * promoted.seconds_per_step
        for up, ratio in faster_sizes(self._snapshot, promoted):
            slow = SwapSide(promoted.seconds_left, ratio, own_cost, has_left)
            for demoted in self._weakest.get(up.shape.group, ()):
                wait = self._wait(demoted, promoted.leaves_in or 0)
                if wait is None or demoted.trial in self._busy:
                    continue
                if wait > period + restart and not has_left:
                    continue  # its next checkpoint does as well, and it can work until then
                for down, fast in self._ways_down(promoted, demoted):
                    if rank := self._rank(promoted.trial, demoted.trial, slow, fast, wait):
                        yield _Option(rank, demoted.trial, up, down, ratio, wait)

    def _wait(self, demoted: EndForecast, leaves_in: float) -> float | None:
        """From the promoted trial's checkpoint to the other's. None if it is too early to ask."""
        due = seconds_to_checkpoint(self._snapshot, demoted)
        if due >= leaves_in:
            return due - leaves_in
        steps = self._progress.steps_between_checkpoints(self._progress.of(demoted.trial))
        period = steps * demoted.seconds_per_step
        return period / 2 if leaves_in < _NOTICE_CHECKPOINTS * period + _NOTICE_SECONDS else None

    def _ways_down(
        self, promoted: PromotedTrial, demoted: EndForecast
    ) -> Iterator[tuple[Size, SwapSide]]:
        """It takes the promoted trial's group, or, if it has grown, a part of what it has."""
        running = self._snapshot.running[demoted.trial]
        trial = self._progress.of(demoted.trial)
        end = demoted.rest + abs(demoted.due - self._snapshot.now) - (promoted.leaves_in or 0)
        end += (steps_at_stake(self._progress, trial) - demoted.steps) * demoted.seconds_per_step
        for size in _swap_sizes(self._ledger, running):
            shape = size.shape
            shrinks = shape.group == running.shape.group and shape.workers < running.shape.workers
            if shrinks or shape.group == promoted.place.shape.group:
                ratio = math.exp(self._progress.speeds.ratio(trial, shape, running.shape).mean)
                yield size, SwapSide(max(0, end), ratio, self._progress.restart_seconds(trial))

    def _rank(
        self, promoted: int, demoted: int, slow: SwapSide, fast: SwapSide, wait: float
    ) -> tuple[float, ...] | None:
        """The swap's key among the options, the lowest being best. None if it doesn't pay."""
        predicted_loss = self._snapshot.predicted_loss(promoted)
        rival = self._snapshot.predicted_loss(demoted)
        if predicted_loss is None and rival is None:
            end = end_if_sooner(slow, fast, wait, self._horizon.queue)
            return None if end is None else (end, fast.end, fast.ratio)
        if predicted_loss is None or rival is None or rival <= predicted_loss:
            return None
        return (slow.ratio, -rival, fast.ratio) if pays_for_ranking(slow, fast, wait) else None

    def _plan(self, promoted: PromotedTrial, option: _Option) -> Swap | None:
        ledger = self._ledger
        other = self._snapshot.running[option.demoted]
        held = None if promoted.leaves_in is None else promoted.place.placement
        with ledger.without(promoted.trial, held), ledger.without(option.demoted, other.placement):
            up = self._room(promoted.trial, promoted.place.request, option.up)
            if up is None:
                return None
            ledger.take(up)
            down = self._room(promoted.trial, other.request, option.down)
            ledger.release(up)
        if down is None:
            return None
        # Its workers may have come to lie on several machines.
        trial = self._progress.of(promoted.trial)
        shape = shape_of(ledger, up)
        if not ratio_if_faster(self._progress.speeds, trial, shape, promoted.place.shape):
            return None
        return Swap(promoted, option.demoted, up, down, option.ratio, option.wait)

    def _room(self, promoted: int, request: Request, size: Size) -> Placement | None:
        request = replace(request, workers=size.shape.workers)
        others = [waiting for waiting in self._snapshot.queued if waiting.trial != promoted]
        blocked = self._snapshot.blocked
        found = find_room(self._ledger, promoted, request, size.group, others, blocked)
        return found if isinstance(found, Placement) else None
