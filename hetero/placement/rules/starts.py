"""Which waiting trial starts next, and where."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from hetero.config.schema import Group, Request
from hetero.placement.capacity.ledger import Placement, units
from hetero.placement.decisions import Hold, Reorder, Start, Waiting
from hetero.placement.estimates.progress import ProgressModel, TrialProgress
from hetero.placement.estimates.speeds import Shape
from hetero.placement.rules.fairness import find_room
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.text import count

# Waiting must beat starting by this much, since the times behind it are estimates.
_WAIT_MARGIN = 0.9
_LEAST_GAIN_SECONDS = 1.0
# With so many trials to come for each that runs, one can be spent on a group not yet measured.
_ROUNDS_TO_TRY = 8

# The choice matters once so many trials are left to start for each place that is in use.
_LAST_ROUNDS = 5
# Each draw takes the loop's time, and so does each trial that a start chooses from.
MOST_TO_CHOOSE_FROM = 32
# A trial goes before an older one only if it is expected to take so many times as long, and the
# difference is more than the noise of starting.
_LEAST_RATIO = 1.25
_LEAST_REORDER_SECONDS = 1.0


def next_start(snapshot: SchedulingSnapshot, reasons: dict[int, str]) -> Start | list[Hold]:
    """One start is decided at a time, because Ray picks its card. `reasons` are the moves'."""
    for trial in snapshot.waiting:
        if trial.trial in snapshot.ledger.reserved_rooms and (
            placement := _in_reserved_room(snapshot, trial)
        ):
            return Start(trial.trial, placement, reasons[trial.trial])
    holds: list[Hold] = []
    passed: list[Waiting] = []
    for trial in snapshot.waiting:
        if trial.trial in snapshot.swapping:
            group = snapshot.ledger.reserved_rooms[trial.trial].target.group.name
            reason = f"it swaps with trial {snapshot.swapping[trial.trial]}, which has yet to leave"
            holds.append(Hold(trial.trial, f"{reason} {group}"))
            continue
        with snapshot.ledger.without(trial.trial):
            outcome = _place(snapshot, trial, passed)
            if isinstance(outcome, Start):
                if snapshot.jobs_left <= 0:
                    return [Hold(trial.trial, f"n_jobs lets {snapshot.n_jobs} run at once")]
                return outcome
        holds += outcome
        passed.append(trial)
    return holds


def _in_reserved_room(snapshot: SchedulingSnapshot, trial: Waiting) -> Placement | None:
    ledger = snapshot.ledger
    target = snapshot.ledger.reserved_rooms[trial.trial].target
    request = replace(trial.request, workers=len(target.slots))
    blocked = {node for name, node in snapshot.blocked if name == target.group.name}
    blocked |= snapshot.limits.too_short(trial.trial, request, target.group, snapshot.now)
    with ledger.without(trial.trial):
        for avoid in (blocked | (ledger.nodes.keys() - target.nodes), blocked):
            if placement := ledger.plan(target.group, request, avoid=avoid, spare_gpu_cores=False):
                return spread(snapshot, request, placement, avoid)
    return None


def _place(
    snapshot: SchedulingSnapshot, waiting: Waiting, passed: Sequence[Waiting]
) -> Start | list[Hold]:
    ledger = snapshot.ledger
    request = waiting.request
    holds = []
    trial = snapshot.progress.of(waiting.trial)
    groups = ledger.groups_for(request)
    # Sorting by speed takes a fit, which a full cluster can do without.
    if any(ledger.rooms(group, request, spare_gpu_cores=False) for group in groups):
        groups = _needed_last(snapshot, waiting, _by_speed(snapshot, trial, request, groups))
        groups = _busy_last(snapshot, request, groups)
    for group in groups:
        short = snapshot.limits.too_short(waiting.trial, request, group, snapshot.now)
        outcome = find_room(ledger, request, group, passed, snapshot.blocked, short)
        if isinstance(outcome, Placement):
            if faster := _worth_waiting_for(snapshot, trial, request, group):
                outcome = (
                    f"waiting for {faster} ends the sweep sooner than starting on {group.name}"
                )
            else:
                avoid = {node for name, node in snapshot.blocked if name == group.name} | short
                placement = outcome if passed else spread(snapshot, request, outcome, avoid)
                reason = _reason(snapshot, request, group, groups)
                if placement.group.gpu > group.gpu:
                    reason += "; its share is larger, to spread the last trials over the cards"
                if ledger.busy_cards(placement):
                    reason += "; only cards with other processes have room"
                return Start(waiting.trial, placement, reason)
        if outcome and (hold := Hold(waiting.trial, outcome)) not in holds:
            holds.append(hold)
    return holds


