"""Takes the driver's postings to the agents of shared nodes, and their standings back."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import psutil

from hetero.cards.nvml import Card
from hetero.node.board import FileBoard, board_place
from hetero.node.info import AgentSpec
from hetero.node.machine import core_ids, core_quota
from hetero.node.transport import AgentHandle, Calls
from hetero.placement.capacity.free import Amount, units
from hetero.placement.capacity.nodes import Node
from hetero.placement.tenants.claims import Posting, Reach, Standing, Tenant
from hetero.placement.tenants.tenancy import Tenancy

# A posting is repeated, to show that the driver lives and to get news. While a trial waits, that
# is more often, most of all if none runs, but ever less so as long as nothing changes.
_REPEAT_SECONDS = 1.0
_WAITING_SECONDS = 0.2
_IDLE_SECONDS = 0.04
_PART_OF_THE_QUIET = 0.02
_WITHDRAW_SECONDS = 2.0


@dataclass
class _Line:
    """The exchange with one agent. One call at a time is open, so that none overtakes another."""

    posting: Posting
    standing: Standing | None = None
    due: float = 0
    changed_at: float = 0
    is_open: bool = False


class Postings:
    """In the driver: sends each node's latest posting, and tells when its standing has changed."""

    def __init__(
        self,
        calls: Calls,
        agent_of: Callable[[str], AgentHandle | None],
        failed: Callable[[str], None],
    ) -> None:
        """`agent_of` gives None for a node that can't take a posting now."""
        self._calls = calls
        self._agent_of = agent_of
        self._failed = failed
        self._lines: dict[str, _Line] = {}
        self._events: list[Standing] = []

    def post(self, node: str, posting: Posting) -> None:
        """A sweep that is alone sends only new claims at once. The rest goes with the next."""
        line = self._lines.setdefault(node, _Line(posting))
        if posting == line.posting and line.standing:
            return
        line.posting = posting
        known = line.standing
        if not known or known.neighbours or any(c.key not in known.granted for c in posting.claims):
            line.due = 0

    def send(self) -> float:
        """Sends what is due, and gives the seconds until more is."""
        now = time.monotonic()
        soonest = math.inf
        for node, line in self._lines.items():
            if line.is_open:
                continue
            if line.due > now:
                soonest = min(soonest, line.due - now)
            elif agent := self._agent_of(node):
                line.is_open = True
                line.due = math.inf
                answered = partial(self._answered, node, line)
                self._calls.on(agent.post.remote(line.posting), answered, answered)
        return soonest

    def take_events(self) -> list[Standing]:
        events = self._events
        self._events = []
        return events

    def withdraw(self) -> None:
        """Takes all claims and demands back. An agent that is slow to answer isn't waited for."""
        deadline = time.monotonic() + _WITHDRAW_SECONDS
        lines = [line for node, line in self._lines.items() if self._agent_of(node)]
        for line in lines:
            line.posting = Posting()
            line.due = 0
        while any(line.is_open or not line.due for line in lines) and time.monotonic() < deadline:
            self.send()
            self._calls.wait(0.1)
        self._lines.clear()
        self._events.clear()

    def _answered(self, node: str, line: _Line, answer: Standing | Exception) -> None:
        now = time.monotonic()
        line.is_open = False
        if self._lines.get(node) is not line:
            return
        if isinstance(answer, Exception):
            line.standing = None
            line.due = 0
            self._failed(node)
            return
        if answer != line.standing:
            line.standing = answer
            line.changed_at = now
            self._events.append(answer)
        soonest = _WAITING_SECONDS if answer.granted else _IDLE_SECONDS
        soon = max(soonest, (now - line.changed_at) * _PART_OF_THE_QUIET)
        pause = min(_REPEAT_SECONDS, soon if line.posting.demands else math.inf)
        line.due = min(line.due, now + pause)


def open_tenancy(
    spec: AgentSpec, node: Node, cards: dict[str, Card], owners: set[int], same_machine: bool
) -> Tenancy:
    """In an agent: joins the machine's board. `cards` are the real ones, by the node's names."""
    cards = {name: card for name, card in cards.items() if name in node.cards}
    reach = Reach(
        {card.uuid: card.index for card in cards.values()},
        core_ids(),
        Amount(cores=units(node.cpu), memory=units(node.memory)),
        units(psutil.virtual_memory().total * 0.9),
        core_quota(),
    )
    host, pid = spec.driver
    tenant = Tenant(
        os.geteuid(),
        spec.launch,
        pid,
        "" if same_machine else host,
        reach,
        owners=tuple(owners),
        folder=spec.sweep,
    )
    ids = {name: card.uuid for name, card in cards.items()}
    return Tenancy(node.id, tenant, ids, FileBoard(board_place()), time.monotonic)
