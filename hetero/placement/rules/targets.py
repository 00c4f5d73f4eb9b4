"""Finds and earmarks the room that a running trial is to restart in."""

from dataclasses import replace

from hetero.placement.capacity.ledger import Placement, ReservedRoom
from hetero.placement.decisions import Move
from hetero.placement.estimates.progress import Progress
from hetero.placement.estimates.shapes import Shape
from hetero.placement.rules.fairness import find_room
from hetero.placement.rules.outlook import SchedulingSnapshot
from hetero.placement.rules.sizes import Size
from hetero.text import count

# A round plans at most so many placements. What is left over comes in the next.
_MOST_PLANS = 4


class Targets:
    """One round of moves. Each earmarks its target, which the next then can't have."""

    def __init__(self, outlook: SchedulingSnapshot) -> None:
        self._outlook = outlook
        self._ledger = outlook.ledger
        self._plans = 0
        self.moves: dict[int, Move] = {}

    @property
    def spent(self) -> bool:
        return self._plans >= _MOST_PLANS

    def movable(self, number: int) -> Progress | None:
        trial = self._outlook.tracker.of(number)
        return trial if trial.attempt and self._outlook.can_move(trial) else None

    def plan(self, number: int, size: Size, shrinking: bool = False) -> Placement | None:
        """Counting what the trial holds now as free."""
        outlook = self._outlook
        running = self._outlook.running[number]
        request = replace(running.request, workers=size.shape.workers)
        self._plans += 1
        with self._ledger.without(number, running.placement):
            passed = [] if shrinking else outlook.queued
            short = outlook.limits.too_short(number, request, size.group, outlook.now)
            found = find_room(self._ledger, request, size.group, passed, outlook.blocked, short)
        if not isinstance(found, Placement):
            return None
        # Only a trial that has no card is moved beside another process.
        taken = self._ledger.busy_cards(found) - self._ledger.busy_cards(running.placement)
        return None if taken and running.placement.group.gpu else found

    def earmark(self, number: int, target: Placement, reason: str) -> None:
        self._ledger.earmark(number, ReservedRoom(target, self._outlook.running[number].placement))
        group = target.group
        self.moves[number] = Move(number, group.name, len(target.slots), group.cpu, reason)


def describe_shape(shape: Shape) -> str:
    each = " each" if shape.workers > 1 else ""
    return f"{count(shape.workers, 'worker')} ({count(shape.cpu, 'core')}{each})"


def describe_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
