"""Which running trials go to a faster group, or grow. Those that would end last choose first."""

import heapq
import itertools
import math
from collections.abc import Hashable
from dataclasses import replace

from hetero.config.schema import Group, Request
from hetero.placement.decisions import Move
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import PlacedTrial, TrialProgress
from hetero.placement.estimates.speeds import Ratio, Shape, Timings, shape_of
from hetero.placement.rules.shrinking import hand_over, make_way, undo_growth
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.targets import (
    Size,
    Targets,
    cores_grown,
    describe_seconds,
    describe_shape,
    has_grown,
    pays,
    pays_to_return,
    sizes_of,
    worth_a_try,
)
from hetero.text import count

# A trial's turn to grow comes as if it had already done so, and ended this much sooner. So a
# trial that would then still be running on a slow card gets the free one first.
_GROWN_END = 0.7
# A round looks at the trials that end last, since only those bear on the sweep's end, and weighs
# some of them one by one.
_LAST_TO_END = 64
_MOST_WEIGHED = 16
# So that no trial bounces, it never makes one move twice, and only so many back to a former shape.
_MOST_RETURNS = 2
# A trial tries a new shape once it knows its pace to this variance, or it couldn't compare.
_KNOWN_STEP_TIME = 0.12**2


def next_moves(snapshot: SchedulingSnapshot) -> list[Move]:
    targets = Targets(snapshot)
    grown = [n for n, running in snapshot.running.items() if has_grown(snapshot.ledger, running)]
    if grown and snapshot.queued:
        make_way(snapshot, targets, grown)
    undo_growth(snapshot, targets, grown)
    # Free room belongs to the trials that the sampler is about to draw.
    if snapshot.more and not snapshot.waiting and snapshot.jobs_left > 0:
        return list(targets.moves.values())
    _Round(snapshot, targets).run()
    if grown and not targets.moves and not snapshot.queued:
        hand_over(snapshot, targets, grown)
    return list(targets.moves.values())


