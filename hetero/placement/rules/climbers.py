"""The slow side of a swap: the trials that have a faster group, and a claim to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from hetero.placement.estimates.forecasts import Forecast
from hetero.placement.estimates.progress import Progress, Running, Tracker
from hetero.placement.estimates.shapes import Shape
from hetero.placement.estimates.speeds import Speeds
from hetero.placement.rules.outlook import SchedulingSnapshot
from hetero.placement.rules.sizes import Size, swap_sizes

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
