"""Carries swaps out. The slow side leaves first, so that the fast card never waits for it.

A swap books nothing until the slow side is about to start again. Only then is the fast side chosen
for good, and asked to leave for the slow place. So nothing is to undo if either ends before that.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Ledger, Placement, ReservedRoom
from hetero.placement.decisions import Move, Start
from hetero.placement.estimates.progress import PlacedTrial
from hetero.placement.estimates.speeds import shape_of
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.swap_planning import (
    PromotedTrial,
    Swap,
    SwapPlanner,
    faster_sizes,
    steps_at_stake,
)
from hetero.placement.rules.targets import Targets, describe_seconds, repays
from hetero.text import count

# A trial stops waiting for the other after this many times what it expected, and some seconds.
_PATIENCE = 3
_LEAST_PATIENCE_SECONDS = 2.0
# A trial that lost its place by the search's opinion, or stopped for a swap in vain, displaces only
# new trials for two steps, or for twice so many restarts. That doubles each time, so opinions and
# estimates that flicker cause few swaps.
_COOLDOWN_RESTARTS = 5


class _Wait(NamedTuple):
    demoted: int
    until: float


class Swaps:
    """The swaps that are under way, from the first request to the second restart."""

    def __init__(self, ledger: Ledger, reasons: dict[int, str]) -> None:
        """`reasons` are those of the reserved rooms, and are shared with the other moves."""
        self._ledger = ledger
        self._reasons = reasons
        # The slow sides that were asked to leave, with the fast sides that they are likely to get.
        self._promoting: dict[int, int] = {}
        # The slow sides that have left, and the fast sides that have been asked to.
        self.waiting: dict[int, _Wait] = {}
        self._demoting: set[int] = set()
        # Those that have stopped for nothing, until they start again.
        self._called_off: set[int] = set()
        self._losses: Counter[int] = Counter()
        self._cooldown_ends: dict[int, float] = {}

    def begin(self, snapshot: SchedulingSnapshot) -> list[Move]:
        """Asks the running trials to leave that have a swap to gain from."""
        if len({running.shape.group for running in snapshot.running.values()}) < 2:
            return []
        busy = self._busy()
        planner = SwapPlanner(snapshot, busy)
        moves = []
        for promoted in planner.promotable():
            number = promoted.trial
            if number in busy:
                continue
            cooling_down = self._is_cooling_down(number, snapshot.now)
            swap = planner.swap_for(promoted, cooling_down=cooling_down)
            if swap:
                self._promoting[number] = swap.demoted
                busy.update((number, swap.demoted))
                moves.append(Move.to(swap.up, number, _why_up(snapshot, swap)))
        return moves

    def instead_of(
        self, snapshot: SchedulingSnapshot, start: Start, request: Request
    ) -> Move | None:
        """Reserves the room of `start` for a running trial, if one should have it."""
        place = PlacedTrial(request, start.placement, shape_of(self._ledger, start.placement))
        planner = SwapPlanner(snapshot, self._busy(but=start.trial))
        move = self._demote_into(snapshot, planner, start.trial, place)
        return move or self._promote_into(snapshot, planner, start, place)

    def expire(self, now: float) -> None:
        """Ends each wait whose fast side is overdue or can't save, or that has lost a node."""
        reserved_rooms = self._ledger.reserved_rooms
        for trial, (demoted, until) in list(self.waiting.items()):
            if now > until or trial not in reserved_rooms or demoted not in reserved_rooms:
                self.withdraw(trial)
                self._ledger.reserve_room(trial, None)
                self._called_off.add(trial)

    def released(self, demoted: int) -> None:
        """The trial has given its room back, whether it has moved, ended or failed."""
        if demoted not in self._demoting:
            return
        self._demoting.remove(demoted)
        waiter = next((n for n, wait in self.waiting.items() if wait.demoted == demoted), -1)
        self.waiting.pop(waiter, None)
        if reserved := self._ledger.reserved_rooms.get(waiter):
            self._ledger.reserve_room(waiter, ReservedRoom(reserved.target))
        else:
            self._ledger.reserve_room(demoted, None)  # no trial needs its place any more
            self._called_off.add(demoted)

    def withdraw(self, trial: int) -> None:
        """The trial has a new place, or wants none."""
        self._promoting.pop(trial, None)
        self._called_off.discard(trial)
        if wait := self.waiting.pop(trial, None):
            self._ledger.reserve_room(wait.demoted, None)

    def explain(self, start: Start) -> Start:
        """Says so if the trial has stopped for a swap, and starts without one."""
        if start.trial in self._ledger.reserved_rooms or not self._involves(start.trial):
            return start
        return replace(start, reason=f"the swap that it stopped for is off; {start.reason}")

    def forget(self, trial: int) -> None:
        self._losses.pop(trial, None)
        self._cooldown_ends.pop(trial, None)

    def _involves(self, trial: int) -> bool:
        return trial in self._promoting or trial in self._called_off

    def _busy(self, but: int | None = None) -> set[int]:
        promised = (demoted for trial, demoted in self._promoting.items() if trial != but)
        return {*self._promoting, *promised, *self._demoting}

    def _is_cooling_down(self, trial: int, now: float) -> bool:
        return now < self._cooldown_ends.get(trial, -math.inf)

    def _demote_into(
        self, snapshot: SchedulingSnapshot, planner: SwapPlanner, number: int, place: PlacedTrial
    ) -> Move | None:
        """A trial in a faster place takes this one, and the waiting trial gets that."""
        progress = snapshot.progress
        trial = snapshot.progress.of(number)
        steps = steps_at_stake(progress, trial)
        step = progress.speeds.seconds(trial, place.shape)
        if not steps or not step:
            return None
        promoted = PromotedTrial(number, place, steps, step)
        has_left = number in self._promoting
        if not any(faster_sizes(snapshot, promoted)):
            return None
        if not has_left and not planner.has_claim(number, promoted.seconds_left):
            return None
        cooling_down = self._is_cooling_down(number, snapshot.now)
        swap = planner.swap_for(promoted, cooling_down=cooling_down, has_left=has_left)
        if swap is None:
            if has_left:
                self._cool_down(snapshot, number, step)
            return None
        self._book(snapshot, swap)
        return Move.to(swap.down, swap.demoted, _why_down(snapshot, swap))

    def _book(self, snapshot: SchedulingSnapshot, swap: Swap) -> None:
        number = swap.promoted.trial
        demoted = swap.demoted
        step = swap.promoted.seconds_per_step
        held = snapshot.running[demoted].placement
        self.withdraw(number)
        self._ledger.reserve_room(number, ReservedRoom(swap.up, held))
        self._ledger.reserve_room(demoted, ReservedRoom(swap.down, held))
        self._reasons[number] = _why_up(snapshot, swap)
        self._demoting.add(demoted)
        restart = snapshot.progress.restart_seconds(snapshot.progress.of(demoted))
        patience = _PATIENCE * (swap.wait + restart + step * swap.ratio) + _LEAST_PATIENCE_SECONDS
        self.waiting[number] = _Wait(demoted, snapshot.now + patience)
        if snapshot.predicted_loss(demoted) not in (None, math.inf):
            self._cool_down(snapshot, demoted, step)

    def _cool_down(self, snapshot: SchedulingSnapshot, trial: int, step: float) -> None:
        restart = snapshot.progress.restart_seconds(snapshot.progress.of(trial))
        self._losses[trial] += 1
        seconds = max(step, _COOLDOWN_RESTARTS * restart) * 2 ** self._losses[trial]
        self._cooldown_ends[trial] = snapshot.now + seconds

    def _promote_into(
        self, snapshot: SchedulingSnapshot, planner: SwapPlanner, start: Start, place: PlacedTrial
    ) -> Move | None:
        """A more promising trial that is about to reach a checkpoint takes this place."""
        progress = snapshot.progress
        rival = snapshot.predicted_loss(start.trial)
        if rival is None or start.trial in self._ledger.reserved_rooms:
            return None
        # The room may idle for as long as it would take to get it back from the newcomer.
        newcomer = progress.of(start.trial)
        targets = Targets(snapshot)
        idle = progress.restart_seconds(newcomer)
        idle += progress.speeds.seconds(newcomer, place.shape) or 0
        for promoted in planner.promotable():
            number = promoted.trial
            leaves_in = promoted.leaves_in or 0
            predicted_loss = snapshot.predicted_loss(number)
            if predicted_loss is None or predicted_loss >= rival or targets.spent:
                break
            if leaves_in > idle or number in self._demoting:
                continue
            cost = progress.restart_seconds(progress.of(number)) + leaves_in
            for size, ratio in faster_sizes(snapshot, promoted):
                if size.shape.group != place.shape.group:
                    continue
                if not repays(promoted.seconds_left * (1 - ratio), cost):
                    continue
                if target := targets.plan(number, size):
                    why = f"it is more promising than trial {start.trial}, which waits"
                    targets.reserve_room(number, target, f"{why}: {_gain(promoted, target, ratio)}")
                    return targets.moves[number]
        return None


def _why_up(snapshot: SchedulingSnapshot, swap: Swap) -> str:
    rival = snapshot.predicted_loss(swap.demoted)
    if rival is None:
        why = "has more time to spare"
    elif rival == math.inf:
        why = "is new"
    else:
        why = "is less promising"
    gain = _gain(swap.promoted, swap.up, swap.ratio)
    return f"it swaps with trial {swap.demoted}, which {why}: {gain}"


def _why_down(snapshot: SchedulingSnapshot, swap: Swap) -> str:
    by_opinion = snapshot.predicted_loss(swap.demoted) is not None
    why = "is more promising" if by_opinion else "would otherwise delay the sweep's end"
    return (
        f"it leaves its place on {swap.up.group.name} to trial {swap.promoted.trial}, which {why}"
    )


def _gain(promoted: PromotedTrial, target: Placement, ratio: float) -> str:
    step = promoted.seconds_per_step
    return (
        f"a step takes about {describe_seconds(step * ratio)} on {target.group.name}, against "
        f"{describe_seconds(step)} on {promoted.place.shape.group}, and it has about "
        f"{count(round(promoted.steps), 'step')} left"
    )
