"""Sums up the looks at each node's cards, and journals the sums ever more rarely."""

from collections import defaultdict
from dataclasses import dataclass, field

from hetero.engine.backend import NodeSeen
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import Loaded
from hetero.record.recorder import Recorder

_FIRST_SECONDS = 10.0
_MOST_SECONDS = 300.0
# After a longer gap nothing is known of the time between.
_LONGEST_GAP = 60.0


@dataclass
class _Sums:
    """In seconds: all, weighted by use, held by a trial, and both."""

    seen: float = 0
    used: float = 0
    held: float = 0
    busy: float = 0
    memory: int | None = None


@dataclass
class _Span:
    name: str
    first: float
    began: float
    latest: float
    cards: defaultdict[str, _Sums] = field(default_factory=lambda: defaultdict(_Sums))


class Load:
    def __init__(self, ledger: Ledger, recorder: Recorder) -> None:
        self._ledger = ledger
        self._recorder = recorder
        self._spans: dict[str, _Span] = {}

    def take(self, seen: NodeSeen, now: float) -> None:
        if seen.node not in self._ledger.nodes:
            return
        name = self._ledger.nodes[seen.node].name
        span = self._spans.setdefault(seen.node, _Span(name, now, now, now))
        seconds = min(now - span.latest, _LONGEST_GAP)
        span.latest = now
        held = self._ledger.held_cards(seen.node)
        for card, found in seen.cards.items():
            sums = span.cards[card]
            if found.memory is not None:
                sums.memory = max(sums.memory or 0, found.memory)
            if found.use is not None:
                sums.seen += seconds
                sums.used += seconds * found.use
                sums.held += seconds * (card in held)
                sums.busy += seconds * (card in held) * found.use
        if now - span.began >= min(_MOST_SECONDS, max(_FIRST_SECONDS, (now - span.first) / 50)):
            self._note(span)

    def close(self) -> None:
        for span in self._spans.values():
            self._note(span)

    def _note(self, span: _Span) -> None:
        cards = [
            {
                "card": card,
                "use": round(sums.used / sums.seen, 3) if sums.seen else None,
                "memory": sums.memory,
                "held": round(sums.held, 2),
                "busy": round(sums.busy, 2),
            }
            for card, sums in span.cards.items()
            if sums.seen or sums.memory is not None
        ]
        if cards:
            seconds = round(span.latest - span.began, 2)
            self._recorder.append(Loaded(node=span.name, seconds=seconds, cards=cards))
        span.began = span.latest
        span.cards.clear()
