"""Where a trial's workers are, and the room that is kept for one that moves."""

from dataclasses import dataclass

from hetero.config.schema import Group
from hetero.placement.capacity.free import Free
from hetero.placement.capacity.withheld import Place


@dataclass(frozen=True)
class Slot:
    """Where one worker runs."""

    node: str
    cards: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    """A trial's workers. `group` holds what each of them takes, the trial's own `cpu` included."""

    group: Group
    slots: tuple[Slot, ...]

    @property
    def nodes(self) -> set[str]:
        return {slot.node for slot in self.slots}

    @property
    def places(self) -> set[Place]:
        return {Place(slot.node, card) for slot in self.slots for card in (None, *slot.cards)}


@dataclass(frozen=True)
class ReservedRoom:
    """Room kept for a trial. It may count on what the trial still holds, which is `leaving`."""

    target: Placement
    leaving: Placement | None = None


def less_earmark(free: Free, node: str, earmark: ReservedRoom) -> Free:
    """What is free both before the trial has left and once it has arrived."""
    after = free.copy()
    target = earmark.target
    leaving = earmark.leaving
    held = [slot.cards for slot in leaving.slots if slot.node == node] if leaving else []
    for cards in held:
        assert leaving
        after.book(leaving.group, cards, +1)
    own = {card for cards in held for card in cards}
    for slot in target.slots:
        if slot.node == node:
            after.book(target.group, after.pick(target.group, first=own), -1)
    return free.least(after)
