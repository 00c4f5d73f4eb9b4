"""Which waiting trial starts next, in which group, and with what share of a card."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.free import shares_per_card, units
from hetero.placement.capacity.ledger import Placement
from hetero.placement.decisions import Hold, Reorder, Start, Waiting
from hetero.placement.estimates.progress import ProgressModel, TrialProgress
from hetero.placement.estimates.speeds import Shape
from hetero.placement.rules.fairness import blocked_nodes, find_room
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.text import count

# Waiting must beat starting by this much, since the times behind it are estimates.
_WAIT_MARGIN = 0.9
_LEAST_GAIN_SECONDS = 1.0
# With so many trials to come for each that runs, one can be spent on a group not yet measured.
_ROUNDS_TO_TRY = 8

# Of the last trials the longest starts first, so that short ones fill the sweep's end. That
# matters once so many trials are left to start for each place that is in use.
_LAST_ROUNDS = 5
# Each draw takes the loop's time, and so does each trial that a start chooses from.
MOST_TO_CHOOSE_FROM = 32
# A trial goes before an older one only if it is expected to take so many times as long, and the
# difference is more than the noise of starting.
_LEAST_RATIO = 1.25
_LEAST_REORDER_SECONDS = 1.0


def next_start(snapshot: SchedulingSnapshot, reasons: dict[int, str]) -> Start | list[Hold]:
    """The next trial to start, or why none does. `reasons` are those of the reserved rooms.

    One start is decided at a time, because Ray picks its card.
    """
    ledger = snapshot.ledger
    for trial in snapshot.waiting:
        if trial.trial in ledger.reserved_rooms:
            placement = _in_reserved_room(snapshot, trial)
            if placement:
                return Start(trial.trial, placement, reasons[trial.trial])
    holds: list[Hold] = []
    passed: list[Waiting] = []
    for trial in snapshot.waiting:
        if trial.trial in snapshot.swapping:
            other = snapshot.swapping[trial.trial]
            group = ledger.reserved_rooms[trial.trial].target.group.name
            reason = f"it swaps with trial {other}, which has yet to leave {group}"
            holds.append(Hold(trial.trial, reason))
            continue
        with ledger.without(trial.trial):
            outcome = _place(snapshot, trial, passed)
            if isinstance(outcome, Start):
                if snapshot.jobs_left <= 0:
                    return [Hold(trial.trial, f"n_jobs lets {snapshot.n_jobs} run at once")]
                return outcome
        holds += outcome
        passed.append(trial)
    return holds


def _in_reserved_room(snapshot: SchedulingSnapshot, trial: Waiting) -> Placement | None:
    """A place in the group of its target: on the target's own nodes, or else on any."""
    ledger = snapshot.ledger
    target = ledger.reserved_rooms[trial.trial].target
    request = replace(trial.request, workers=len(target.slots))
    blocked = blocked_nodes(snapshot.blocked, target.group)
    blocked |= snapshot.limits.too_short(trial.trial, request, target.group, snapshot.now)
    elsewhere = ledger.nodes.keys() - target.nodes
    with ledger.without(trial.trial):
        for avoid in (blocked | elsewhere, blocked):
            placement = ledger.plan(target.group, request, avoid=avoid, spare_gpu_cores=False)
            if placement:
                return _spread(snapshot, request, placement, avoid)
    return None


