"""When a running trial gives cards or cores up: those that it has grown by, or its place."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hetero.placement.capacity.ledger import Placement
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import TrialProgress
from hetero.placement.estimates.speeds import Shape, shape_of
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import (
    Size,
    Targets,
    describe_seconds,
    describe_shape,
    repays,
    sizes_of,
    smaller_sizes,
)

# Growth that leaves this much of a step's time is no help. It is undone if the restart is cheap:
# at most that part of the time left.
_USELESS = 0.97
_CHEAP = 0.1
# A first start on more cards may take this much longer than others, with no step being slow.
_COLD_START_SECONDS = 20
# Handing a card over must bring the later of the two ends forward by this much.
_MARGIN = 0.9
_MOST_DONORS = 16
# Stepping aside must do so by this much. It takes room that idles, so less is at stake.
_ASIDE_MARGIN = 0.97


class Growth(NamedTuple):
    """A trial's next size, and its step time there over the present one."""

    size: Size
    ratio: float


def undo_growth(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """Shrinks the trials whose own steps show that they have not become faster."""
    for number in grown:
        running = snapshot.running[number]
        trial = snapshot.progress.of(number)
        if targets.spent or not trial.former_shapes:
            continue
        before = trial.former_shapes[-1]
        if before not in trial.step_times:
            continue
        takes = _no_faster(snapshot, trial, running.shape)
        if not takes or not snapshot.is_free_to_move(number):
            continue
        for size in smaller_sizes(snapshot.ledger, running):
            if not size.shape.same_size(before):
                continue
            if target := targets.plan(number, size, shrinking=True):
                took = describe_seconds(trial.step_times[before].seconds)
                reason = (
                    f"growth didn't pay: a step takes {takes} with "
                    f"{describe_shape(running.shape)}, and took {took} with "
                    f"{describe_shape(before)}"
                )
                targets.reserve_room(number, target, reason)


def _no_faster(snapshot: SchedulingSnapshot, trial: TrialProgress, now: Shape) -> str | None:
    """Its step time in words, if going back to its last shape is worth a restart."""
    progress = snapshot.progress
    attempt = trial.attempt
    if attempt is None:
        return None
    before = trial.former_shapes[-1]
    earlier = trial.step_times[before].seconds
    here = trial.step_times.get(now)
    restart = progress.restart_seconds(trial)
    if here and here.samples:
        if here.seconds < 0.9 * earlier:
            return None
        ratio = progress.speeds.ratio(trial, now, before)
        doubt = ratio.deviation / 2 if here.samples > 1 else ratio.deviation
        slower = math.exp(ratio.mean - doubt)
        is_useless = here.samples > 1 and slower > _USELESS
        takes = describe_seconds(here.seconds)
    else:
        # No clean step is timed yet, so this is the least that one can take.
        seconds, steps = attempt.opening if attempt.reports else (snapshot.now - attempt.began, 1)
        seconds = (seconds - 2 * restart - _COLD_START_SECONDS) / steps
        slower = seconds / (earlier * math.exp(0.1 + progress.speeds.noise**0.5))
        if slower <= 1:
            return None
        is_useless = False
        takes = f"over {describe_seconds(seconds)}"
    left = ((progress.steps_left(trial) or 0) - progress.steps_to_checkpoint(trial)) * earlier
    is_harmful = slower > 1 and left * (slower - 1) > 2 * restart
    if is_harmful or (is_useless and restart < _CHEAP * left):
        return takes
    return None


def make_way(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """Shrinks grown trials for waiting ones, which need a card more than one that runs anyway."""
    ledger = snapshot.ledger
    progress = snapshot.progress
    wanted = {
        plan.group.name: trial
        for trial in reversed(snapshot.queued)
        for plan in ledger.plans_when_empty(trial.request)
        if not ledger.plan(plan.group, trial.request)
    }
    if not wanted:
        return
    workers = sum(trial.request.workers for trial in snapshot.queued) + snapshot.more
    needed = workers - _being_freed(snapshot)
    for number in grown:
        running = snapshot.running[number]
        if needed <= 0 or targets.spent:
            return
        if running.shape.group not in wanted or not snapshot.is_free_to_move(number):
            continue
        trial = progress.of(number)
        smaller = smaller_sizes(ledger, running)
        steps = (progress.steps_left(trial) or 0) - progress.steps_to_checkpoint(trial)
        seconds = steps * (progress.speeds.seconds(trial, running.shape) or 0)
        if not smaller or seconds < 2 * progress.restart_seconds(trial):
            continue
        held = running.shape.workers
        size = next((s for s in smaller if held - s.shape.workers >= needed), smaller[-1])
        if target := targets.plan(number, size, shrinking=True):
            reason = f"it shrinks, since a trial waits for room in {running.shape.group}"
            targets.reserve_room(number, target, reason)
            needed -= max(1, held - size.shape.workers)


def hand_over(snapshot: SchedulingSnapshot, targets: Targets, grown: Sequence[int]) -> None:
    """Shrinks a grown trial if the trial that ends last has more use for one of its cards."""
    if not snapshot.ends or _being_freed(snapshot):
        return
    end, last = snapshot.ends[0]
    if not snapshot.is_free_to_move(last.trial):
        return
    progress = snapshot.progress
    among = set(grown) - {last.trial}
    donors = [found for found in reversed(snapshot.ends) if found[1].trial in among]
    for its_end, donor in donors[:_MOST_DONORS]:
        if not snapshot.is_free_to_move(donor.trial):
            continue
        running = snapshot.running[donor.trial]
        smaller = smaller_sizes(snapshot.ledger, running)
        if not smaller:
            continue
        size = smaller[0]
        freed = running.shape.workers - size.shape.workers
        gain = _gain_in(snapshot, last, running.shape.group, freed)
        if gain is None:
            continue
        trial = progress.of(donor.trial)
        slower = math.exp(progress.speeds.ratio(trial, size.shape, running.shape).mean)
        restart = progress.restart_seconds(trial)
        # Each of the two first has to reach a checkpoint.
        delay = donor.seconds_per_step + last.seconds_per_step + restart
        after = max(its_end * slower, delay + max(0, end - delay) * gain) + restart
        # Otherwise the last trial gets the card when the grown one ends.
        otherwise = its_end + (end - its_end) * gain
        if after >= _MARGIN * otherwise:
            continue
        if target := targets.plan(donor.trial, size, shrinking=True):
            reason = f"it shrinks, since trial {last.trial} ends last and needs the room more"
            targets.reserve_room(donor.trial, target, reason)
            return


def step_aside(snapshot: SchedulingSnapshot, targets: Targets, growth: Growth) -> None:
    """Moves a trial to another group, so that the one that ends last can grow into its card."""
    ledger = snapshot.ledger
    _, last = snapshot.ends[0]
    for _, number, size in sorted(_ways_aside(snapshot, growth), key=lambda way: way[:2]):
        if targets.spent:
            return
        with ledger.without(number, snapshot.running[number].placement):
            room = targets.plan(last.trial, growth.size)
        # The estimates don't hold for workers that have come to lie on several machines.
        if not room or shape_of(ledger, room) != growth.size.shape:
            continue
        target = targets.plan(number, size)
        if target and shape_of(ledger, target) == size.shape:
            reason = f"it makes room for trial {last.trial}, which ends last, to grow"
            targets.reserve_room(number, target, reason)
            return


def _ways_aside(
    snapshot: SchedulingSnapshot, growth: Growth
) -> Iterator[tuple[tuple[float, float], int, Size]]:
    """Each donor and size that ends the sweep sooner, after the later end and its own."""
    progress = snapshot.progress
    end, last = snapshot.ends[0]
    held = snapshot.running[last.trial].placement
    for its_end, donor in snapshot.ends[1:]:
        number = donor.trial
        running = snapshot.running[number]
        if running.shape.group != held.group.name or held.nodes.isdisjoint(running.placement.nodes):
            continue
        # Where the search has an opinion, that says who has the faster card.
        if not snapshot.is_free_to_move(number) or snapshot.predicted_loss(number) is not None:
            continue
        trial = progress.of(number)
        restart = progress.restart_seconds(trial)
        delay = donor.seconds_per_step + last.seconds_per_step
        grown_end = delay + restart + max(0, end - delay) * growth.ratio
        # Otherwise the last trial grows when the donor ends.
        otherwise = its_end + (end - its_end) * growth.ratio
        for size in _free_sizes_elsewhere(snapshot, number):
            slower = math.exp(progress.speeds.ratio(trial, size.shape, running.shape).mean)
            moved_end = restart + its_end * slower
            after = max(grown_end, moved_end)
            if after < _ASIDE_MARGIN * otherwise and repays(otherwise - after, 2 * restart):
                yield (after, moved_end), number, size


def _free_sizes_elsewhere(snapshot: SchedulingSnapshot, number: int) -> Iterator[Size]:
    """The sizes that it hasn't had, up to one doubling, in measured groups that may have room."""
    running = snapshot.running[number]
    request = running.request
    now = running.shape
    for size in sizes_of(snapshot.ledger, request):
        shape = size.shape
        if shape.group == now.group or size.cores > 1 or shape.workers > 2 * now.workers:
            continue
        is_measured = snapshot.progress.speeds.knows(shape._replace(workers=request.workers))
        is_new = shape not in snapshot.progress.of(number).former_shapes
        if (
            is_measured
            and is_new
            and snapshot.ledger.capacity(size.group, request) >= shape.workers
        ):
            yield size


def _gain_in(
    snapshot: SchedulingSnapshot, forecast: EndForecast, group: str, workers: int
) -> float | None:
    """The part of its step time that the trial would take in a faster group, if it fits there."""
    running = snapshot.running[forecast.trial]
    trial = snapshot.progress.of(forecast.trial)
    request = running.request
    speeds = snapshot.progress.speeds
    if group == running.shape.group or request.workers > workers:
        return None
    for sized in snapshot.ledger.groups_for(request):
        shape = Shape(group, request.workers, sized.cpu)
        if sized.name == group and speeds.knows(shape) and shape not in trial.former_shapes:
            ratio = speeds.ratio(trial, shape, running.shape)
            return math.exp(ratio.mean) if ratio.surely_faster else None
    return None


def _being_freed(snapshot: SchedulingSnapshot) -> int:
    """Workers' room that trials are about to give back. Cores alone count as one."""
    freed = 0
    for reserved in snapshot.ledger.reserved_rooms.values():
        leaving = reserved.leaving
        target = reserved.target
        if leaving and leaving.group.name == target.group.name and _cores(target) < _cores(leaving):
            freed += max(1, len(leaving.slots) - len(target.slots))
    return freed


def _cores(placement: Placement) -> float:
    return len(placement.slots) * placement.group.cpu
