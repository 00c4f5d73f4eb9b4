"""Watches the nodes' cards: their load, others' processes on them, and what is drained or lost.

The driver's `CardMonitor` asks each agent every few seconds, and its `NodeWatch` answers.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from functools import partial

import psutil

from hetero.cards.nvml import detect_cards, keep_open, lost_cards, read_cards
from hetero.engine.backend import BackendEvent, CardsChecked, CardSeen, NodeSeen
from hetero.node.machine import MACHINE, job_is_ending, read_drains
from hetero.node.transport import AgentHandle, Calls
from hetero.own_code import HOST_MODULE, TEMPLATE_MODULE
from hetero.placement.capacity.nodes import Node

_LOOK_SECONDS = 2.0
_MOST_LOOKS_A_SECOND = 25
# A rank descends from a template, and any other Ray job's process from a raylet.
_STARTERS = (TEMPLATE_MODULE, "raylet")
# Under MPS it stands on the card for all of its clients, the sweep's own too.
_MPS_SERVER = "nvidia-cuda-mps-server"


class CardMonitor:
    """In the driver: has each agent check its cards once, and look at them from time to time."""

    def __init__(self, calls: Calls, agent_of: Callable[[str], AgentHandle]) -> None:
        self._calls = calls
        self._agent_of = agent_of
        self._checks: dict[str, CardsChecked] = {}
        self._latest: dict[str, NodeSeen] = {}
        # Infinite while an answer is awaited.
        self._due: dict[str, float] = {}
        self._events: list[BackendEvent] = []

    def begin(self, node: Node, check: bool, then: Callable[[], object]) -> None:
        """Takes a first look at a node, and calls `then` once it may get trials."""

        def checked(found: CardsChecked) -> None:
            self._checks[node.id] = found
            if found.checks:
                self._events.append(found)
            self._look(node, then)

        has_real_cards = bool(node.cards) and not node.declared
        if check and has_real_cards and node.id not in self._checks:
            answer = self._agent_of(node.id).check_cards.remote(node)
            self._calls.on(answer, checked, lambda _: then())
        else:
            self._look(node, then)

    def look(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if time.monotonic() >= self._due.get(node.id, 0):
                self._look(node, lambda: None)

    def repeat(self) -> None:
        """Says again what still holds, for a new loop that has heard nothing yet."""
        self._events = [found for found in self._checks.values() if found.checks]
        self._events += [seen for seen in self._latest.values() if seen.is_notable]

    def take_events(self) -> list[BackendEvent]:
        events = self._events
        self._events = []
        return events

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
            has_changed = seen != before if before else seen.is_notable
            if has_load or has_changed:
                self._events.append(seen)
        then()


class NodeWatch:
    """In a node's agent: looks at its cards, and at what has been drained."""

    def __init__(self, node: Node) -> None:
        """`node` has its cards as they are named here."""
        self._node = node
        if node.cards and not node.declared:
            keep_open()
        # The real ones, by the node's names.
        self.cards = {} if node.declared else {card.id: card for card in detect_cards()}
        if not self.cards.keys() & set(node.cards):
            self.cards = {str(card.index): card for card in self.cards.values()}
        self._lost = [] if node.declared else list(map(str, lost_cards()))
        self._foreign: defaultdict[str, ForeignProcesses] = defaultdict(ForeignProcesses)

    def look(self, ranks: Mapping[str, int], owners: Set[int]) -> NodeSeen:
        """The state of the node now. The arguments are as for `ForeignProcesses`."""
        drains = read_drains().keys()
        cards = {}
        readings = read_cards(list(self.cards.values())) if self.cards else {}
        readings = {name: readings[c.id] for name, c in self.cards.items() if c.id in readings}
        for name in self._node.cards:
            real = self.cards.get(name)
            reading = readings.get(name)
            names = {str(real.index), real.uuid} if real else {name}
            drained = bool(drains & names)
            if reading:
                outside = self._foreign[name].measure(reading.processes, ranks.get(name, 0), owners)
                cards[name] = CardSeen(reading.use, reading.memory, outside, drained)
            else:
                # A Ray that hetero didn't start may list a card that was lost before.
                is_lost = name in readings or name in self._lost
                cards[name] = CardSeen(drained=drained, lost=is_lost)
        return NodeSeen(self._node.id, cards, drained=MACHINE in drains, ending=job_is_ending())


class ForeignProcesses:
    """Tells the processes on one card that neither this Ray nor a sweep's claim accounts for.

    In a container, NVML's process ids are the host's, and mean nothing here.
    """

    def __init__(self) -> None:
        self._before: set[int] | None = None
        self._known: set[int] = set()
        self._ranks_before = 0

    def measure(self, processes: Mapping[int, int], ranks: int, owners: Set[int]) -> int | None:
        """Takes in a reading, and gives the bytes that they hold, or None if there are none.

        `ranks` counts the processes on the card that are accounted for. Those descend from a
        template or a raylet that is one of the `owners`, or the child of one.
        """
        counted = {pid: _is_counted(pid, owners) for pid in processes}
        unseen = {pid for pid, found in counted.items() if found is None} - self._known
        # A process that has just ended is listed once more, so one that isn't here has to stay.
        stayed = unseen if self._before is None else unseen & self._before
        if any(counted.values()) or not (ranks or self._ranks_before):
            self._known |= stayed
        self._known &= processes.keys()
        self._before = set(processes)
        self._ranks_before = ranks
        found = [pid for pid in processes if counted[pid] is False or pid in self._known]
        return sum(processes[pid] for pid in found) if found else None


def own_ray() -> set[int]:
    """In an agent: its raylet, and the process that has started the machine's others, if any."""
    raylets = [each for each in psutil.Process().parents()[:2] if each.name() == "raylet"]
    owners = {raylet.pid for raylet in raylets}
    for parent in filter(None, (raylet.parent() for raylet in raylets)):
        with suppress(psutil.Error):
            if HOST_MODULE in parent.cmdline():
                owners.add(parent.pid)
    return owners


def is_in_a_trial() -> bool:
    with suppress(psutil.Error):
        return any(_runs(parent, TEMPLATE_MODULE) for parent in psutil.Process().parents())
    return False


def _is_counted(pid: int, owners: Set[int]) -> bool | None:
    """None if there is no such process here."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if _runs(process, _MPS_SERVER):
            return True
        return any(
            {each.pid, each.ppid()} & owners and _runs(each, _STARTERS)
            for each in (process, *process.parents())
        )
    except psutil.Error:
        return None


def _runs(process: psutil.Process, programs: str | tuple[str, ...]) -> bool:
    return any(word.endswith(programs) for word in process.cmdline()[:3])
