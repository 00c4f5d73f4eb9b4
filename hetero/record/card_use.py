"""What the `load` events add up to for one card."""

from dataclasses import dataclass

from hetero.record.events import Loaded


@dataclass
class CardUse:
    """In seconds: under watch, held by trials, and computing while held."""

    seen: float = 0
    held: float = 0
    busy: float = 0
    # The most bytes in use, by anyone.
    memory: int = 0

    @property
    def held_part(self) -> float | None:
        return min(1, self.held / self.seen) if self.seen else None

    @property
    def busy_part(self) -> float | None:
        return self.busy / self.held if self.held else None


def add_load(uses: dict[tuple[str, str], CardUse], event: Loaded) -> None:
    """`uses` is by node and card."""
    for card in event.cards:
        use = uses.setdefault((event.node, card["card"]), CardUse())
        use.seen += event.seconds * (card["use"] is not None)
        use.held += card["held"]
        use.busy += card["busy"]
        use.memory = max(use.memory, card["memory"] or 0)
