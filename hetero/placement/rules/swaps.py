"""Carries swaps out. The slow side leaves first, so that the fast card never waits for it.

A swap books nothing until the slow side is about to start again. Only then is its partner chosen
for good, and asked to leave for the slow place. So nothing is to undo if either ends before that.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from hetero.config.schema import Request
from hetero.placement.capacity.ledger import Ledger, Placement, ReservedRoom
from hetero.placement.decisions import Move, Start
from hetero.placement.estimates.progress import Running
from hetero.placement.estimates.speeds import shape_of
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.swap_planning import (
    Partners,
    PromotedTrial,
    Swap,
    faster_sizes,
    has_claim,
    running_climbers,
    steps_at_stake,
)
from hetero.placement.rules.targets import Targets, describe_seconds, repays
from hetero.text import count

# A trial stops waiting for its partner after this many times what it expected, and some seconds.
_PATIENCE = 3
_LEAST_PATIENCE_SECONDS = 2.0
# A trial that lost its place by the search's opinion, or stopped for a swap in vain, displaces only
# new trials for two steps, or for twice so many restarts. That doubles each time, so opinions and
# estimates that flicker cause few swaps.
_RESTARTS_TO_REST = 5


class _Wait(NamedTuple):
    partner: int
    until: float


class Swaps:
    def __init__(self, ledger: Ledger, reasons: dict[int, str]) -> None:
        """`reasons` are those of the earmarks, and are shared with the other moves."""
        self._ledger = ledger
        self._reasons = reasons
        # The slow sides that were asked to leave, with the partners that they are likely to get.
        self._climbing: dict[int, int] = {}
        # The slow sides that have left, and the fast sides that have been asked to.
        self.waiting: dict[int, _Wait] = {}
        self._yielding: set[int] = set()
        # Those that have stopped for nothing, until they start again.
        self._called_off: set[int] = set()
        self._losses: Counter[int] = Counter()
        self._rests_until: dict[int, float] = {}

    def begin(self, outlook: SchedulingSnapshot) -> list[Move]:
        """Asks the running trials to leave that have a swap to gain from."""
        if len({running.shape.group for running in outlook.running.values()}) < 2:
            return []
        busy = self._busy()
        partners = Partners(outlook, busy)
        moves = []
        for climber in running_climbers(outlook):
            number = climber.trial
            if number in busy:
                continue
            if swap := partners.swap_for(climber, rests=self._rests(number, outlook.now)):
                self._climbing[number] = swap.partner
                busy.update((number, swap.partner))
                moves.append(_move(number, swap.up, _why_up(outlook, swap)))
        return moves

    def instead_of(
        self, outlook: SchedulingSnapshot, start: Start, request: Request
    ) -> Move | None:
        """A running trial that should have the room which the waiting one is about to take."""
        place = Running(request, start.placement, shape_of(self._ledger, start.placement))
        return self._send_down(outlook, start.trial, place) or self._let_up(outlook, start, place)

    def expire(self, now: float) -> None:
        """Ends each wait whose partner is overdue or can't save, or that has lost a node."""
        earmarks = self._ledger.earmarks
        for trial, (partner, until) in list(self.waiting.items()):
            if now > until or trial not in earmarks or partner not in earmarks:
                self.withdraw(trial)
                self._ledger.earmark(trial, None)
                self._called_off.add(trial)

    def released(self, partner: int) -> None:
        """The trial has given its room back, whether it has moved, ended or failed."""
        if partner not in self._yielding:
            return
        self._yielding.remove(partner)
        waiter = next((n for n, wait in self.waiting.items() if wait.partner == partner), -1)
        self.waiting.pop(waiter, None)
        if earmark := self._ledger.earmarks.get(waiter):
            self._ledger.earmark(waiter, ReservedRoom(earmark.target))
        else:
            self._ledger.earmark(partner, None)  # no trial needs its place any more
            self._called_off.add(partner)

    def withdraw(self, trial: int) -> None:
        """The trial has a new place, or wants none."""
        self._climbing.pop(trial, None)
        self._called_off.discard(trial)
        if wait := self.waiting.pop(trial, None):
            self._ledger.earmark(wait.partner, None)

    def explain(self, start: Start) -> Start:
        """Says so if the trial has stopped for a swap, and starts without one."""
        if start.trial in self._ledger.earmarks or not self._involves(start.trial):
            return start
        return replace(start, reason=f"the swap that it stopped for is off; {start.reason}")

    def forget(self, trial: int) -> None:
        self._losses.pop(trial, None)
        self._rests_until.pop(trial, None)

    def _involves(self, trial: int) -> bool:
        return trial in self._climbing or trial in self._called_off

    def _busy(self, but: int | None = None) -> set[int]:
        promised = (partner for trial, partner in self._climbing.items() if trial != but)
        return {*self._climbing, *promised, *self._yielding}

    def _rests(self, trial: int, now: float) -> bool:
        return now < self._rests_until.get(trial, -math.inf)

    def _send_down(self, outlook: SchedulingSnapshot, number: int, place: Running) -> Move | None:
        """A trial in a faster place takes this one, and the waiting trial gets that."""
        tracker = outlook.tracker
        trial = outlook.tracker.of(number)
        steps = steps_at_stake(tracker, trial)
        step = tracker.speeds.seconds(trial, place.shape)
        if not steps or not step:
            return None
        climber = PromotedTrial(number, place, steps, step)
        has_left = number in self._climbing
        if not any(faster_sizes(outlook, climber)):
            return None
        if not has_left and not has_claim(outlook, number, climber.seconds_left):
            return None
        partners = Partners(outlook, self._busy(number))
        rests = self._rests(number, outlook.now)
        swap = partners.swap_for(climber, rests=rests, has_left=has_left)
        if swap is None:
            if has_left:
                self._rest(outlook, number, step)
            return None
        self._book(outlook, swap)
        return _move(swap.partner, swap.down, _why_down(outlook, swap))

    def _book(self, outlook: SchedulingSnapshot, swap: Swap) -> None:
        number = swap.climber.trial
        partner = swap.partner
        step = swap.climber.seconds_per_step
        held = outlook.running[partner].placement
        self.withdraw(number)
        self._ledger.earmark(number, ReservedRoom(swap.up, held))
        self._ledger.earmark(partner, ReservedRoom(swap.down, held))
        self._reasons[number] = _why_up(outlook, swap)
        self._yielding.add(partner)
        restart = outlook.tracker.restart_seconds(outlook.tracker.of(partner))
        patience = _PATIENCE * (swap.wait + restart + step * swap.ratio) + _LEAST_PATIENCE_SECONDS
        self.waiting[number] = _Wait(partner, outlook.now + patience)
        if outlook.predicted_loss(partner) not in (None, math.inf):
            self._rest(outlook, partner, step)

    def _rest(self, outlook: SchedulingSnapshot, trial: int, step: float) -> None:
        restart = outlook.tracker.restart_seconds(outlook.tracker.of(trial))
        self._losses[trial] += 1
        seconds = max(step, _RESTARTS_TO_REST * restart) * 2 ** self._losses[trial]
        self._rests_until[trial] = outlook.now + seconds

    def _let_up(self, outlook: SchedulingSnapshot, start: Start, place: Running) -> Move | None:
        """A more promising trial that is about to reach a checkpoint takes this place."""
        tracker = outlook.tracker
        rival = outlook.predicted_loss(start.trial)
        if rival is None or start.trial in self._ledger.earmarks:
            return None
        # The room may idle for as long as it would take to get it back from the newcomer.
        newcomer = tracker.of(start.trial)
        targets = Targets(outlook)
        idle = tracker.restart_seconds(newcomer)
        idle += tracker.speeds.seconds(newcomer, place.shape) or 0
        for climber in running_climbers(outlook):
            number = climber.trial
            leaves_in = climber.leaves_in or 0
            predicted_loss = outlook.predicted_loss(number)
            if predicted_loss is None or predicted_loss >= rival or targets.spent:
                break
            if leaves_in > idle or number in self._yielding:
                continue
            cost = tracker.restart_seconds(tracker.of(number)) + leaves_in
            for size, ratio in faster_sizes(outlook, climber):
                here = size.shape.group == place.shape.group
                pays = repays(climber.seconds_left * (1 - ratio), cost)
                if here and pays and (target := targets.plan(number, size)):
                    why = f"it is more promising than trial {start.trial}, which waits"
                    targets.earmark(number, target, f"{why}: {_gain(climber, target, ratio)}")
                    return targets.moves[number]
        return None


def _move(trial: int, target: Placement, reason: str) -> Move:
    return Move(trial, target.group.name, len(target.slots), target.group.cpu, reason)


def _why_up(outlook: SchedulingSnapshot, swap: Swap) -> str:
    rival = outlook.predicted_loss(swap.partner)
    why = "is new" if rival == math.inf else "is less promising"
    if rival is None:
        why = "has more time to spare"
    gain = _gain(swap.climber, swap.up, swap.ratio)
    return f"it swaps with trial {swap.partner}, which {why}: {gain}"


def _why_down(outlook: SchedulingSnapshot, swap: Swap) -> str:
    by_opinion = outlook.predicted_loss(swap.partner) is not None
    why = "is more promising" if by_opinion else "would otherwise delay the sweep's end"
    return f"it leaves its place on {swap.up.group.name} to trial {swap.climber.trial}, which {why}"


def _gain(climber: PromotedTrial, target: Placement, ratio: float) -> str:
    step = climber.seconds_per_step
    return (
        f"a step takes about {describe_seconds(step * ratio)} on {target.group.name}, against "
        f"{describe_seconds(step)} on {climber.place.shape.group}, and it has about "
        f"{count(round(climber.steps), 'step')} left"
    )
