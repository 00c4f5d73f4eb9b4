"""When a trial that has grown gives its cards or cores back."""

import math
from collections.abc import Sequence

from hetero.placement.capacity.ledger import Placement
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import TrialProgress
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


def undo_growth(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """Where a trial's own steps show that it has not become faster."""
    for number in grown:
        running = snapshot.running[number]
        trial = snapshot.progress.of(number)
        if (
            targets.spent
            or not trial.former_shapes
            or trial.former_shapes[-1] not in trial.step_times
        ):
            continue
        before = trial.former_shapes[-1]
        takes = _no_faster(snapshot, trial, running.shape)
        if not takes or not _may_shrink(snapshot, number):
            continue
        for size in smaller_sizes(snapshot.ledger, running):
            if size.shape[:3] == before[:3] and (target := targets.plan(number, size, True)):
                reason = (
                    f"growth didn't pay: a step takes {takes} with "
                    f"{describe_shape(running.shape)}, and took "
                    f"{describe_seconds(trial.step_times[before].seconds)} with {describe_shape(before)}"
                )
                targets.reserve_room(number, target, reason)


def _no_faster(snapshot: SchedulingSnapshot, trial: TrialProgress, now: Shape) -> str | None:
    """Its step time in words, if going back to its last shape is worth a restart."""
    progress = snapshot.progress
    attempt = trial.attempt
    before = trial.former_shapes[-1]
    step_time = trial.step_times.get(now)
    earlier = trial.step_times[before].seconds
    if attempt is None or (step_time and step_time.samples and step_time.seconds < 0.9 * earlier):
        return None
    restart = progress.restart_seconds(trial)
    useless = False
    if step_time and step_time.samples:
        ratio = progress.speeds.ratio(trial, now, before)
        takes = describe_seconds(step_time.seconds)
        slower = math.exp(ratio.mean - ratio.deviation / (2 if step_time.samples > 1 else 1))
        useless = step_time.samples > 1 and slower > _USELESS
    else:
        seconds, steps = attempt.opening if attempt.reports else (snapshot.now - attempt.began, 1)
        seconds = (seconds - 2 * restart - _COLD_START_SECONDS) / steps
        if (slower := seconds / (earlier * math.exp(0.1 + progress.speeds.noise**0.5))) <= 1:
            return None
        takes = f"over {describe_seconds(seconds)}"
    left = ((progress.steps_left(trial) or 0) - progress.steps_to_checkpoint(trial)) * earlier
    harmful = slower > 1 and left * (slower - 1) > 2 * restart
    return takes if harmful or (useless and restart < _CHEAP * left) else None


def make_way(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """A trial that can't start needs a card more than one that runs anyway."""
    ledger = snapshot.ledger
    progress = snapshot.progress
    wanted = {
        plan.group.name: trial
        for trial in reversed(snapshot.queued)
        for plan in ledger.plans_when_empty(trial.request)
        if not ledger.plan(plan.group, trial.request)
    }
    workers = sum(trial.request.workers for trial in snapshot.queued) + snapshot.more
    needed = workers - _being_freed(snapshot)
    for number in grown if wanted else ():
        running = snapshot.running[number]
        if needed <= 0 or targets.spent:
            return
        if running.shape.group not in wanted or not _may_shrink(snapshot, number):
            continue
        trial = progress.of(number)
        smaller = smaller_sizes(ledger, running)
        steps = (progress.steps_left(trial) or 0) - progress.steps_to_checkpoint(trial)
        seconds = steps * (progress.speeds.seconds(trial, running.shape) or 0)
        if not smaller or seconds < 2 * progress.restart_seconds(trial):
            continue
        held = running.shape.workers
        size = next((s for s in smaller if held - s.shape.workers >= needed), smaller[-1])
        if target := targets.plan(number, size, True):
            reason = f"it shrinks, since a trial waits for room in {running.shape.group}"
            targets.reserve_room(number, target, reason)
            needed -= max(1, held - size.shape.workers)


def hand_over(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """A grown trial shrinks if the trial that ends last has more use for one of its cards."""
    if not snapshot.ends or _being_freed(snapshot):
        return
    end, last = snapshot.ends[0]
    if last.trial in snapshot.ledger.reserved_rooms or not targets.movable(last.trial):
        return
    among = set(grown) - {last.trial}
    donors = [found for found in reversed(snapshot.ends) if found[1].trial in among]
    for its_end, donor in donors[:_MOST_DONORS]:
        running = snapshot.running[donor.trial]
        if not _may_shrink(snapshot, donor.trial):
            continue
        for size in smaller_sizes(snapshot.ledger, running)[:1]:
            freed = running.shape.workers - size.shape.workers
            gain = _gain_in(snapshot, last, running.shape.group, freed)
            if gain is None:
                continue
            progress = snapshot.progress
            trial = snapshot.progress.of(donor.trial)
            slower = math.exp(progress.speeds.ratio(trial, size.shape, running.shape).mean)
            restart = progress.restart_seconds(trial)
            # Each of the two first has to reach a checkpoint.
            delay = donor.seconds_per_step + last.seconds_per_step + restart
            after = max(its_end * slower, delay + max(0, end - delay) * gain) + restart
            # Otherwise the last trial gets the card when the grown one ends.
            otherwise = its_end + (end - its_end) * gain
            if after < _MARGIN * otherwise and (target := targets.plan(donor.trial, size, True)):
                reason = f"it shrinks, since trial {last.trial} ends last and needs the room more"
                targets.reserve_room(donor.trial, target, reason)
                return


def _gain_in(
    snapshot: SchedulingSnapshot, forecast: EndForecast, group: str, workers: int
) -> float | None:
    """The part of its step time that the trial would take in a faster group, if it fits there."""
    running = snapshot.running[forecast.trial]
    trial = snapshot.progress.of(forecast.trial)
    request = running.request
    speeds = snapshot.progress.speeds
    for sized in snapshot.ledger.groups_for(request):
        shape = Shape(group, request.workers, sized.cpu)
        fits = sized.name == group != running.shape.group and request.workers <= workers
        if fits and speeds.knows(shape) and shape not in trial.former_shapes:
            ratio = speeds.ratio(trial, shape, running.shape)
            return math.exp(ratio.mean) if ratio.surely_faster else None
    return None


def _may_shrink(snapshot: SchedulingSnapshot, number: int) -> bool:
    trial = snapshot.progress.of(number)
    return (
        bool(trial.attempt)
        and snapshot.can_move(trial)
        and number not in snapshot.ledger.reserved_rooms
    )


def _being_freed(snapshot: SchedulingSnapshot) -> int:
    """Workers' room that trials are about to give back. Cores alone count as one."""
    return sum(
        max(1, len(reserved.leaving.slots) - len(reserved.target.slots))
        for reserved in snapshot.ledger.reserved_rooms.values()
        if reserved.leaving
        and reserved.leaving.group.name == reserved.target.group.name
        and _cores(reserved.target) < _cores(reserved.leaving)
    )


def _cores(placement: Placement) -> float:
    return len(placement.slots) * placement.group.cpu
