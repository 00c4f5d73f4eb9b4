"""The nodes that a sweep uses, each with its agent."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hetero.engine.agent import Agent, Greeting
from hetero.engine.connection import read_nodes
from hetero.errors import Refusal
from hetero.placement.groups import checked_ledger
from hetero.placement.ledger import Ledger, Placement
from hetero.placement.nodes import Node
from hetero.settings.schema import Group, Request

_RemoteAgent: Any = ray.remote(num_cpus=0, max_concurrency=100_000)(Agent)  # type: ignore[call-overload]
_GREETING_SECONDS = 180


@dataclass(frozen=True)
class Outfit:
    """What every agent is started with."""

    sys_path: tuple[str, ...]
    preload: tuple[str, ...]
    environment: dict[str, str]
    # The folders that a node has to see.
    paths: tuple[str, ...]


class Fleet:
    def __init__(
        self, groups: Sequence[Group], requests: Iterable[Request], outfit: Outfit
    ) -> None:
        found = checked_ledger(read_nodes(), groups, requests)
        self._outfit = outfit
        self.agents: dict[str, Any] = {}
        self._warm: set[str] = set()
        self._home = found.nodes[ray.get_runtime_context().get_node_id()]
        used = [n for n in found.nodes.values() if n.cpu and any(map(n.serves, found.groups))]
        for node in used:
            self._start_agent(node)
        try:
            # Keeps lost nodes too, for the attempts that are still being settled there.
            self.nodes = {node.id: self._greeted(node) for node in used}
        except BaseException:
            self.close()
            raise
        self.ledger = Ledger(self.nodes.values(), found.groups)

    def wait_until_warm(self, placement: Placement) -> None:
        """So that a trial's clock doesn't run while its nodes still import libraries."""
        for node in {slot.node for slot in placement.slots} - self._warm:
            try:
                error = ray.get(self.agents[node].warm.remote())
            except RayError:
                return  # the trial that is about to start will find the node lost
            if error:
                raise Refusal(f"preload fails on {self.nodes[node].name}: {error}.")
            self._warm.add(node)

    def recover(self, node: str) -> bool:
        """After a failed call: replace the node's agent if need be. False if the node is gone."""
        for _ in range(3):
            if node not in self.ledger.nodes or node not in {live.id for live in read_nodes()}:
                break
            try:
                ray.get(self.agents[node].greet.remote(()), timeout=30)
                return True
            except RayError:
                time.sleep(0.5)
                ray.kill(self.agents[node])
                self._start_agent(self.nodes[node])
        self.ledger.drop(node)
        return False

    def close(self) -> None:
        for agent in self.agents.values():
            ray.kill(agent)

    def _start_agent(self, node: Node) -> None:
        outfit = self._outfit
        self._warm.discard(node.id)
        self.agents[node.id] = _RemoteAgent.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote(
            outfit.sys_path, outfit.preload, outfit.environment, node.address == self._home.address
        )

    def _greeted(self, node: Node) -> Node:
        try:
            greeting: Greeting = ray.get(
                self.agents[node.id].greet.remote(self._outfit.paths), timeout=_GREETING_SECONDS
            )
        except RayError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise Refusal(
                f"hetero's agent doesn't start on {node.name}: {reason}\n"
                "Every node needs the same versions of Python, Ray and hetero."
            ) from None
        if greeting.missing:
            raise Refusal(
                f"{node.name} doesn't see {greeting.missing[0]}. Every node needs the project and "
                "the sweep's folder at the same paths, on a shared file system."
            )
        named = (greeting.cards or ())[: len(node.cards)]
        return replace(
            node,
            cards=named if len(named) == len(node.cards) else node.cards,
            declared=bool(node.cards) and (node.declared or not greeting.has_real_cards),
        )
