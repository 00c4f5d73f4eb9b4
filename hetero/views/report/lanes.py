"""Which part of which card, or of a group's CPU slots, each attempt held."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hetero.record.events import Fields
from hetero.views.history import History, PastAttempt

_SLIVER = 1e-3


class Block(NamedTuple):
    stretch: PastAttempt
    low: float
    high: float


@dataclass
class Lane:
    """A card, which has room for 1, or the slots of a CPU group, each of which is 1."""

    heading: str
    # None for CPU slots.
    card: str | None
    room: float = 1
    pieces: list[Block] = field(default_factory=list)
    _held: list[Block] = field(default_factory=list)

    def add(self, stretch: PastAttempt, size: float) -> None:
        """Attempts must come in the order of their starts."""
        self._held = [p for p in self._held if p.stretch.is_open or p.stretch.end > stretch.start]
        gaps = list(self._gaps())
        for low, high in [gap for gap in gaps if gap[1] - gap[0] > size - _SLIVER][:1] or gaps:
            size -= self._take(stretch, low, min(high, low + size))
            if size < _SLIVER:
                return
        # Workers smaller than the group's own, or a cluster that has grown since it was described.
        top = max([self.room, *(piece.high for piece in self._held)])
        self._take(stretch, top, top + size)

    def _take(self, stretch: PastAttempt, low: float, high: float) -> float:
        self.pieces.append(Block(stretch, low, high))
        self._held.append(self.pieces[-1])
        return high - low

    def _gaps(self) -> Iterator[tuple[float, float]]:
        edge = 0.0
        taken = sorted((piece.low, piece.high) for piece in self._held)
        for low, high in [*taken, (self.room, self.room)]:
            if low - edge > _SLIVER:
                yield edge, low
            edge = max(edge, high)


def arrange(history: History) -> list[Lane]:
    """Cards that no trial used have their lanes too: idle time is what the reader looks for."""
    lanes: dict[tuple[str, str | None], Lane] = {}

    def lane(heading: str, card: Any = None) -> Lane:
        name = None if card is None else str(card)
        return lanes.get((heading, name)) or lanes.setdefault((heading, name), Lane(heading, name))

    for _, cluster in history.clusters:
        for node in cluster.nodes:
            for card in node.get("cards") or ():
                lane(node["name"], card)
        for group in cluster.groups:
            if group.get("slots") and not _amount(group.get("share"), "GPU"):
                slots = lane(group["name"])
                slots.room = max(slots.room, group["slots"])
    groups = described_groups(history)
    for stretch in sorted([*history.discarded, *history.stretches], key=lambda past: past.start):
        for worker in stretch.workers:
            for card in worker.get("cards") or ():
                lane(worker.get("node", ""), card).add(stretch, min(stretch.gpu, 1) or 1)
        if not any(worker.get("cards") for worker in stretch.workers):
            lane(stretch.group).add(stretch, slots_held(stretch, groups.get(stretch.group, {})))
    return sorted(lanes.values(), key=lambda lane: lane.card is None)


def described_groups(history: History) -> dict[str, Fields]:
    return {g["name"]: g for _, cluster in history.clusters for g in cluster.groups}


def slots_held(stretch: PastAttempt, group: Fields) -> float:
    """A worker that has grown, or whose share was set by its memory, is not exactly one slot."""
    held, slot = (stretch.gpu, "GPU") if stretch.gpu else (stretch.cpu, "core")
    size = _amount(group.get("share"), slot)
    return len(stretch.workers) * (round(held / size, 3) if held and size else 1)


@functools.lru_cache
def _amount(share: str | None, unit: str) -> float:
    """The journal has a group's share as text only, such as '0.5 GPU, 4 cores'."""
    found = re.search(rf"(\d+\.?\d*) {unit}s?(,|$)", share or "")
    return float(found[1]) if found else 0.0
