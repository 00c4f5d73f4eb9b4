"""The `Transport` on Ray: each node's agent is an actor, and so is the driver's disk."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hetero.cluster.connection import access, read_nodes
from hetero.node.agent import Agent
from hetero.node.info import AgentSpec
from hetero.node.transfer import Disk, DiskCall, DriverDiskError
from hetero.node.transport import AgentHandle
from hetero.placement.capacity.nodes import Node

_remote: Any = ray.remote
_RemoteAgent = _remote(num_cpus=0, max_concurrency=100_000)(Agent)
_RemoteDisk = _remote(num_cpus=0, max_concurrency=8, max_restarts=-1)(Disk)


class RayCalls:
    def __init__(self) -> None:
        self._open: dict[Any, tuple[Callable[[Any], object], Callable[[Exception], object]]] = {}

    def on(
        self,
        future: Any,
        answered: Callable[[Any], object],
        failed: Callable[[Exception], object] = lambda error: None,
    ) -> None:
        self._open[future] = (answered, failed)

    def wait(self, seconds: float) -> None:
        futures = list(self._open)
        if not futures:
            time.sleep(seconds)
            return
        ready, others = ray.wait(futures, timeout=seconds)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        for future in ready:
            answered, failed = self._open.pop(future)
            try:
                answer = ray.get(future)
            except RayError as error:
                failed(error)
            else:
                answered(answer)


class RayTransport:
    def __init__(self) -> None:
        self.calls = RayCalls()
        self.home: str = ray.get_runtime_context().get_node_id()
        self.access = access()
        self._disk: Any = None

    def nodes(self) -> list[Node]:
        return read_nodes()

    def start_agent(self, spec: AgentSpec, node: Node, same_machine: bool) -> AgentHandle:
        return _on(node.id, _RemoteAgent).remote(spec, node, same_machine)

    def stop_agent(self, agent: AgentHandle) -> None:
        _kill(agent)

    def driver_disk(self) -> DiskCall:
        if self._disk is None:
            self._disk = _on(self.home, _RemoteDisk).remote()
        return partial(_call_disk, self._disk)

    def close(self) -> None:
        if self._disk is not None:
            _kill(self._disk)


def _on(node: str, actor_class: Any) -> Any:
    return actor_class.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))


def _kill(actor: Any) -> None:
    # Ray's own exit handler may have come first, and a call would then start a new Ray.
    if ray.is_initialized():
        ray.kill(actor)


async def _call_disk(disk: Any, method: str, *arguments: Any) -> Any:
    try:
        return await getattr(disk, method).remote(*arguments)
    except RayError as error:
        raise DriverDiskError(getattr(error, "cause", error)) from error