def _shape(group: Group, request: Request) -> Shape:
    return Shape(group.name, request.workers, group.cpu)


def _by_speed(
    snapshot: SchedulingSnapshot, trial: TrialProgress, request: Request, groups: Sequence[Group]
) -> list[Group]:
    """The config's order, except that a group goes before each that it is measured to beat."""
    speeds = snapshot.progress.speeds
    plenty = snapshot.to_start >= _ROUNDS_TO_TRY * (len(snapshot.running) + 1)
    tried = {running.shape.group for running in snapshot.running.values()} if plenty else set()

    def beats(group: Group, other: Group) -> bool:
        shape = _shape(group, request)
        rival = _shape(other, request)
        if not speeds.knows(rival):
            return False
        ratio = speeds.ratio(trial, shape, rival)
        if speeds.knows(shape):
            return ratio.surely_faster and _matters(speeds.seconds(trial, rival))
        if bool(group.gpu) != bool(other.gpu):
            return bool(group.gpu) and _matters(speeds.seconds(trial, rival))
        untried = plenty and group.name not in tried and not speeds.encoder.alike(shape, rival)
        return untried and _matters(speeds.seconds(trial, rival))

    def _matters(seconds: float | None) -> bool:
        """In trials that are over in a moment, differences are the noise of starting."""
        return (seconds or 0) * (snapshot.progress.steps_left(trial) or math.inf) > 0.1

    ordered: list[Group] = []
    for group in groups:
        place = next((i for i, other in enumerate(ordered) if beats(group, other)), len(ordered))
        ordered.insert(place, group)
    return ordered


def _needed_last(
    snapshot: SchedulingSnapshot, waiting: Waiting, groups: list[Group]
) -> list[Group]:
    """Large cards go last, while a trial waits that has no use for the small ones."""
    needs = [other.request.gpu_memory or 0 for other in snapshot.waiting if other is not waiting]
    need = max(needs, default=0)
    if not waiting.request.gpu_memory or need <= waiting.request.gpu_memory:
        return groups
    return sorted(groups, key=lambda group: (not group.gpu, (group.card_memory or 0) >= need))


def _busy_last(snapshot: SchedulingSnapshot, request: Request, groups: list[Group]) -> list[Group]:
    """A group whose only room is beside other processes goes after the others with cards."""
    ledger = snapshot.ledger
    if not ledger.busy_nodes:
        return groups
    plans = {group: ledger.plan(group, request) for group in groups if group.gpu}
    busy = [group for group, plan in plans.items() if plan and ledger.busy_cards(plan)]
    others = [group for group in groups if group not in busy]
    place = max((index + 1 for index, group in enumerate(others) if group.gpu), default=0)
    return others[:place] + busy + others[place:]


def _worth_waiting_for(
    snapshot: SchedulingSnapshot, trial: TrialProgress, request: Request, group: Group
) -> str | None:
    """A faster group whose slots get through all trials to come before this one would end here."""
    progress = snapshot.progress
    speeds = snapshot.progress.speeds
    here = _shape(group, request)
    steps = progress.steps_left(trial)
    if steps is None or not speeds.knows(here):
        return None
    slow = speeds.seconds(trial, here) or 0
    start = progress.start_seconds or 0
    faster = {
        other.name: (other, speeds.seconds(trial, shape) or 0)
        for other in snapshot.ledger.groups_for(request)
        if speeds.knows(shape := _shape(other, request))
        and speeds.ratio(trial, shape, here).surely_faster
    }
    if not faster:
        return None
    best = min(faster, key=lambda name: faster[name][1])
    end = start + steps * slow
    if snapshot.can_move(trial):
        # It is tied to the slow group only until its first checkpoint, and that work isn't lost.
        tied = min(steps, progress.steps_to_checkpoint(trial))
        rest = (steps - tied) * faster[best][1] + progress.restart_seconds(trial)
        end = min(end, start + tied * slow + rest)
    deadline = min(end * _WAIT_MARGIN, end - _LEAST_GAIN_SECONDS)
    shortest = start + steps * faster[best][1]
    if snapshot.to_start * shortest > len(snapshot.running) * deadline:
        return None
    served = 0.0
    for free_in, forecast in snapshot.ends:
        held = snapshot.running[forecast.trial].placement
        if held.group.name in faster and free_in < deadline:
            wanted, step_time = faster[held.group.name]
            frees = held.group.gpu / wanted.gpu if wanted.gpu else held.group.cpu / wanted.cpu
            turns = (deadline - free_in) // max(start + steps * step_time, 1e-9)
            served += turns * min(frees, 1) * len(held.slots) / request.workers
    return best if served >= snapshot.to_start else None


