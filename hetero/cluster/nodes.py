"""The nodes that a sweep uses, each with its agent, as they join and leave."""

import contextlib
import importlib.util
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hetero.cluster.agent import Agent
from hetero.cluster.connection import access, read_nodes
from hetero.cluster.node_info import AgentSpec, Comparison, NodeInfo
from hetero.cluster.sync.transfer import Disk
from hetero.errors import Refusal
from hetero.placement.capacity.groups import admit, checked_ledger
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.settings.schema import Group, Request

# An event for the journal: its name and its fields.
News = tuple[str, dict[str, Any]]

_remote: Any = ray.remote
_RemoteAgent = _remote(num_cpus=0, max_concurrency=100_000)(Agent)
_RemoteDisk = _remote(num_cpus=0, max_concurrency=8, max_restarts=-1)(Disk)
_ANSWER_SECONDS = 180
_LOOK_SECONDS = 1.0
_RESTARTS = 3


class Fleet:
    def __init__(
        self, groups: Sequence[Group], requests: Sequence[Request], agent_spec: AgentSpec
    ) -> None:
        found = checked_ledger(read_nodes(), groups, requests)
        self._agent_spec, self._comparison = agent_spec, Comparison(agent_spec)
        self._groups, self._derived = found.groups, found.derived
        self._home = found.nodes[ray.get_runtime_context().get_node_id()]
        self.access = access()
        # Every live node, used or not.
        self.known = set(found.nodes)
        # These keep lost nodes too, for the attempts that are still being settled there.
        self.nodes: dict[str, Node] = {}
        self.agents: dict[str, Any] = {}
        self._infos: dict[str, NodeInfo] = {}
        self._joining: dict[Any, Node] = {}
        self._checks: dict[str, tuple[Any, int]] = {}
        self._warm: set[str] = set()
        self._offsets: dict[str, float] = {}
        self._news: list[News] = []
        self._hub: Any = None
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._requests = requests
        for node in found.nodes.values():
            self._invite(node)

    def gather(self) -> None:
        """Waits for the agents of the nodes that were there at the start."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        for answer in list(self._joining):
            self._admit(answer, max(0.1, deadline - time.monotonic()))
        try:
            groups = () if self._derived else self._groups
            self.ledger = checked_ledger(list(self.nodes.values()), groups, self._requests)
        except Refusal as refusal:
            raise Refusal("\n".join([*self.warnings, str(refusal)])) from None

    @property
    def warnings(self) -> list[str]:
        """About the nodes at the launch, until `settle` has handed them on."""
        return [fields["text"] for event, fields in self._news if event == "warned"]

    @property
    def unsettled(self) -> bool:
        """A node may yet come, or come back."""
        return bool(self._checks or self._joining)

    def hardware(self) -> list[dict[str, Any]]:
        return [self._hardware(node) for node in self.nodes.values()]

    def hub_for(self, node: str) -> Any:
        """The driver's disk as an actor, if the node needs files from it."""
        info = self._infos[node]
        if info.sees_sweep and info.has_project:
            return None
        if self._hub is None:
            self._hub = _RemoteDisk.options(**_on(self._home)).remote()
        return self._hub

    def warm_up(self, placement: Placement) -> None:
        """Waits, so that a trial's clock doesn't run while its nodes still import libraries."""
        for node in {slot.node for slot in placement.slots} - self._warm:
            try:
                error = ray.get(self.agents[node].warm.remote())
            except RayError:
                return  # the trial that is about to start will find the node lost
            if error and (self._is_home(self.nodes[node]) or len(self.ledger.nodes) == 1):
                raise Refusal(f"preload fails on {self.nodes[node].name}: {error}.")
            if error:
                self.dismiss(self.nodes[node], f"preload fails there: {error}")
            self._warm.add(node)

    def clock_offset(self, node: str) -> float:
        """How far the driver's clock is ahead of the node's. The last figure, if it is slow."""
        if not self._is_home(self.nodes[node]):
            asked = time.time()
            with contextlib.suppress(RayError):
                theirs = ray.get(self.agents[node].clock.remote(), timeout=1)
                self._offsets[node] = (asked + time.time()) / 2 - theirs
        return self._offsets.get(node, 0.0)

    def blames_node(self, node: str, module: str) -> bool:
        """A trial found no such module. If this machine has it, the node is left out."""
        top = module.partition(".")[0]
        try:
            at_home = importlib.util.find_spec(top) is not None
        except (ImportError, ValueError):
            at_home = False
        blamed = at_home and top == module and not self._is_home(self.nodes[node])
        if blamed:
            self.dismiss(self.nodes[node], f"it lacks the module {module}")
        return blamed

    def suspect(self, node: str) -> None:
        """After a failed call: place nothing on the node until a new agent answers there."""
        if node in self.ledger.nodes:
            self.ledger.drop(node)
            self._check(node, tries=_RESTARTS)

    def settle(self) -> list[News]:
        """Takes in the nodes that have come and gone since the last call."""
        if time.monotonic() >= self._next_look:
            self._look()
        if self._joining:
            for answer in ray.wait(list(self._joining), timeout=0)[0]:
                if node := self._admit(answer):
                    admit(self.ledger, node)
                    self._tell("node_joined", node=node.name, hardware=self._hardware(node))
        for node_id, (answer, tries) in list(self._checks.items()):
            if node_id not in self.known or ray.wait([answer], timeout=0)[0]:
                self._checked_on(self.nodes[node_id], answer, tries)
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        for actor in filter(None, [*self.agents.values(), self._hub]):
            ray.kill(actor)

    def _look(self) -> None:
        live = {node.id: node for node in read_nodes()}
        for node_id in self.known - live.keys():
            if node_id in self.ledger.nodes:
                self.ledger.drop(node_id)
                self._tell("node_lost", node=self.nodes[node_id].name)
        for node in live.values():
            if node.id not in self.known:
                taken = {other.name for other in (*self.nodes.values(), *self._joining.values())}
                name = node.name if node.name not in taken else f"{node.name}#{node.id[:4]}"
                self._invite(replace(node, name=name))
        self.known = set(live)
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def _invite(self, node: Node) -> None:
        if node.cards and not node.cpu:
            self._tell("warned", text=f"The node {node.name} is left out: it has no core.")
        if node.cpu and (any(map(node.serves, self._groups)) or (self._derived and node.cards)):
            self._start_agent(node)
            self._joining[self.agents[node.id].describe_node.remote()] = node

    def _admit(self, answer: Any, seconds: float | None = None) -> Node | None:
        node = self._joining.pop(answer)
        try:
            info: NodeInfo = ray.get(answer, timeout=seconds)
            unfit = self._comparison.unfit(info)
        except RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            unfit = f"hetero's agent doesn't start there ({reason})"
        if unfit:
            ray.kill(self.agents.pop(node.id))
            self._tell("warned", text=f"The node {node.name} is left out: {unfit}.")
            return None
        for remark in self._comparison.remarks(info):
            self._tell("warned", text=f"The node {node.name} {remark}.")
        named = (info.cards or ())[: len(node.cards)]
        declared = bool(node.cards) and (node.declared or not info.has_real_cards)
        self._infos[node.id] = info
        self.nodes[node.id] = replace(
            node,
            cards=named if len(named) == len(node.cards) else node.cards,
            card_memory=node.card_memory or (None if declared else info.card_memory),
            declared=declared,
        )
        return self.nodes[node.id]

    def dismiss(self, node: Node, why: str) -> None:
        """Its running trials go on."""
        if node.id in self.ledger.nodes:
            self.ledger.drop(node.id)
            self._tell("warned", text=f"The node {node.name} is left out: {why}.")

    def _check(self, node: str, tries: int) -> None:
        self._checks[node] = (self.agents[node].warm.remote(), tries)

    def _checked_on(self, node: Node, answer: Any, tries: int) -> None:
        del self._checks[node.id]
        try:
            ray.get(answer, timeout=0.01)
        except RayError:
            if tries and node.id in {live.id for live in read_nodes()}:
                ray.kill(self.agents[node.id])
                self._start_agent(node)
                self._check(node.id, tries - 1)
            else:
                self._tell("node_lost", node=node.name)
        else:
            self.ledger.add(node)

    def _start_agent(self, node: Node) -> None:
        self._warm.discard(node.id)
        agent = _RemoteAgent.options(**_on(node))
        self.agents[node.id] = agent.remote(self._agent_spec, node, self._is_home(node))

    def _is_home(self, node: Node) -> bool:
        return node.address == self._home.address

    def _hardware(self, node: Node) -> dict[str, Any]:
        info = self._infos[node.id]
        packages = self._comparison.other_packages(info)
        return {
            "node": node.name,
            **info.hardware,
            **({"packages": packages} if packages else {}),
        }

    def _tell(self, event: str, **fields: Any) -> None:
        self._news.append((event, fields))


def _on(node: Node) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False)}
