"""How many more workers each group that can get nodes has a use for."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hetero.config.schema import Group, Request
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
    """`lines` has each kind of trial that has found no room, with their number.

    An autoscaler is asked for a trial's first such group. Slurm is asked for all of them, since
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
        starts_left -= number
        has_autoscaler = False
        for group in ledger.groups_for(request) if number else ():
            left = _slots_left(snapshot, group)
            if not may_grow(ledger, group, request) or left < request.workers:
                continue
            if group.slurm and snapshot.limits.suits(waiting.trial, request, group):
                free = max(0, _free(snapshot, waiting, group) - taken[group.name])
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
    for group, request in _movers(snapshot, may_report):
        taken[group.name] += request.workers
        if taken[group.name] > ledger.capacity(group, request):
            workers[group] = int(
                min(_slots_left(snapshot, group), workers[group] + request.workers)
            )
    return +workers, [hold for hold in holds if hold.trial >= 0]


def _slots_left(snapshot: SchedulingSnapshot, group: Group) -> float:
    if group.slots is None:
        return float("inf")
    used = (p for p in snapshot.ledger.placements if p.group.name == group.name)
    return group.slots - sum(len(placement.slots) for placement in used)


def _free(snapshot: SchedulingSnapshot, waiting: Waiting, group: Group) -> int:
    request = waiting.request
    short = snapshot.limits.too_short(waiting.trial, request, group, snapshot.now)
    rooms = [
        room for node, room in snapshot.ledger.rooms(group, request).items() if node not in short
    ]
    if request.runner == "process":
        rooms = [room - room % request.workers for room in rooms]
    return sum(rooms)


def _movers(snapshot: SchedulingSnapshot, may_report: bool) -> Iterator[tuple[Group, Request]]:
    """For each running trial, each of Slurm's groups that it would move to."""
    ledger = snapshot.ledger
    progress = snapshot.progress
    if not snapshot.move or not any(group.slurm for group in ledger.groups):
        return
    forecasts = {forecast.trial: forecast for _, forecast in snapshot.ends}
    for number, running in snapshot.running.items():
        trial = progress.of(number)
        request = running.request
        may_save = progress.saves(trial) or (may_report and not trial.step)
        for group in (
            ledger.groups_for(request) if may_save and number not in ledger.reserved_rooms else ()
        ):
            is_another = group.slurm and group.name != running.shape.group
            shape = Shape(group.name, request.workers, group.cpu)
            would_move = is_another and _may_pay(snapshot, number, shape, forecasts.get(number))
            if would_move and may_grow(ledger, group, request):
                yield group, request


def _may_pay(
    snapshot: SchedulingSnapshot, number: int, shape: Shape, forecast: EndForecast | None
) -> bool:
    """Until the trial's pace and length are known, a job keeps its place in Slurm's queue."""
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
