"""Has each node's agent check its cards once, and then look at them every few seconds."""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial

from hetero.engine.backend import BackendEvent, CardsChecked, NodeSeen
from hetero.node.transport import AgentHandle, Calls
from hetero.placement.capacity.nodes import Node

_LOOK_SECONDS = 2.0
_MOST_LOOKS_A_SECOND = 25


class CardMonitor:
    def __init__(self, calls: Calls, agent_of: Callable[[str], AgentHandle]) -> None:
        self._calls = calls
        self._agent_of = agent_of
        self._checks: dict[str, CardsChecked] = {}
        self._latest: dict[str, NodeSeen] = {}
        # Infinite while an answer is awaited.
        self._due: dict[str, float] = {}
        self._news: list[BackendEvent] = []

    def begin(self, node: Node, check: bool, then: Callable[[], object]) -> None:
        """Calls `then` once the node may get trials."""

        def checked(found: CardsChecked) -> None:
            self._checks[node.id] = found
            self._news += [found] * bool(found.checks)
            self._look(node, then)

        if node.id in self._checks or node.declared or not (check and node.cards):
            self._look(node, then)
        else:
            self._calls.on(
                self._agent_of(node.id).check_cards.remote(node), checked, lambda _: then()
            )

    def look(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if time.monotonic() >= self._due.get(node.id, 0):
                self._look(node, bool)

    def repeat(self) -> None:
        """For a new loop, which has heard nothing yet."""
        self._news = [found for found in self._checks.values() if found.checks]
        self._news += [seen for seen in self._latest.values() if seen.withholds]

    def take_news(self) -> list[BackendEvent]:
        news = self._news
        self._news = []
        return news

    def _look(self, node: Node, then: Callable[[], object]) -> None:
        self._due[node.id] = math.inf
        answered = partial(self._seen, node.id, then)
        self._calls.on(self._agent_of(node.id).look.remote(node), answered, answered)

    def _seen(self, node: str, then: Callable[[], object], seen: object) -> None:
        pause = max(_LOOK_SECONDS, len(self._due) / _MOST_LOOKS_A_SECOND)
        self._due[node] = time.monotonic() + pause
        if isinstance(seen, NodeSeen):
            before = self._latest.get(node)
            self._latest[node] = seen
            has_load = any(
                card.memory is not None or card.use is not None for card in seen.cards.values()
            )
            if has_load or (seen != before if before else seen.withholds):
                self._news.append(seen)
        then()
