"""Which running trials should move, grow or shrink."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hetero.placement.decisions import Move
from hetero.placement.fairness import find_room
from hetero.placement.groups import count
from hetero.placement.ledger import Earmark, Placement
from hetero.placement.outlook import Forecast, Outlook
from hetero.placement.payoff import pays, worth_a_try
from hetero.placement.progress import Progress, Running
from hetero.placement.shapes import Shape, shape_of
from hetero.placement.speeds import Ratio
from hetero.settings.schema import Group, Request

# Each call plans at most so many placements, for the trials that end last. The rest come next time.
_MOST_PLANS = 12
# A trial goes back to shapes that it has left at most so many times, so that none bounces.
_MOST_RETURNS = 2
_SAMPLES_TO_JUDGE = 2


class Size(NamedTuple):
    group: Group
    shape: Shape


class Mover:
    """One round of moves. Each earmarks its target, which the next then can't have."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._ledger, self._tracker = outlook, outlook.ledger, outlook.tracker
        self._speeds = outlook.tracker.speeds
        self._plans = 0
        self._open: dict[tuple[Request, Shape], list[Size]] = {}
        self._tried: set[Shape] | None = None

    def moves(self) -> list[Move]:
        outlook = self._outlook
        grown = [n for n, running in outlook.running.items() if self._is_grown(running)]
        found = self._make_way(grown) if outlook.waiting else []
        found += filter(None, map(self._undo, grown))
        if self._free_room_is_wanted():
            return found
        if not grown and not self._anything_open():
            return found
        for forecast in outlook.forecasts:
            if self._plans >= _MOST_PLANS:
                break
            if all(move.trial != forecast.trial for move in found) and (
                move := self._improve(forecast)
            ):
                found.append(move)
        return found or self._rebalance(grown)

    def _free_room_is_wanted(self) -> bool:
        outlook = self._outlook
        if outlook.jobs_left <= 0:
            return False
        # What a waiting trial could take and doesn't is weighed for each placement.
        return outlook.more > 0 and not outlook.waiting

    def _anything_open(self) -> bool:
        kinds = {
            (running.request, running.shape): running for running in self._outlook.running.values()
        }
        return bool(self._ledger.earmarks) or any(map(self._open_sizes, kinds.values()))

    def _is_grown(self, running: Running) -> bool:
        request = running.request
        if running.shape.workers > request.workers:
            return True
        return bool(request.max_cpu) and running.shape.cpu > self._base(running).cpu

    def _base(self, running: Running) -> Group:
        """Its group, as it would start there."""
        group = running.placement.group
        sized = (
            other
            for other in self._ledger.groups_for(running.request)
            if (other.name, other.card_memory) == (group.name, group.card_memory)
        )
        return next(sized, group)

    def _sizes(self, running: Running) -> Iterator[Size]:
        """Each group at each size that the trial may have. Sizes double."""
        request, now = running.request, running.shape
        for base in self._ledger.groups_for(request):
            for workers in _doublings(request.workers, request.max_workers):
                for cpu in _doublings(base.cpu, request.max_cpu):
                    shape = Shape(base.name, int(workers), cpu)
                    times = workers / now.workers * (cpu / now.cpu if cpu > base.cpu else 1)
                    if shape[:3] == now[:3] or (times > 2 and not self._speeds.knows(shape)):
                        continue
                    # Two ranks on one card gain nothing, and NCCL refuses them.
                    whole = base.gpu and workers > request.workers
                    yield Size(replace(base, cpu=cpu, gpu=max(base.gpu, bool(whole) * 1)), shape)

    def _open_sizes(self, running: Running) -> list[Size]:
        """Those that may fit, by a count that is cheap and errs towards yes."""
        key = (running.request, running.shape)
        if key not in self._open:
            free = {
                group.name
                for group in self._ledger.groups_for(running.request)
                if self._ledger.rooms(replace(group, cpu=min(group.cpu, 1)), running.request)
            }
            grows_in_cores = bool(running.request.max_cpu)
            self._open[key] = [
                size
                for size in self._sizes(running)
                if (size.group.name == running.shape.group and grows_in_cores)
                or (size.group.name in free and self._may_fit(running, size))
            ]
        return self._open[key]

    def _may_fit(self, running: Running, size: Size) -> bool:
        held = running.placement
        near = size.group.name == held.group.name or not size.group.gpu
        own = len(held.slots) if near else 0
        return self._ledger.capacity(size.group, running.request) + own >= size.shape.workers

    def _movable(self, number: int) -> Progress | None:
        trial = self._tracker.of(number)
        return trial if trial.attempt and self._outlook.can_move(trial) else None

    def _after_checkpoint(self, trial: Progress, forecast: Forecast) -> float:
        """Seconds from the trial's next checkpoint to its end, where it runs now."""
        steps = forecast.steps - self._tracker.steps_to_checkpoint(trial)
        return max(0, steps) * forecast.seconds_per_step

    def _improve(self, forecast: Forecast) -> Move | None:
        number, running = forecast.trial, self._outlook.running[forecast.trial]
        sizes = self._open_sizes(running)
        if not sizes or not (trial := self._movable(number)):
            return None
        # A trial that is already moving only changes its target, for one that is surely better.
        earmark = self._ledger.earmarks.get(number)
        going = shape_of(self._ledger, earmark.target) if earmark else None
        ranked = sorted(
            (
                (ratio.mean + ratio.deviation / 2, index, size)
                for index, size in enumerate(sizes)
                if (ratio := self._gain(trial, forecast, size.shape, going))
            ),
        )
        for _, _, size in ranked:
            placement = self._plan(number, size)
            shape = shape_of(self._ledger, placement) if placement else size.shape
            if placement and (ratio := self._gain(trial, forecast, shape, going)):
                reason = self._reason(trial, forecast, shape, ratio)
                return self._earmark(number, placement, reason)
        return None

    def _gain(
        self, trial: Progress, forecast: Forecast, shape: Shape, going: Shape | None = None
    ) -> Ratio | None:
        """How much faster the shape is, if that is worth a restart."""
        speeds, now = self._speeds, self._outlook.running[forecast.trial].shape
        ratio = speeds.ratio(trial, shape, now)
        if ratio.mean > ratio.deviation or (
            shape in trial.left and not self._may_return(trial, now)
        ):
            return None
        if going and not speeds.ratio(trial, shape, going).surely_faster:
            return None
        left, restart = (
            self._after_checkpoint(trial, forecast),
            self._tracker.restart_seconds(trial),
        )
        alike = speeds.shapes.alike(shape, now)
        if speeds.knows(shape) and pays(ratio, left, restart):
            return None if alike and ratio.mean + 3 * ratio.deviation > 0 else ratio
        if alike or shape in trial.paces or not trial.paces:
            return None
        worth = worth_a_try(ratio, left, forecast.seconds_per_step, restart)
        return ratio if worth and not self._is_being_tried(shape) else None

    def _may_return(self, trial: Progress, now: Shape) -> bool:
        shapes = [*trial.left, now]
        pace = trial.paces.get(now)
        judged = pace is not None and pace.samples >= 1
        return judged and len(shapes) - len(set(shapes)) < _MOST_RETURNS

    def _is_being_tried(self, shape: Shape) -> bool:
        """One trial at a time tries a shape for the others."""
        if self._tried is None:
            self._tried = {shape_of(self._ledger, e.target) for e in self._ledger.earmarks.values()}
            for number, running in self._outlook.running.items():
                trial = self._tracker.of(number)
                pace = trial.paces.get(running.shape)
                if trial.left and not (pace and pace.samples):
                    self._tried.add(running.shape)
        return shape in self._tried

    def _plan(self, number: int, size: Size, shrinking: bool = False) -> Placement | None:
        outlook, running = self._outlook, self._outlook.running[number]
        request = replace(running.request, workers=size.shape.workers)
        self._plans += 1
        queued = [] if shrinking or outlook.jobs_left <= 0 else outlook.waiting
        passed = [trial for trial in queued if trial.trial not in self._ledger.earmarks]
        for trial in passed:
            wanted = self._ledger.plans_when_empty(trial.request)
            if any(plan.group.name == size.group.name for plan in wanted) and (
                size.shape.workers > running.shape.workers or self._fits(trial.request, size)
            ):
                return None
        with self._ledger.without(number, running.placement):
            found = find_room(self._ledger, request, size.group, passed, outlook.blocked)
        return found if isinstance(found, Placement) else None

    def _fits(self, request: Request, size: Size) -> bool:
        groups = (g for g in self._ledger.groups_for(request) if g.name == size.group.name)
        return any(self._ledger.plan(group, request) for group in groups)

    def _earmark(self, number: int, target: Placement, reason: str) -> Move:
        self._ledger.earmark(number, Earmark(target, self._outlook.running[number].placement))
        self._open.clear()
        self._tried = None
        return Move(number, target.group.name, len(target.slots), target.group.cpu, reason)

    def _smaller(self, running: Running) -> list[Size]:
        """The sizes below its own in its group, the largest first."""
        now = running.shape
        sizes = [
            size
            for size in self._sizes(running)
            if size.group.name == now.group
            and size.shape.workers <= now.workers
            and size.shape.cpu <= now.cpu
        ]
        return sorted(sizes, key=lambda size: -size.shape.workers * size.shape.cpu)

    def _settled(self, number: int) -> Progress | None:
        trial = self._movable(number)
        return trial if trial and number not in self._ledger.earmarks else None

    def _undo(self, number: int) -> Move | None:
        """Growth that has not made the trial faster."""
        running, trial = self._outlook.running[number], self._settled(number)
        pace = trial.paces.get(running.shape) if trial else None
        if not trial or not trial.left or not pace or pace.samples < _SAMPLES_TO_JUDGE:
            return None
        before = trial.left[-1]
        ratio = self._speeds.ratio(trial, running.shape, before)
        if ratio.mean - ratio.deviation < math.log(0.95):
            return None
        left = ((self._tracker.steps_left(trial) or 0) - 1) * pace.seconds
        if left < 10 * self._tracker.restart_seconds(trial):
            return None
        for size in self._smaller(running):
            if size.shape[:3] == before[:3] and (target := self._plan(number, size, True)):
                reason = (
                    f"growth didn't pay: a step takes {_time(pace.seconds)} with "
                    f"{_describe(running.shape)}, and took "
                    f"{_time(pace.seconds / math.exp(ratio.mean))} with {_describe(before)}"
                )
                return self._earmark(number, target, reason)
        return None

    def _make_way(self, grown: list[int]) -> list[Move]:
        """A trial that can't start needs a card more than one that has grown."""
        outlook = self._outlook
        found: list[Move] = []
        waiting = [trial for trial in outlook.waiting if trial.trial not in self._ledger.earmarks]
        shrinking = sum(
            earmark.leaving is not None and _size(earmark.target) < _size(earmark.leaving)
            for earmark in self._ledger.earmarks.values()
        )
        needed = min(len(waiting) + outlook.more, outlook.jobs_left, _MOST_PLANS) - shrinking
        for number in grown if waiting else ():
            running, trial = outlook.running[number], self._settled(number)
            if len(found) >= needed or not trial or (self._tracker.steps_left(trial) or 0) <= 2:
                continue
            group = running.shape.group
            for other in waiting:
                plans = self._ledger.plans_when_empty(other.request)
                wanted = [plan.group for plan in plans if plan.group.name == group]
                if not wanted or self._ledger.plan(wanted[0], other.request):
                    continue
                smaller = self._smaller(running)
                if smaller and (target := self._plan(number, smaller[-1], True)):
                    reason = f"it shrinks, since a trial waits for room in {group}"
                    found.append(self._earmark(number, target, reason))
                break
        return found

    def _rebalance(self, grown: list[int]) -> list[Move]:
        return []

    def _reason(self, trial: Progress, forecast: Forecast, shape: Shape, ratio: Ratio) -> str:
        now, step = self._outlook.running[forecast.trial].shape, forecast.seconds_per_step
        if shape.group != now.group:
            there = shape.group if shape[1] == now[1] else f"{_describe(shape)} of {shape.group}"
            there, here = f"on {there}", f"on {now.group}"
        else:
            there, here = f"with {_describe(shape)}", f"with {_describe(now)}"
        costs = (
            f"about {count(round(forecast.steps), 'step')} left, and a restart costs "
            f"{_time(self._tracker.restart_seconds(trial))}"
        )
        if not self._speeds.knows(shape) or not ratio.surely_faster:
            return f"a step takes {_time(step)} {here}, and may take less {there}; {costs}"
        faster = _time(step * math.exp(ratio.mean))
        return f"a step takes about {faster} {there}, against {_time(step)} {here}; {costs}"


def _doublings(start: float, most: float | None) -> Iterator[float]:
    yield start
    while most and start < most:
        start = min(2 * start, most)
        yield start


def _size(placement: Placement) -> float:
    return len(placement.slots) * placement.group.cpu


def _describe(shape: Shape) -> str:
    each = " each" if shape.workers > 1 else ""
    return f"{count(shape.workers, 'worker')} ({count(shape.cpu, 'core')}{each})"


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
