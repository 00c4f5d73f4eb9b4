"""When a trial that has grown gives its cards or cores back."""

import math
from collections.abc import Sequence

from hetero.placement.capacity.ledger import Placement
from hetero.placement.estimates.forecasts import Forecast
from hetero.placement.estimates.progress import Progress
from hetero.placement.estimates.speeds import Shape
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import Targets, describe_seconds, describe_shape, smaller_sizes

# Growth that leaves this much of a step's time is no help. It is undone if the restart is cheap:
# at most that part of the time left.
_USELESS = 0.97
_CHEAP = 0.1
# A first start on more cards may take this much longer than others, with no step being slow.
_COLD_START_SECONDS = 20
# Handing a card over must bring the later of the two ends forward by this much.
_MARGIN = 0.9
_MOST_DONORS = 16


def undo_growth(outlook: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """Where a trial's own steps show that it has not become faster."""
    for number in grown:
        running = outlook.running[number]
        trial = outlook.tracker.of(number)
        if targets.spent or not trial.left or trial.left[-1] not in trial.paces:
            continue
        before = trial.left[-1]
        takes = _no_faster(outlook, trial, running.shape)
        if not takes or not _may_shrink(outlook, number):
            continue
        for size in smaller_sizes(outlook.ledger, running):
            if size.shape[:3] == before[:3] and (target := targets.plan(number, size, True)):
                reason = (
                    f"growth didn't pay: a step takes {takes} with "
                    f"{describe_shape(running.shape)}, and took "
                    f"{describe_seconds(trial.paces[before].seconds)} with {describe_shape(before)}"
                )
                targets.earmark(number, target, reason)


def _no_faster(outlook: SchedulingSnapshot, trial: Progress, now: Shape) -> str | None:
    """Its step time in words, if going back to its last shape is worth a restart."""
    tracker = outlook.tracker
    attempt = trial.attempt
    before = trial.left[-1]
    pace = trial.paces.get(now)
    earlier = trial.paces[before].seconds
    if attempt is None or (pace and pace.samples and pace.seconds < 0.9 * earlier):
        return None
    restart = tracker.restart_seconds(trial)
    useless = False
    if pace and pace.samples:
        ratio = tracker.speeds.ratio(trial, now, before)
        takes = describe_seconds(pace.seconds)
        slower = math.exp(ratio.mean - ratio.deviation / (2 if pace.samples > 1 else 1))
        useless = pace.samples > 1 and slower > _USELESS
    else:
        seconds, steps = attempt.opening if attempt.reports else (outlook.now - attempt.began, 1)
        seconds = (seconds - 2 * restart - _COLD_START_SECONDS) / steps
        if (slower := seconds / (earlier * math.exp(0.1 + tracker.speeds.noise**0.5))) <= 1:
            return None
        takes = f"over {describe_seconds(seconds)}"
    left = ((tracker.steps_left(trial) or 0) - tracker.steps_to_checkpoint(trial)) * earlier
    harmful = slower > 1 and left * (slower - 1) > 2 * restart
    return takes if harmful or (useless and restart < _CHEAP * left) else None


def make_way(outlook: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """A trial that can't start needs a card more than one that runs anyway."""
    ledger = outlook.ledger
    tracker = outlook.tracker
    wanted = {
        plan.group.name: trial
        for trial in reversed(outlook.queued)
        for plan in ledger.plans_when_empty(trial.request)
        if not ledger.plan(plan.group, trial.request)
    }
    workers = sum(trial.request.workers for trial in outlook.queued) + outlook.more
    needed = workers - _being_freed(outlook)
    for number in grown if wanted else ():
        running = outlook.running[number]
        if needed <= 0 or targets.spent:
            return
        if running.shape.group not in wanted or not _may_shrink(outlook, number):
            continue
        trial = tracker.of(number)
        smaller = smaller_sizes(ledger, running)
        steps = (tracker.steps_left(trial) or 0) - tracker.steps_to_checkpoint(trial)
        seconds = steps * (tracker.speeds.seconds(trial, running.shape) or 0)
        if not smaller or seconds < 2 * tracker.restart_seconds(trial):
            continue
        held = running.shape.workers
        size = next((s for s in smaller if held - s.shape.workers >= needed), smaller[-1])
        if target := targets.plan(number, size, True):
            reason = f"it shrinks, since a trial waits for room in {running.shape.group}"
            targets.earmark(number, target, reason)
            needed -= max(1, held - size.shape.workers)


def hand_over(outlook: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """A grown trial shrinks if the trial that ends last has more use for one of its cards."""
    if not outlook.ends or _being_freed(outlook):
        return
    end, last = outlook.ends[0]
    if last.trial in outlook.ledger.earmarks or not targets.movable(last.trial):
        return
    among = set(grown) - {last.trial}
    donors = [found for found in reversed(outlook.ends) if found[1].trial in among]
    for its_end, donor in donors[:_MOST_DONORS]:
        running = outlook.running[donor.trial]
        if not _may_shrink(outlook, donor.trial):
            continue
        for size in smaller_sizes(outlook.ledger, running)[:1]:
            freed = running.shape.workers - size.shape.workers
            gain = _gain_in(outlook, last, running.shape.group, freed)
            if gain is None:
                continue
            tracker = outlook.tracker
            trial = outlook.tracker.of(donor.trial)
            slower = math.exp(tracker.speeds.ratio(trial, size.shape, running.shape).mean)
            restart = tracker.restart_seconds(trial)
            # Each of the two first has to reach a checkpoint.
            delay = donor.seconds_per_step + last.seconds_per_step + restart
            after = max(its_end * slower, delay + max(0, end - delay) * gain) + restart
            # Otherwise the last trial gets the card when the grown one ends.
            otherwise = its_end + (end - its_end) * gain
            if after < _MARGIN * otherwise and (target := targets.plan(donor.trial, size, True)):
                reason = f"it shrinks, since trial {last.trial} ends last and needs the room more"
                targets.earmark(donor.trial, target, reason)
                return


def _gain_in(
    outlook: SchedulingSnapshot, forecast: Forecast, group: str, workers: int
) -> float | None:
    """The part of its step time that the trial would take in a faster group, if it fits there."""
    running = outlook.running[forecast.trial]
    trial = outlook.tracker.of(forecast.trial)
    request = running.request
    speeds = outlook.tracker.speeds
    for sized in outlook.ledger.groups_for(request):
        shape = Shape(group, request.workers, sized.cpu)
        fits = sized.name == group != running.shape.group and request.workers <= workers
        if fits and speeds.knows(shape) and shape not in trial.left:
            ratio = speeds.ratio(trial, shape, running.shape)
            return math.exp(ratio.mean) if ratio.surely_faster else None
    return None


def _may_shrink(outlook: SchedulingSnapshot, number: int) -> bool:
    trial = outlook.tracker.of(number)
    return bool(trial.attempt) and outlook.can_move(trial) and number not in outlook.ledger.earmarks


def _being_freed(outlook: SchedulingSnapshot) -> int:
    """Workers' room that trials are about to give back. Cores alone count as one."""
    return sum(
        max(1, len(earmark.leaving.slots) - len(earmark.target.slots))
        for earmark in outlook.ledger.earmarks.values()
        if earmark.leaving
        and earmark.leaving.group.name == earmark.target.group.name
        and _cores(earmark.target) < _cores(earmark.leaving)
    )


def _cores(placement: Placement) -> float:
    return len(placement.slots) * placement.group.cpu
