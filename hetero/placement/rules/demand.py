"""How many more workers each group that can get nodes has a use for."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.groups import may_grow
from hetero.placement.decisions import Hold, Waiting
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.speeds import Shape
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import pays, worth_a_try

# From a job's submission to its node's first trial, at the least.
_JOB_START_SECONDS = 10


def demand(
    snapshot: SchedulingSnapshot, lines: Sequence[tuple[Waiting, int]], may_report: bool
) -> tuple[Counter[Group], list[Hold]]:
    """The workers to get nodes for, by group, and the trials that wait for an autoscaler.

    `lines` has each kind of trial that has found no room, with their number. An autoscaler is
    asked for a trial's first such group. Groups with nodes of their own are all asked, since
    nobody knows which will be granted first, and also for trials that could move there.
    """
    ledger = snapshot.ledger
    workers = Counter[Group]()
    holds = list[Hold]()
    starts_left = snapshot.jobs_left
    taken = Counter[str]()
    for waiting, alike in lines:
        request = waiting.request
        number = int(min(alike, max(0, starts_left)))
        if not number:
            continue
        starts_left -= number
        has_autoscaler = False
        for group in ledger.groups_for(request):
            left = _slots_left(snapshot, group)
            if not may_grow(ledger, group, request) or left < request.workers:
                continue
            if group.has_own_nodes and snapshot.limits.suits(waiting.trial, request, group):
                free = max(0, _free(snapshot, waiting, group) - taken[group.name])
                taken[group.name] += min(free, number * request.workers)
                lacking = max(0, number * request.workers - free)
            elif group.has_own_nodes or has_autoscaler or ledger.plan(group, request):
                continue
            else:
                has_autoscaler = True
                lacking = number * request.workers
                is_used = any(p.group.name == group.name for p in ledger.placements)
                if not is_used and waiting.trial >= 0:
                    holds.append(Hold.for_nodes(waiting.trial, group.name))
            workers[group] = int(min(left, workers[group] + lacking))
    for group, request in _movers(snapshot, may_report):
        taken[group.name] += request.workers
        if taken[group.name] > ledger.capacity(group, request):
            workers[group] = int(
                min(_slots_left(snapshot, group), workers[group] + request.workers)
            )
    return +workers, holds  # the plus drops the groups that want none


def _slots_left(snapshot: SchedulingSnapshot, group: Group) -> float:
    if group.slots is None:
        return math.inf
    used = (p for p in snapshot.ledger.placements if p.group.name == group.name)
    return group.slots - sum(len(placement.slots) for placement in used)


def _free(snapshot: SchedulingSnapshot, waiting: Waiting, group: Group) -> int:
    """How many of the trial's workers fit the nodes that the group has, and that last."""
    request = waiting.request
    short = snapshot.limits.too_short(waiting.trial, request, group, snapshot.now)
    rooms = [
        room for node, room in snapshot.ledger.rooms(group, request).items() if node not in short
    ]
    if request.runner == "process":
        rooms = [room - room % request.workers for room in rooms]
    return sum(rooms)


def _movers(snapshot: SchedulingSnapshot, may_report: bool) -> Iterator[tuple[Group, Request]]:
    """For each running trial, each group with nodes of its own that it would move to."""
    ledger = snapshot.ledger
    progress = snapshot.progress
    if not snapshot.move or not any(group.has_own_nodes for group in ledger.groups):
        return
    forecasts = {forecast.trial: forecast for _, forecast in snapshot.ends}
    for number, running in snapshot.running.items():
        trial = progress.of(number)
        request = running.request
        may_save = progress.saves(trial) or (may_report and not trial.step)
        if not may_save or number in ledger.reserved_rooms:
            continue
        for group in ledger.groups_for(request):
            if not group.has_own_nodes or group.name == running.shape.group:
                continue
            shape = Shape(group.name, request.workers, group.cpu)
            would_move = _may_pay(snapshot, number, shape, forecasts.get(number))
            if would_move and may_grow(ledger, group, request):
                yield group, request


def _may_pay(
    snapshot: SchedulingSnapshot, number: int, shape: Shape, forecast: EndForecast | None
) -> bool:
    """Whether a move to a new node could be worth its restart.

    Until the trial's step time and length are known, a job keeps its place in the provider's queue.
    """
    progress = snapshot.progress
    speeds = snapshot.progress.speeds
    now = snapshot.running[number].shape
    trial = progress.of(number)
    ratio = speeds.ratio(trial, shape, now)
    restart = progress.restart_seconds(trial)
    if not speeds.knows(shape) and speeds.encoder.alike(shape, now):
        return False
    if forecast is None:
        return not trial.step and (not speeds.knows(shape) or ratio.surely_faster)
    left = forecast.steps * forecast.seconds_per_step - _JOB_START_SECONDS
    if speeds.knows(shape):
        return pays(ratio, left, restart)
    return worth_a_try(ratio, left, forecast.seconds_per_step, restart)
