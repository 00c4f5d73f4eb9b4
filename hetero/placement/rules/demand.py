"""How many more workers each group that can get nodes has a use for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hetero.config.schema import Group, Request
from hetero.placement.capacity.groups import may_grow
from hetero.placement.decisions import Hold, Waiting
from hetero.placement.estimates.forecasts import Forecast
from hetero.placement.estimates.speeds import Shape
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import pays, worth_a_try

# From a job's submission to its node's first trial, at the least.
_JOB_START_SECONDS = 10


def demand(
    outlook: SchedulingSnapshot, lines: Sequence[tuple[Waiting, int]], may_report: bool
) -> tuple[Counter[Group], list[Hold]]:
    """`lines` has each kind of trial that has found no room, with their number.

    An autoscaler is asked for a trial's first such group. Slurm is asked for all of them, since
    nobody knows which will be granted first, and also for trials that could move there.
    """
    ledger = outlook.ledger
    workers = Counter[Group]()
    holds = list[Hold]()
    starts_left = outlook.jobs_left
    taken = Counter[str]()
    for waiting, alike in lines:
        request = waiting.request
        number = int(min(alike, max(0, starts_left)))
        starts_left -= number
        has_autoscaler = False
        for group in ledger.groups_for(request) if number else ():
            left = _slots_left(outlook, group)
            if not may_grow(ledger, group, request) or left < request.workers:
                continue
            if group.slurm and outlook.limits.suits(waiting.trial, request, group):
                free = max(0, _free(outlook, waiting, group) - taken[group.name])
                taken[group.name] += min(free, number * request.workers)
                lacking = max(0, number * request.workers - free)
            elif group.slurm or has_autoscaler or ledger.plan(group, request):
                continue
            else:
                has_autoscaler = True
                lacking = number * request.workers
                is_used = any(p.group.name == group.name for p in ledger.placements)
                holds += [Hold.for_nodes(waiting.trial, group.name)] * (not is_used)
            workers[group] = int(min(left, workers[group] + lacking))
    for group, request in _movers(outlook, may_report):
        taken[group.name] += request.workers
        if taken[group.name] > ledger.capacity(group, request):
            workers[group] = int(min(_slots_left(outlook, group), workers[group] + request.workers))
    return +workers, [hold for hold in holds if hold.trial >= 0]


def _slots_left(outlook: SchedulingSnapshot, group: Group) -> float:
    if group.slots is None:
        return float("inf")
    used = (p for p in outlook.ledger.placements if p.group.name == group.name)
    return group.slots - sum(len(placement.slots) for placement in used)


def _free(outlook: SchedulingSnapshot, waiting: Waiting, group: Group) -> int:
    request = waiting.request
    short = outlook.limits.too_short(waiting.trial, request, group, outlook.now)
    rooms = [
        room for node, room in outlook.ledger.rooms(group, request).items() if node not in short
    ]
    if request.runner == "process":
        rooms = [room - room % request.workers for room in rooms]
    return sum(rooms)


def _movers(outlook: SchedulingSnapshot, may_report: bool) -> Iterator[tuple[Group, Request]]:
    """For each running trial, each of Slurm's groups that it would move to."""
    ledger = outlook.ledger
    tracker = outlook.tracker
    if not outlook.move or not any(group.slurm for group in ledger.groups):
        return
    forecasts = {forecast.trial: forecast for _, forecast in outlook.ends}
    for number, running in outlook.running.items():
        trial = tracker.of(number)
        request = running.request
        may_save = tracker.saves(trial) or (may_report and not trial.step)
        for group in (
            ledger.groups_for(request) if may_save and number not in ledger.earmarks else ()
        ):
            is_another = group.slurm and group.name != running.shape.group
            shape = Shape(group.name, request.workers, group.cpu)
            would_move = is_another and _may_pay(outlook, number, shape, forecasts.get(number))
            if would_move and may_grow(ledger, group, request):
                yield group, request


def _may_pay(
    outlook: SchedulingSnapshot, number: int, shape: Shape, forecast: Forecast | None
) -> bool:
    """Until the trial's pace and length are known, a job keeps its place in Slurm's queue."""
    tracker = outlook.tracker
    speeds = outlook.tracker.speeds
    now = outlook.running[number].shape
    trial = tracker.of(number)
    ratio = speeds.ratio(trial, shape, now)
    restart = tracker.restart_seconds(trial)
    if not speeds.knows(shape) and speeds.shapes.alike(shape, now):
        return False
    if forecast is None:
        return not trial.step and (not speeds.knows(shape) or ratio.surely_faster)
    left = forecast.steps * forecast.seconds_per_step - _JOB_START_SECONDS
    if speeds.knows(shape):
        return pays(ratio, left, restart)
    return worth_a_try(ratio, left, forecast.seconds_per_step, restart)
