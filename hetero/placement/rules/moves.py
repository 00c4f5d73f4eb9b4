"""Which running trials go to a faster group, or grow. Those that would end last choose first."""

import heapq
import itertools
import math
from collections.abc import Hashable
from dataclasses import replace

from hetero.config.cluster import Group, Request
from hetero.placement.decisions import Move
from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import PlacedTrial, TrialProgress
from hetero.placement.estimates.speeds import Ratio, Shape, Timings, shape_of
from hetero.placement.rules.shrinking import Growth, hand_over, make_way, step_aside, undo_growth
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
# A trial tries a new shape once it knows its step time to this variance, or it couldn't compare.
_KNOWN_STEP_TIME = 0.12**2


def next_moves(snapshot: SchedulingSnapshot) -> list[Move]:
    """Picks the trials that should shrink, grow or move, and reserves their targets."""
    targets = Targets(snapshot)
    grown = [n for n, running in snapshot.running.items() if has_grown(snapshot.ledger, running)]
    if grown and snapshot.queued:
        make_way(snapshot, targets, grown)
    undo_growth(snapshot, targets, grown)
    # Free room belongs to the trials that the sampler is about to draw.
    if snapshot.more and not snapshot.waiting and snapshot.jobs_left > 0:
        return list(targets.moves.values())
    offers = _Round(snapshot, targets)
    offers.run()
    if grown and not targets.moves and not snapshot.queued:
        hand_over(snapshot, targets, grown)
    if not snapshot.to_start and not snapshot.ledger.reserved_rooms:
        growth = offers.growth_of_last()
        if growth:
            step_aside(snapshot, targets, growth)
    return list(targets.moves.values())


