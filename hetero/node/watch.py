"""In a node's agent: looks at its cards, and at what has been given back."""

from collections import defaultdict
from collections.abc import Mapping

from hetero.cards.nvml import detect_cards, keep_open, lost_cards, read_cards
from hetero.cards.outsiders import ForeignProcesses
from hetero.engine.backend import CardSeen, NodeSeen
from hetero.node import job_end
from hetero.node.machine import MACHINE, read_drains
from hetero.placement.capacity.nodes import Node


class NodeWatch:
    def __init__(self, node: Node) -> None:
        """`node` has its cards as they are named here."""
        self._node = node
        if node.cards and not node.declared:
            keep_open()
        self._real = {} if node.declared else {card.id: card for card in detect_cards()}
        if not self._real.keys() & set(node.cards):
            self._real = {str(card.index): card for card in self._real.values()}
        self._lost = [] if node.declared else list(map(str, lost_cards()))
        self._outsiders: defaultdict[str, ForeignProcesses] = defaultdict(ForeignProcesses)

    def look(self, ranks: Mapping[str, int]) -> NodeSeen:
        """`ranks` counts the sweep's processes on each card."""
        drains = read_drains().keys()
        cards = {}
        readings = read_cards(list(self._real.values())) if self._real else {}
        readings = {name: readings[c.id] for name, c in self._real.items() if c.id in readings}
        for name in self._node.cards:
            real = self._real.get(name)
            reading = readings.get(name)
            drained = bool(drains & ({str(real.index), real.uuid} if real else {name}))
            if reading:
                outside = self._outsiders[name].memory(reading.processes, ranks.get(name, 0))
                cards[name] = CardSeen(reading.use, reading.memory, outside, drained)
            else:
                # A Ray that hetero didn't start may list a card that was lost before.
                is_lost = name in readings or name in self._lost
                cards[name] = CardSeen(drained=drained, lost=is_lost)
        return NodeSeen(self._node.id, cards, drained=MACHINE in drains, ending=job_end.has_come())
