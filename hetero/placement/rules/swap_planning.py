"""The slow side of a swap: the trials that have a faster group, and a claim to it."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from hetero.config.schema import Request
from hetero.placement.capacity.ledger import Placement
from hetero.placement.estimates.forecasts import Forecast
from hetero.placement.estimates.progress import Progress, Running, Tracker
from hetero.placement.estimates.speeds import Shape, Speeds, shape_of
from hetero.placement.rules.fairness import find_room
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import Size, repays, swap_sizes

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
_MOST_PARTNERS = 4
_MOST_PLANS = 4
# A trial is asked to leave only shortly before it can, since the reason may pass: within so many
# of the partner's checkpoints, and the seconds that it takes to decide and tell it.
_NOTICE_CHECKPOINTS = 1.5
_NOTICE_SECONDS = 1.0


@dataclass(frozen=True)
class PromotedTrial:
    """It runs in `place`, or is about to start there."""

    trial: int
    place: Running
    # Those after the checkpoint at which it would leave.
    steps: float
    seconds_per_step: float
    # Seconds until that checkpoint. None if it holds no room, and so loses no restart.
    leaves_in: float | None = None

    @property
    def seconds_left(self) -> float:
        return self.steps * self.seconds_per_step


def running_climbers(outlook: SchedulingSnapshot) -> Iterator[PromotedTrial]:
    """The most promising first, or else those that would end last."""
    tracker = outlook.tracker
    for end, forecast in outlook.by_claim[:_MOST_LOOKED_AT]:
        number = forecast.trial
        trial = tracker.of(forecast.trial)
        if has_claim(outlook, number, end) and is_free_to_move(outlook, number):
            steps = steps_at_stake(tracker, trial) - tracker.steps_to_checkpoint(trial)
            leaves_in = seconds_to_checkpoint(outlook, forecast)
            place = outlook.running[number]
            yield PromotedTrial(number, place, steps, forecast.seconds_per_step, leaves_in)


def steps_at_stake(tracker: Tracker, trial: Progress) -> float:
    """Its steps left, between the expected number and all of them. 0 if nothing tells."""
    full = tracker.lengths.full(trial.step, trial.total)
    if full is None:
        return 0
    expected = tracker.lengths.left(trial.step, full)
    return expected + _CAUTION * max(0, full - trial.step - expected)


def has_claim(outlook: SchedulingSnapshot, trial: int, seconds_left: float) -> bool:
    """The search has evidence of it; or, with no opinion, it would end after the rest."""
    predicted_loss = outlook.predicted_loss(trial)
    if predicted_loss is not None:
        return predicted_loss < math.inf
    if outlook.cards >= _MANY_CARDS and outlook.to_start <= _FEW_ROUNDS * outlook.cards:
        return False
    return seconds_left > outlook.horizon.sweep


def is_free_to_move(outlook: SchedulingSnapshot, number: int) -> bool:
    trial = outlook.tracker.of(number)
    return bool(trial.attempt) and outlook.can_move(trial) and number not in outlook.ledger.earmarks


def faster_sizes(
    outlook: SchedulingSnapshot, climber: PromotedTrial
) -> Iterator[tuple[Size, float]]:
    """Each with its step time over the present one."""
    speeds = outlook.tracker.speeds
    trial = outlook.tracker.of(climber.trial)
    for size in swap_sizes(outlook.ledger, climber.place):
        if ratio := ratio_if_faster(speeds, trial, size.shape, climber.place.shape):
            yield size, ratio


def ratio_if_faster(speeds: Speeds, trial: Progress, shape: Shape, now: Shape) -> float | None:
    """Only for other hardware that is measured to be faster."""
    if shape.group == now.group or not speeds.knows(shape):
        return None
    ratio = speeds.ratio(trial, shape, now)
    if not ratio.surely_faster or speeds.shapes.alike(shape, shape._replace(group=now.group)):
        return None
    return math.exp(ratio.mean)


def seconds_to_checkpoint(outlook: SchedulingSnapshot, forecast: Forecast) -> float:
    """A report that is overdue is taken to be as far off as it is late."""
    steps = outlook.tracker.steps_to_checkpoint(outlook.tracker.of(forecast.trial))
    return abs(forecast.due - outlook.now) + (steps - 1) * forecast.seconds_per_step


class Side(NamedTuple):
    """One trial of a swap. Times count from the checkpoint at which the slow side leaves."""

    # Until it ends, if it stays.
    end: float
    # Its step time in its new place, over that in its present one.
    ratio: float
    restart: float
    # It has stopped for this swap already, so a smaller gain is enough to go through with it.
    has_left: bool = False


def pays_for_promise(slow: Side, fast: Side, wait: float) -> bool:
    """The slow side gains clearly more than both restarts and its wait for the fast side."""
    return repays(slow.end * (1 - slow.ratio), slow.restart + fast.restart + wait)


def end_if_sooner(slow: Side, fast: Side, wait: float, queue_seconds: float) -> float | None:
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
    """The trial in the slow place inherits the fast one, once no trial is left to start there."""
    frees = max(on_fast, queue_seconds)
    if on_slow > frees:
        return frees + (on_slow - frees) * ratio
    return max(on_fast, on_slow)


@dataclass(frozen=True)
class Swap:
    climber: PromotedTrial
    partner: int
    # The climber's new place, and the partner's.
    up: Placement
    down: Placement
    # The climber's step time there over that here, and its wait for the partner's checkpoint.
    ratio: float
    wait: float


class _Option(NamedTuple):
    # The lowest is best.
    rank: tuple[float, ...]
    partner: int
    up: Size
    down: Size
    ratio: float
    wait: float


class Partners:
    """For one decision. The `busy` trials take part in a swap already."""

    def __init__(self, outlook: SchedulingSnapshot, busy: Collection[int]) -> None:
        self._outlook = outlook
        self._ledger = outlook.ledger
        self._tracker = outlook.tracker
        self._busy = busy
        self._plans = 0

    def swap_for(
        self, climber: PromotedTrial, *, rests: bool, has_left: bool = False
    ) -> Swap | None:
        """One that `rests` displaces only new trials. One that `has_left` waits for any partner."""
        options = self._options(climber, has_left)
        for option in sorted(options, key=lambda option: (option.rank, option.partner)):
            if rests and self._outlook.predicted_loss(option.partner) != math.inf:
                continue
            if self._plans >= _MOST_PLANS:
                break
            self._plans += 1
            if swap := self._plan(climber, option):
                return swap
        return None

    @cached_property
    def _weakest(self) -> dict[str, list[Forecast]]:
        """The trials of each group that have the least claim to it."""
        outlook = self._outlook
        found = dict[str, list[Forecast]]()
        for _, forecast in reversed(outlook.by_claim):
            number = forecast.trial
            listed = found.setdefault(outlook.running[number].shape.group, [])
            wanted = len(listed) < _MOST_PARTNERS and number not in self._busy
            if wanted and is_free_to_move(outlook, number):
                listed.append(forecast)
        return found

    def _options(self, climber: PromotedTrial, has_left: bool) -> Iterator[_Option]:
        """Each swap that would pay, if there is room for it."""
        tracker = self._tracker
        trial = self._tracker.of(climber.trial)
        restart = tracker.restart_seconds(trial)
        own_cost = 0 if climber.leaves_in is None else restart
        period = tracker.steps_between_checkpoints(trial) * climber.seconds_per_step
        for up, ratio in faster_sizes(self._outlook, climber):
            slow = Side(climber.seconds_left, ratio, own_cost, has_left)
            for partner in self._weakest.get(up.shape.group, ()):
                wait = self._wait(partner, climber.leaves_in or 0)
                if wait is None or partner.trial in self._busy:
                    continue
                if wait > period + restart and not has_left:
                    continue  # its next checkpoint does as well, and it can work until then
                for down, fast in self._ways_down(climber, partner):
                    if rank := self._rank(climber.trial, partner.trial, slow, fast, wait):
                        yield _Option(rank, partner.trial, up, down, ratio, wait)

    def _wait(self, partner: Forecast, leaves_in: float) -> float | None:
        """From the climber's checkpoint to the partner's next. None if it is too early to ask."""
        due = seconds_to_checkpoint(self._outlook, partner)
        if due >= leaves_in:
            return due - leaves_in
        steps = self._tracker.steps_between_checkpoints(self._tracker.of(partner.trial))
        period = steps * partner.seconds_per_step
        return period / 2 if leaves_in < _NOTICE_CHECKPOINTS * period + _NOTICE_SECONDS else None

    def _ways_down(self, climber: PromotedTrial, partner: Forecast) -> Iterator[tuple[Size, Side]]:
        """The partner takes the climber's group, or, if it has grown, a part of what it has."""
        running = self._outlook.running[partner.trial]
        trial = self._tracker.of(partner.trial)
        end = partner.rest + abs(partner.due - self._outlook.now) - (climber.leaves_in or 0)
        end += (steps_at_stake(self._tracker, trial) - partner.steps) * partner.seconds_per_step
        for size in swap_sizes(self._ledger, running):
            shape = size.shape
            shrinks = shape.group == running.shape.group and shape.workers < running.shape.workers
            if shrinks or shape.group == climber.place.shape.group:
                ratio = math.exp(self._tracker.speeds.ratio(trial, shape, running.shape).mean)
                yield size, Side(max(0, end), ratio, self._tracker.restart_seconds(trial))

    def _rank(
        self, climber: int, partner: int, slow: Side, fast: Side, wait: float
    ) -> tuple[float, ...] | None:
        predicted_loss = self._outlook.predicted_loss(climber)
        rival = self._outlook.predicted_loss(partner)
        if predicted_loss is None and rival is None:
            end = end_if_sooner(slow, fast, wait, self._outlook.horizon.queue)
            return None if end is None else (end, fast.end, fast.ratio)
        if predicted_loss is None or rival is None or rival <= predicted_loss:
            return None
        return (slow.ratio, -rival, fast.ratio) if pays_for_promise(slow, fast, wait) else None

    def _plan(self, climber: PromotedTrial, option: _Option) -> Swap | None:
        ledger = self._ledger
        other = self._outlook.running[option.partner]
        held = None if climber.leaves_in is None else climber.place.placement
        with ledger.without(climber.trial, held), ledger.without(option.partner, other.placement):
            if not (up := self._room(climber.trial, climber.place.request, option.up)):
                return None
            ledger.take(up)
            down = self._room(climber.trial, other.request, option.down)
            ledger.release(up)
        # Its workers may have come to lie on several machines.
        trial = self._tracker.of(climber.trial)
        shape = shape_of(ledger, up)
        if not down or not ratio_if_faster(self._tracker.speeds, trial, shape, climber.place.shape):
            return None
        return Swap(climber, option.partner, up, down, option.ratio, option.wait)

    def _room(self, climber: int, request: Request, size: Size) -> Placement | None:
        request = replace(request, workers=size.shape.workers)
        others = [waiting for waiting in self._outlook.queued if waiting.trial != climber]
        found = find_room(self._ledger, request, size.group, others, self._outlook.blocked)
        return found if isinstance(found, Placement) else None