class _Round:
    """Offers the free room to the running trials in turn, to move into or to grow into."""

    def __init__(self, snapshot: SchedulingSnapshot, targets: Targets) -> None:
        self._snapshot = snapshot
        self._ledger = snapshot.ledger
        self._progress = snapshot.progress
        self._speeds = snapshot.progress.speeds
        self._targets = targets
        self._weighed = 0
        self._capacity: dict[tuple[Group, Request], int] = {}
        self._candidates: dict[Hashable, list[Size]] = {}
        # By trial: the shape that it is already on its way to.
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
        # A trial has one turn to move, and another to grow.
        turns = [[(end, False, forecast) for end, forecast in ends]]
        if any(request.max_workers or request.max_cpu for request in requests):
            turns.append([(end * _GROWN_END, True, forecast) for end, forecast in ends])
        for _, growing, forecast in heapq.merge(*turns, reverse=True):
            if sizes := self._sizes_for(forecast.trial, growing):
                self._improve(forecast, sizes)
                if self._targets.spent or self._weighed >= _MOST_WEIGHED:
                    return

    def growth_of_last(self) -> Growth | None:
        """More workers for the trial that ends last, if they would pay but for the lack of room."""
        snapshot = self._snapshot
        if not snapshot.ends:
            return None
        _, last = snapshot.ends[0]
        running = snapshot.running[last.trial]
        now = running.shape
        if not snapshot.is_free_to_move(last.trial):
            return None
        for size in sizes_of(self._ledger, running.request):
            shape = size.shape
            if shape.workers > now.workers and shape._replace(workers=now.workers) == now:
                ratio = self._gain(self._progress.of(last.trial), last, shape)
                return Growth(size, math.exp(ratio.mean)) if ratio else None
        return None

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
        now = running.shape
        back = _faster_before(trial, now)
        key = (running.request, now, trial.kind.names, going, back, growing)
        sizes = self._candidates.get(key)
        if sizes is not None:
            return sizes
        sizes = self._candidates[key] = []
        like = Timings(trial.kind)
        amount = now.workers * cores_grown(self._ledger, running)
        for size in sizes_of(self._ledger, running.request):
            shape = size.shape
            times = shape.workers * size.cores / amount
            if (times > 1) != growing or shape.same_size(now):
                continue
            if times > 2 and not self._speeds.knows(shape):
                continue
            if not self._may_fit(running, size, going):
                continue
            if shape != back and not self._may_be_faster(like, shape, now, going):
                continue
            if not self._is_wanted(size, growing):
                sizes.append(size)
        return sizes

    def _may_fit(self, running: PlacedTrial, size: Size, going: Shape | None) -> bool:
        """Whether there may be room, by a count that is cheap and errs towards yes."""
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
                if plan.group.name != size.group.name:
                    continue
                if growing or self._free(plan.group, trial.request) >= len(plan.slots):
                    return True
        return False

    def _is_being_tried(self, shape: Shape) -> bool:
        """Whether a trial is about to measure the shape. One at a time tries it for the others."""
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
        """Reserves the best of the sizes that pays and has room."""
        number = forecast.trial
        if number in self._snapshot.swapping.values() or not self._snapshot.can_leave(number):
            return
        running = self._snapshot.running[number]
        trial = self._progress.of(number)
        going = self._going.get(number)
        # Trials like this one share the list, and needn't look again at what this round has taken.
        sizes[:] = [size for size in sizes if self._may_fit(running, size, going)]
        self._weighed += 1
        gains = ((size, self._gain(trial, forecast, size.shape)) for size in sizes)
        ranked = [(ratio.mean + ratio.deviation / 2, size) for size, ratio in gains if ratio]
        for _, size in sorted(ranked, key=lambda found: found[0]):
            placement = self._targets.plan(number, size)
            if placement is None:
                continue
            # Its workers may have come to lie on several machines.
            shape = shape_of(self._ledger, placement)
            ratio = self._gain(trial, forecast, shape)
            if ratio is None:
                continue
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
        # A trial that will probably be pruned can still move once it has passed that rung.
        steps = min(forecast.steps, self._progress.likely_steps_left(trial))
        left = max(0, steps - self._progress.steps_to_checkpoint(trial)) * step
        restart = self._progress.restart_seconds(trial)
        if shape in trial.former_shapes:
            if _would_bounce(trial, now, shape):
                return None
            if shape == trial.former_shapes[-1] and pays_to_return(ratio, left, restart):
                return ratio
        alike = speeds.encoder.alike(shape, now)
        if speeds.knows(shape) and pays(ratio, left, restart):
            may_be_noise = alike and ratio.mean + 3 * ratio.deviation > 0
            return None if may_be_noise else ratio
        # It is not known to pay, but may be worth a try.
        here = trial.step_times.get(now)
        if alike or shape in trial.step_times or here is None:
            return None
        if self._tried_in_vain(trial, running, shape):
            return None
        if speeds.noise > here.samples * _KNOWN_STEP_TIME and not ratio.surely_faster:
            return None
        if worth_a_try(ratio, left, step, restart) and not self._is_being_tried(shape):
            return ratio
        return None

    def _tried_in_vain(self, trial: TrialProgress, running: PlacedTrial, shape: Shape) -> bool:
        """Whether an earlier change of this sort, growth or another group, has shown no gain."""
        now = running.shape
        cores = {group.name: group.cpu for group in self._ledger.groups_for(running.request)}

        def amount(of: Shape) -> float:
            return of.workers * of.cpu / cores.get(of.group, of.cpu)

        growing = amount(shape) > amount(now)
        for before, after in itertools.pairwise([*trial.former_shapes, now]):
            change = amount(after) - amount(before)
            is_same_sort = change > 0 if growing else change == 0
            if not is_same_sort:
                continue
            there = trial.step_times.get(after)
            is_unproven = after == now and not (there and there.samples)
            if is_unproven or not self._speeds.ratio(trial, after, before).surely_faster:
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
            there = f"with {count(shape.workers, 'worker')} on {shape.group}"
            here = f"with {count(now.workers, 'worker')} on {now.group}"
        costs = (
            f"it has about {count(round(forecast.steps), 'step')} left, and a restart costs "
            f"{describe_seconds(self._progress.restart_seconds(trial))}"
        )
        takes = f"{describe_seconds(step)} {here}"
        is_known = shape in trial.step_times or (self._speeds.knows(shape) and ratio.surely_faster)
        if not is_known:
            return f"a step takes {takes}, and may take less {there}; {costs}"
        faster = describe_seconds(step * math.exp(ratio.mean))
        return f"a step takes about {faster} {there}, against {takes}; {costs}"


def _faster_before(trial: TrialProgress, now: Shape) -> Shape | None:
    """The shape that the trial was last moved out of, if its steps were faster there."""
    if not trial.former_shapes:
        return None
    last = trial.former_shapes[-1]
    there = trial.step_times.get(last)
    here = trial.step_times.get(now)
    return last if there and here and there.seconds < here.seconds else None


def _would_bounce(trial: TrialProgress, now: Shape, shape: Shape) -> bool:
    """Whether it may not go back to this former shape: not yet, not again, or not so often."""
    here = trial.step_times.get(now)
    if not here or not here.samples:
        return True
    been = [*trial.former_shapes, now]
    returns = len(been) - len(set(been))
    return returns >= _MOST_RETURNS or (now, shape) in itertools.pairwise(been)