class _Round:
    def __init__(self, snapshot: SchedulingSnapshot, targets: Targets) -> None:
        self._snapshot = snapshot
        self._ledger = snapshot.ledger
        self._progress = snapshot.progress
        self._speeds = snapshot.progress.speeds
        self._targets = targets
        self._weighed = 0
        self._capacity: dict[tuple[Group, Request], int] = {}
        self._promising: dict[Hashable, list[Size]] = {}
        self._going = {
            n: shape_of(self._ledger, e.target) for n, e in self._ledger.reserved_rooms.items()
        }
        self._tried: set[Shape] | None = None

    def run(self) -> None:
        running = self._snapshot.running
        requests = {found.request for found in running.values()}
        if not self._going and not any(map(self._has_room, requests)):
            return
        # Where the search has an opinion, the most promising gets the turn of the last to end.
        claims = zip(self._snapshot.ends[:_LAST_TO_END], self._snapshot.by_claim, strict=False)
        ends = [(end, forecast) for (end, _), (_, forecast) in claims]
        turns = [((end, False, forecast) for end, forecast in ends)]
        if any(request.max_workers or request.max_cpu for request in requests):
            turns.append((end * _GROWN_END, True, forecast) for end, forecast in ends)
        for _, growing, forecast in heapq.merge(*turns, reverse=True):
            if sizes := self._sizes_for(forecast.trial, growing):
                self._improve(forecast, sizes)
                if self._targets.spent or self._weighed >= _MOST_WEIGHED:
                    return

    def _has_room(self, request: Request) -> bool:
        groups = self._ledger.groups_for(request)
        return bool(request.max_cpu) or any(self._free(group, request) for group in groups)

    def _free(self, group: Group, request: Request) -> int:
        if (group, request) not in self._capacity:
            self._capacity[group, request] = self._ledger.capacity(group, request)
        return self._capacity[group, request]

    def _sizes_for(self, number: int, growing: bool) -> list[Size]:
        """What may fit and may be faster. Trials that are alike share the answer."""
        running = self._snapshot.running[number]
        trial = self._progress.of(number)
        going = self._going.get(number)
        back = (
            trial.former_shapes[-1]
            if trial.former_shapes and self._was_faster(trial, running.shape)
            else None
        )
        key = (running.request, running.shape, trial.kind.names, going, back, growing)
        if (sizes := self._promising.get(key)) is None:
            now = running.shape
            like = Timings(trial.kind)
            amount = now.workers * cores_grown(self._ledger, running)
            sizes = self._promising[key] = [
                size
                for size in sizes_of(self._ledger, running.request)
                if ((times := size.shape.workers * size.cores / amount) > 1) == growing
                and size.shape[:3] != now[:3]
                and (times <= 2 or self._speeds.knows(size.shape))
                and self._may_fit(running, size, going)
                and (size.shape == back or self._may_be_faster(like, size.shape, now, going))
                and not self._is_wanted(size, growing)
            ]
        return sizes

    @staticmethod
    def _was_faster(trial: TrialProgress, now: Shape) -> bool:
        before = trial.step_times.get(trial.former_shapes[-1])
        step_time = trial.step_times.get(now)
        return before is not None and step_time is not None and before.seconds < step_time.seconds

    def _may_fit(self, running: PlacedTrial, size: Size, going: Shape | None) -> bool:
        """By a count that is cheap, and errs towards yes."""
        request = running.request
        now = running.shape
        shape = size.shape
        own = going.workers if going and going.group == shape.group else 0
        if shape.group == now.group:
            if shape.cpu > now.cpu:
                extra = replace(size.group, cpu=shape.cpu - now.cpu, gpu=0, slots=None)
                extra = replace(extra, memory=0, resources=())
                return bool(own or self._ledger.rooms(extra, request, spare_gpu_cores=False))
            own = max(own, now.workers)
        return self._free(size.group, request) + own >= shape.workers

    def _may_be_faster(self, like: Timings, shape: Shape, now: Shape, going: Shape | None) -> bool:
        if going and not self._speeds.ratio(like, shape, going).surely_faster:
            return False
        ratio = self._speeds.ratio(like, shape, now)
        if self._speeds.knows(shape) and ratio.surely_faster:
            return True
        return ratio.maybe_faster and not self._is_being_tried(shape)

    def _is_wanted(self, size: Size, growing: bool) -> bool:
        """Whether a waiting trial has a claim: on room that it fits, or on any against growth."""
        for trial in self._snapshot.queued:
            for plan in self._ledger.plans_when_empty(trial.request):
                named = plan.group.name == size.group.name
                if named and (growing or self._free(plan.group, trial.request) >= len(plan.slots)):
                    return True
        return False

    def _is_being_tried(self, shape: Shape) -> bool:
        """One trial at a time tries a shape for the others."""
        if self._tried is None:
            self._tried = set(self._going.values())
            for number, running in self._snapshot.running.items():
                trial = self._progress.trials.get(number)
                if not (trial and trial.attempt) or (
                    trial.former_shapes and trial.attempt.reports < 2
                ):
                    self._tried.add(running.shape)
        return shape in self._tried

    def _improve(self, forecast: EndForecast, sizes: list[Size]) -> None:
        number = forecast.trial
        running = self._snapshot.running[forecast.trial]
        if number in self._snapshot.swapping.values():
            return
        if not (trial := self._targets.movable(number)):
            return
        fitting = [size for size in sizes if self._may_fit(running, size, self._going.get(number))]
        if len(fitting) < len(sizes):
            sizes[:] = fitting  # taken in this round, so trials like this one needn't look again
        self._weighed += 1
        gains = ((size, self._gain(trial, forecast, size.shape)) for size in fitting)
        ranked = [(ratio.mean + ratio.deviation / 2, size) for size, ratio in gains if ratio]
        for _, size in sorted(ranked, key=lambda found: found[0]):
            if not (placement := self._targets.plan(number, size)):
                continue
            shape = shape_of(self._ledger, placement)
            if ratio := self._gain(trial, forecast, shape):
                reason = self._reason(trial, forecast, shape, ratio)
                self._targets.reserve_room(number, placement, reason)
                self._going[number] = shape
                self._capacity.clear()
                if self._tried is not None:
                    self._tried.add(shape)
                return

    def _gain(self, trial: TrialProgress, forecast: EndForecast, shape: Shape) -> Ratio | None:
        """How much faster the shape is, if that is worth a restart."""
        running = self._snapshot.running[forecast.trial]
        speeds = self._speeds
        now = running.shape
        # A trial that is already moving changes its target only for one that is surely better.
        going = self._going.get(forecast.trial)
        if going and not speeds.ratio(trial, shape, going).surely_faster:
            return None
        ratio = speeds.ratio(trial, shape, now)
        step = forecast.seconds_per_step
        left = max(0, forecast.steps - self._progress.steps_to_checkpoint(trial)) * step
        restart = self._progress.restart_seconds(trial)
        step_time = trial.step_times.get(now)
        if shape in trial.former_shapes:
            been = [*trial.former_shapes, now]
            if (
                not step_time
                or not step_time.samples
                or len(been) - len(set(been)) >= _MOST_RETURNS
            ):
                return None
            if (now, shape) in itertools.pairwise(been):
                return None
            if been[-2] == shape and pays_to_return(ratio, left, restart):
                return ratio
        alike = speeds.encoder.alike(shape, now)
        if speeds.knows(shape) and pays(ratio, left, restart):
            return None if alike and ratio.mean + 3 * ratio.deviation > 0 else ratio
        if (
            alike
            or shape in trial.step_times
            or not step_time
            or self._tried_in_vain(trial, running, shape)
        ):
            return None
        if speeds.noise > step_time.samples * _KNOWN_STEP_TIME and not ratio.surely_faster:
            return None
        worth = worth_a_try(ratio, left, step, restart)
        return ratio if worth and not self._is_being_tried(shape) else None

    def _tried_in_vain(self, trial: TrialProgress, running: PlacedTrial, shape: Shape) -> bool:
        """After growth that has shown no gain it tries no more growth, and likewise for groups."""
        now = running.shape
        cores = {group.name: group.cpu for group in self._ledger.groups_for(running.request)}

        def amount(of: Shape) -> float:
            return of.workers * of.cpu / cores.get(of.group, of.cpu)

        growing = amount(shape) > amount(now)
        for before, after in itertools.pairwise([*trial.former_shapes, now]):
            if amount(after) > amount(before) if growing else amount(after) == amount(before):
                step_time = trial.step_times.get(after)
                unproven = after == now and not (step_time and step_time.samples)
                if unproven or not self._speeds.ratio(trial, after, before).surely_faster:
                    return True
        return False

    def _reason(
        self, trial: TrialProgress, forecast: EndForecast, shape: Shape, ratio: Ratio
    ) -> str:
        now = self._snapshot.running[forecast.trial].shape
        step = forecast.seconds_per_step
        if shape.group == now.group:
            there = f"with {describe_shape(shape)}"
            here = f"with {describe_shape(now)}"
        elif shape.workers == now.workers:
            there = f"on {shape.group}"
            here = f"on {now.group}"
        else:
            there, here = (f"with {count(s.workers, 'worker')} on {s.group}" for s in (shape, now))
        costs = (
            f"it has about {count(round(forecast.steps), 'step')} left, and a restart costs "
            f"{describe_seconds(self._progress.restart_seconds(trial))}"
        )
        takes = f"{describe_seconds(step)} {here}"
        if shape not in trial.step_times and not (
            self._speeds.knows(shape) and ratio.surely_faster
        ):
            return f"a step takes {takes}, and may take less {there}; {costs}"
        faster = describe_seconds(step * math.exp(ratio.mean))
        return f"a step takes about {faster} {there}, against {takes}; {costs}"