def _reason(
    snapshot: SchedulingSnapshot, request: Request, group: Group, groups: Sequence[Group]
) -> str:
    speeds = snapshot.progress.speeds
    measured = [other for other in groups if speeds.knows(_shape(other, request))]
    if len(measured) > 1 and group in measured:
        reason = f"{group.name} is its fastest group with room"
    elif measured and group not in measured and groups.index(group) < groups.index(measured[0]):
        reason = f"{group.name} has room, and may be faster than the groups measured so far"
    else:
        reason = f"{group.name} is its first group with room"
    if request.auto_memory and 0 < group.gpu < 1:
        reason += f"; by the measured memory and speed, {round(1 / group.gpu)} share a card there"
    elif request.gpu_memory and 0 < group.gpu < 1:
        reason += (
            f"; its gpu_memory fits {count(int(1 / group.gpu + 1e-9), 'time')} on a card there"
        )
    return reason


def spread(
    snapshot: SchedulingSnapshot, request: Request, placement: Placement, avoid: Collection[str]
) -> Placement:
    """The largest share that leaves one like it for every worker to come.

    Ray puts a share on the fullest card that it fits, so asking for more is the only way to steer.
    """
    ledger = snapshot.ledger
    group = placement.group
    if not 0 < group.gpu < 1:
        return placement
    trials = min(snapshot.to_start + len(snapshot.progress.paused), max(1, snapshot.jobs_left))
    workers = trials * max(request.workers, *(other.request.workers for other in snapshot.waiting))
    rooms = {node: room for node, room in ledger.rooms(group, request).items() if node not in avoid}
    if workers >= sum(rooms.values()):
        return placement
    cards = {node: ledger.free(node).open_cards() for node in rooms}
    if sum(left >= units(group.gpu) for free in cards.values() for left in free) < 2:
        return placement
    # Trials that need more than this one must find room in what it leaves.
    requests = {other.request for other in snapshot.waiting}
    if snapshot.more:
        requests |= {running.request for running in snapshot.running.values()}
    shares = [g.gpu for r in requests for g in ledger.groups_for(r) if g.name == group.name]
    largest = max(shares, default=group.gpu)
    for parts in range(1, math.floor(1 / largest + 1e-9) + 1):
        share = units(1 / parts)
        if share <= units(group.gpu):
            break
        fit = sum(min(rooms[n], sum(left // share for left in free)) for n, free in cards.items())
        if fit >= workers:
            wider = ledger.plan(replace(group, gpu=1 / parts), request, avoid=avoid)
            if wider and len(wider.nodes) <= len(placement.nodes):
                return wider
    return placement


def order_matters(progress: ProgressModel, to_start: int, places: int) -> bool:
    """Near the end of a sweep whose swept values are measured to tell a trial's time."""
    if places < 2 or to_start > _LAST_ROUNDS * places:
        return False
    return progress.speeds.cost_range >= _LEAST_RATIO


def longest(progress: ProgressModel, trials: Sequence[int], shape: Shape) -> Reorder | None:
    """The trial that should go before the first of these. None of them has run yet."""
    speeds = progress.speeds
    first = progress.of(trials[0])
    steps = progress.steps_left(first)
    step = speeds.seconds(first, shape)
    if not steps or not step:
        return None
    ratios = {n: speeds.cost_ratio(progress.of(n).kind, first.kind) for n in trials[1:]}
    sure = [n for n, ratio in ratios.items() if ratio.mean > ratio.deviation]
    if not sure:
        return None
    trial = max(sure, key=lambda n: ratios[n].mean)
    times = math.exp(min(ratios[trial].mean, 50))
    if times < _LEAST_RATIO or (times - 1) * steps * step < _LEAST_REORDER_SECONDS:
        return None
    why = f"it goes before trial {trials[0]}, since it should take {times:.1f} times as long"
    return Reorder(trial, why)
