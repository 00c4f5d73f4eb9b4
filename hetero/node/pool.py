"""The nodes that a sweep uses, each with its agent, as they join and leave."""

import importlib.util
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.engine.backend import LOST_CARD, BackendEvent, NodeDown, NodeUp, Notice
from hetero.errors import UsageError
from hetero.node.card_monitor import CardMonitor
from hetero.node.info import AgentSpec, NodeComparison, NodeInfo
from hetero.node.postings import Postings
from hetero.node.transport import AgentHandle, NodeHandle, Transport
from hetero.placement.capacity.groups import checked_ledger
from hetero.placement.capacity.nodes import Node
from hetero.record import clock

_ANSWER_SECONDS = 180
_LOOK_SECONDS = 1.0
_CLOCK_SECONDS = 60.0
_RESTARTS = 3


class NodePool:
    """Keeps an agent on each node that can serve the sweep, and tells which may get trials.

    A node is *joining* until its agent has described it, and then *usable*. It is *warm* once its
    template has imported `preload` and its cards are checked. After a failed call it is *suspect*,
    until an agent answers there again.
    """

    def __init__(
        self,
        transport: Transport,
        groups: Sequence[Group],
        requests: Sequence[Request],
        spec: AgentSpec,
    ) -> None:
        """Starts the agents. `gather` waits for them."""
        self._transport = transport
        found = checked_ledger(self._transport.nodes(), groups, requests)
        self._spec = spec
        self._comparison = NodeComparison(spec)
        self._requests = requests
        self._groups = found.groups
        self._derived = found.derived
        self._home = found.nodes[transport.home]
        self.calls = transport.calls
        # Every live node, used or not, in the order in which they were found.
        self.known = dict(found.nodes)
        # These keep lost nodes too, for the attempts that are still being settled there.
        self.nodes: dict[str, Node] = {}
        self._agents: dict[str, AgentHandle] = {}
        self.card_monitor = CardMonitor(self.calls, self._agents.__getitem__)
        self.postings = Postings(self.calls, self._warm_agent, self.suspect)
        self._infos: dict[str, NodeInfo] = {}
        self._joining: dict[str, Node] = {}
        self._usable: set[str] = set()
        self._suspects: set[str] = set()
        self._warm: set[str] = set()
        self._offsets: dict[str, float] = {}
        self._events: list[BackendEvent] = []
        self._preload_error: str | None = None
        self._next_look = self._next_clocks = time.monotonic() + _LOOK_SECONDS
        for node in found.nodes.values():
            self._invite(node)

    def gather(self) -> None:
        """Waits for the agents of the nodes that were there at the start."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self._joining and time.monotonic() < deadline:
            self.calls.wait(1)
        for node in list(self._joining.values()):
            self._turn_away(node, f"hetero's agent doesn't answer there in {_ANSWER_SECONDS} s")
        self._events = [event for event in self._events if isinstance(event, Notice)]
        self.nodes = {node: self.nodes[node] for node in self.known if node in self._usable}
        try:
            groups = () if self._derived else self._groups
            self.ledger = checked_ledger(list(self.nodes.values()), groups, self._requests)
        except UsageError as error:
            causes = [*self.warnings, self._preload_error or str(error)]
            raise UsageError("\n".join(causes)) from None

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the nodes at the launch, until `take_events` has handed them on."""
        return [event.text for event in self._events if isinstance(event, Notice)]

    @property
    def unsettled(self) -> bool:
        """Whether a node may yet come, or come back."""
        return bool(self._suspects or self._joining or self._events)

    def hardware(self) -> list[dict[str, Any]]:
        return [self._hardware(node) for node in self.nodes.values()]

    def handle(self, node: str) -> NodeHandle:
        info = self._infos[node]
        driver_disk = None
        if not (info.sees_sweep and info.has_project):
            driver_disk = self._transport.driver_disk(self._spec.sweep)
        # Until it is measured, another machine is taken to have this one's wall clock.
        offset = self._offsets.get(node, info.wall_epoch - clock.wall_ahead())
        if self._is_home(self.nodes[node]):
            offset = clock.epoch()
        return NodeHandle(
            self.nodes[node], self._agents[node], driver_disk, offset, self._transport.access
        )

    def is_warm(self, node: str) -> bool:
        """Whether the node has imported its libraries. A trial's clock mustn't run before that.

        Raises the error of `preload`, if that has failed where the sweep can't do without it.
        """
        if self._preload_error:
            raise UsageError(self._preload_error)
        return node in self._warm

    def has_warmed(self, node: str) -> bool:
        """Whether it could start a trial at once."""
        return node in self._warm and node in self._usable

    def keeps(self, node: str) -> bool:
        """Whether it is in use, or may yet be."""
        return node in self._usable or node in self._joining or node in self._suspects

    def retire(self, node: str) -> None:
        """Takes out a node that is being given back, so that its end counts as no loss."""
        self._take_out(node)
        self._suspects.discard(node)

    def alone_lacks(self, node: str, module: str) -> bool:
        """Whether a module that a trial didn't find there is a package that this machine has."""
        if "." in module or self._is_home(self.nodes[node]):
            return False
        try:
            return importlib.util.find_spec(module) is not None
        except (ImportError, ValueError):
            return False

    def suspect(self, node: str) -> None:
        """Takes the node out after a failed call, until an agent answers there."""
        if self._take_out(node):
            self._suspects.add(node)
            self._warm_up(node, tries=_RESTARTS)

    def dismiss(self, node: str, why: str) -> None:
        """Leaves the node out for good. Its running trials go on."""
        if self._take_out(node) or node in self._suspects:
            self._suspects.discard(node)
            self._events.append(Notice(f"The node {self.nodes[node].name} is left out: {why}."))

    def look(self) -> None:
        """Takes in the nodes that have come and gone."""
        if time.monotonic() < self._next_look:
            return
        live = {node.id: node for node in self._transport.nodes()}
        for node_id in self.known.keys() - live.keys():
            self._lose(node_id)
        for node in live.values():
            if node.id not in self.known:
                taken = {other.name for other in (*self.nodes.values(), *self._joining.values())}
                name = node.name if node.name not in taken else f"{node.name}#{node.id[:4]}"
                self._invite(replace(node, name=name))
        self.known = live
        now = time.monotonic()
        self._next_look = now + _LOOK_SECONDS
        self.card_monitor.look(self.nodes[node] for node in self._warm & self._usable)
        if now >= self._next_clocks:
            self._next_clocks = now + _CLOCK_SECONDS
            for node_id in self._warm & self._usable:
                self._read_clock(node_id)

    def take_events(self) -> list[BackendEvent]:
        events = self._events
        self._events = []
        return [*events, *self.card_monitor.take_events(), *self.postings.take_events()]

    def close(self) -> None:
        for agent in self._agents.values():
            self._transport.stop_agent(agent)

    def _warm_agent(self, node: str) -> AgentHandle | None:
        return self._agents[node] if self.has_warmed(node) else None

    def _invite(self, node: Node) -> None:
        if node.cards and not node.cpu:
            self._events.append(Notice(f"The node {node.name} is left out: it has no core."))
        is_wanted = any(map(node.serves, self._groups)) or (self._derived and node.cards)
        if node.cpu and is_wanted:
            self._joining[node.id] = node
            self._ask_to_join(node, again=True)

    def _ask_to_join(self, node: Node, again: bool) -> None:
        def failed(error: Exception) -> None:
            """On a busy machine, Ray's worker sometimes dies before it has become the agent."""
            if again and node.id in self._joining:
                self._ask_to_join(node, again=False)
            else:
                reason = str(error).strip().rpartition("\n")[2]
                self._turn_away(node, f"hetero's agent doesn't start there ({reason})")

        self._start_agent(node)
        answer = self._agents[node.id].describe_node.remote()
        self.calls.on(answer, partial(self._admit, node), failed)

    def _turn_away(self, node: Node, why: str) -> None:
        if self._joining.pop(node.id, None):
            self._transport.stop_agent(self._agents.pop(node.id))
            self._events.append(Notice(f"The node {node.name} is left out: {why}."))

    def _admit(self, node: Node, info: NodeInfo) -> None:
        unfit = self._comparison.unfit(node, info)
        if unfit:
            self._turn_away(node, unfit)
        if not self._joining.pop(node.id, None):
            return
        remarks = self._comparison.remarks(node, info)
        self._events += [Notice(f"The node {node.name} {remark}.") for remark in remarks]
        if not node.declared:
            self._tell_of_lost_cards(node, info)
        shared = node.shared and self._spec.shares and not node.lease
        node = replace(info.applied_to(node), shared=shared)
        self._infos[node.id] = info
        self.nodes[node.id] = node
        self._usable.add(node.id)
        self._events.append(NodeUp(node, self._hardware(node)))
        self._warm_up(node.id, tries=_RESTARTS)

    def _tell_of_lost_cards(self, node: Node, info: NodeInfo) -> None:
        """A machine with cards of several models is several nodes, which all name the same ones."""
        for card in info.lost_cards:
            notice = Notice(f"Card {card} of {node.machine_name} is left out: {LOST_CARD}.")
            if notice not in self._events:
                self._events.append(notice)

    def _warm_up(self, node: str, tries: int) -> None:
        self._warm.discard(node)
        answer = self._agents[node].warm.remote()
        self.calls.on(answer, partial(self._warmed, node), partial(self._restart, node, tries))

    def _warmed(self, node: str, error: str | None) -> None:
        if error and (self._is_home(self.nodes[node]) or self._usable <= {node}):
            self._preload_error = f"preload fails on {self.nodes[node].name}: {error}."
        elif error:
            self.dismiss(node, f"preload fails there: {error}")
            return
        if node in self._suspects:
            self._suspects.discard(node)
            self._usable.add(node)
            self._events.append(NodeUp(self.nodes[node]))
        uses_cards = any(group.gpu and self.nodes[node].serves(group) for group in self._groups)
        check = (uses_cards or self._derived) and not error
        self.card_monitor.begin(self.nodes[node], check, partial(self._read_clock, node))

    def _restart(self, node: str, tries: int, error: Exception) -> None:
        if self._take_out(node):
            self._suspects.add(node)
        may_return = node in self._suspects and tries > 0
        if may_return and any(live.id == node for live in self._transport.nodes()):
            self._transport.stop_agent(self._agents[node])
            self._start_agent(self.nodes[node])
            self._warm_up(node, tries - 1)
        else:
            self._lose(node)

    def _read_clock(self, node: str) -> None:
        """Measures how far the node's clock is off. That is the last step before it is warm."""

        def answered(asked: float, theirs: float) -> None:
            """After a slow answer the last figure stands."""
            if clock.now() - asked < 1 or node not in self._offsets:
                self._offsets[node] = (asked + clock.now()) / 2 - theirs
            self._warm.add(node)

        if self._is_home(self.nodes[node]):
            self._warm.add(node)
        else:
            answer = self._agents[node].clock.remote()
            self.calls.on(answer, partial(answered, clock.now()), lambda _: self.suspect(node))

    def _take_out(self, node: str) -> bool:
        """Has nothing more placed on the node. Gives whether it was usable until now."""
        usable = node in self._usable
        if usable:
            self._usable.remove(node)
            self._events.append(NodeDown(self.nodes[node]))
        return usable

    def _lose(self, node: str) -> None:
        if node in self._usable or node in self._suspects:
            self._usable.discard(node)
            self._suspects.discard(node)
            self._events.append(NodeDown(self.nodes[node], lost=True))

    def _start_agent(self, node: Node) -> None:
        # A job's trials must be its own processes, also on the driver's machine.
        spec = replace(self._spec, template=None) if node.lease else self._spec
        self._agents[node.id] = self._transport.start_agent(spec, node, self._is_home(node))

    def _is_home(self, node: Node) -> bool:
        return node.address == self._home.address and not node.lease

    def _hardware(self, node: Node) -> dict[str, Any]:
        info = self._infos[node.id]
        described = {"node": node.name, **info.hardware}
        packages = self._comparison.other_packages(info)
        if packages:
            described["packages"] = packages
        return described
