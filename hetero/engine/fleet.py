"""The nodes that a sweep uses, each with its agent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hetero.engine.agent import Agent, Greeting
from hetero.engine.connection import access, read_nodes
from hetero.errors import Refusal
from hetero.placement.groups import checked_ledger
from hetero.placement.ledger import Ledger, Placement
from hetero.placement.nodes import Node
from hetero.settings.schema import Group, Request

_RemoteAgent: Any = ray.remote(num_cpus=0, max_concurrency=100_000)(Agent)  # type: ignore[call-overload]
_GREETING_SECONDS = 180
_RESTARTS = 3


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
        self.access = access()
        self.agents: dict[str, Any] = {}
        self._checks: dict[str, tuple[Any, int]] = {}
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

    def suspect(self, node: str) -> None:
        """After a failed call: place nothing on the node until a new agent answers there."""
        if node in self.ledger.nodes:
            self.ledger.drop(node)
            self._check(node, tries=_RESTARTS)

    @property
    def unsettled(self) -> bool:
        """A node may yet come back."""
        return bool(self._checks)

    def settle(self) -> list[tuple[Node, bool]]:
        """The suspected nodes whose fate is now known, each with whether it is back."""
        known = []
        for node, (answer, tries) in list(self._checks.items()):
            if ray.wait([answer], timeout=0)[0]:
                del self._checks[node]
                try:
                    ray.get(answer)
                    self.ledger.add(self.nodes[node])
                except RayError:
                    if tries and node in {live.id for live in read_nodes()}:
                        ray.kill(self.agents[node])
                        self._start_agent(self.nodes[node])
                        self._check(node, tries - 1)
                        continue
                known.append((self.nodes[node], node in self.ledger.nodes))
        return known

    def _check(self, node: str, tries: int) -> None:
        self._checks[node] = (self.agents[node].warm.remote(), tries)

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