def _place(
    snapshot: SchedulingSnapshot, waiting: Waiting, passed: Sequence[Waiting]
) -> Start | list[Hold]:
    """A start in the best of its groups that has room, or what holds it back in each."""
    ledger = snapshot.ledger
    number = waiting.trial
    request = waiting.request
    trial = snapshot.progress.of(number)
    groups = ledger.groups_for(request)
    # Sorting by speed takes a fit, which a full cluster can do without.
    if any(ledger.rooms(group, request, spare_gpu_cores=False) for group in groups):
        groups = _by_speed(snapshot, trial, request, groups)
        groups = _needed_last(snapshot, waiting, groups)
        groups = _busy_last(snapshot, request, groups)
    holds = []
    for group in groups:
        short = snapshot.limits.too_short(number, request, group, snapshot.now)
        found = find_room(ledger, number, request, group, passed, snapshot.blocked, short)
        if isinstance(found, Placement):
            faster = _worth_waiting_for(snapshot, trial, request, group)
            if not faster:
                if not passed:
                    avoid = blocked_nodes(snapshot.blocked, group) | short
                    found = _spread(snapshot, request, found, avoid)
                return Start(number, found, _reason(snapshot, request, group, groups, found))
            why = f"waiting for {faster} ends the sweep sooner than starting on {group.name}"
            found = Hold(number, why)
        if found and found not in holds:
            holds.append(found)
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
            is_ahead = ratio.surely_faster
        elif bool(group.gpu) != bool(other.gpu):
            is_ahead = bool(group.gpu)
        else:
            is_ahead = plenty and group.name not in tried and not speeds.encoder.alike(shape, rival)
        if not is_ahead:
            return False
        # In trials that are over in a moment, differences are the noise of starting.
        steps = snapshot.progress.steps_left(trial) or math.inf
        return (speeds.seconds(trial, rival) or 0) * steps > 0.1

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
    faster: dict[str, Group] = {}
    step_times: dict[str, float] = {}
    for other in snapshot.ledger.groups_for(request):
        shape = _shape(other, request)
        if speeds.knows(shape) and speeds.ratio(trial, shape, here).surely_faster:
            faster[other.name] = other
            step_times[other.name] = speeds.seconds(trial, shape) or 0
    if not faster:
        return None
    best = min(step_times, key=step_times.__getitem__)
    end = start + steps * slow
    if snapshot.can_move(trial):
        # It is tied to the slow group only until its first checkpoint, and that work isn't lost.
        tied = min(steps, progress.steps_to_checkpoint(trial))
        rest = (steps - tied) * step_times[best] + progress.restart_seconds(trial)
        end = min(end, start + tied * slow + rest)
    deadline = min(end * _WAIT_MARGIN, end - _LEAST_GAIN_SECONDS)
    shortest = start + steps * step_times[best]
    if snapshot.to_start * shortest > len(snapshot.running) * deadline:
        return None
    # The trials that the faster slots get through by the deadline.
    served = 0.0
    for free_in, forecast in snapshot.ends:
        held = snapshot.running[forecast.trial].placement
        if held.group.name in faster and free_in < deadline:
            wanted = faster[held.group.name]
            step_time = step_times[held.group.name]
            frees = held.group.gpu / wanted.gpu if wanted.gpu else held.group.cpu / wanted.cpu
            turns = (deadline - free_in) // max(start + steps * step_time, 1e-9)
            served += turns * min(frees, 1) * len(held.slots) / request.workers
    return best if served >= snapshot.to_start else None


def _reason(
    snapshot: SchedulingSnapshot,
    request: Request,
    group: Group,
    groups: Sequence[Group],
    placement: Placement,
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
        times = count(shares_per_card(group.gpu), "time")
        reason += f"; its gpu_memory fits {times} on a card there"
    if placement.group.gpu > group.gpu:
        reason += "; its share is larger, to spread the last trials over the cards"
    if snapshot.ledger.busy_cards(placement):
        reason += "; only cards with other processes have room"
    return reason


def _spread(
    snapshot: SchedulingSnapshot, request: Request, placement: Placement, avoid: Collection[str]
) -> Placement:
    """Keeps the last trials of a sweep from sharing a card while another idles.

    The trial gets the largest share that leaves one like it for every worker to come. Ray puts a
    share on the fullest card that it fits, so asking for more is the only way to steer.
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
    for parts in range(1, shares_per_card(largest) + 1):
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
    """Whether the sweep nears its end, and its swept values are measured to tell a trial's time."""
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
