"""The `Transport` on Ray: each node's agent is an actor, and so is the driver's disk."""

from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hetero.cluster.compat import ray_version
from hetero.cluster.connection import access, read_nodes
from hetero.node.agent import Agent
from hetero.node.info import AgentSpec
from hetero.node.transfer import Disk, DiskCall, DriverDiskError
from hetero.node.transport import AgentHandle, Calls
from hetero.placement.capacity.nodes import Node

_remote: Any = ray.remote
_AgentActor = _remote(num_cpus=0, max_concurrency=100_000)(Agent)
_DiskActor = _remote(num_cpus=0, max_concurrency=8, max_restarts=-1)(Disk)
# Before this version, Ray hides a node's cards from an actor that has asked for none. A runtime_env
# slows the agent's start, so it is given only where it is needed.
_SHOWS_CARDS_FROM = (2, 56)
_SEES_THE_CARDS = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


class RayCalls(Calls):
    """Open calls whose futures are Ray's object references."""

    _FAILURE = RayError

    def _done(self, futures: list[Any], seconds: float) -> list[Any]:
        ready, others = ray.wait(futures, timeout=seconds)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        return ready

    def _result(self, future: Any) -> Any:
        return ray.get(future)


class RayTransport:
    """Reaches the nodes of the Ray cluster that this process has joined."""

    def __init__(self) -> None:
        self.calls = RayCalls()
        self.home: str = ray.get_runtime_context().get_node_id()
        self.access = access()
        self._disk: Any = None

    def nodes(self) -> list[Node]:
        return read_nodes()

    def start_agent(self, spec: AgentSpec, node: Node, same_machine: bool) -> AgentHandle:
        is_hidden = node.cards and not node.declared and ray_version() < _SHOWS_CARDS_FROM
        runtime_env = _SEES_THE_CARDS if is_hidden else None
        return _on(node.id, _AgentActor, runtime_env=runtime_env).remote(spec, node, same_machine)

    def stop_agent(self, agent: AgentHandle) -> None:
        _kill(agent)

    def driver_disk(self, sweep: str) -> DiskCall:
        if self._disk is None:
            self._disk = _on(self.home, _DiskActor).remote(sweep)
        return partial(_call_disk, self._disk)

    def close(self) -> None:
        if self._disk is not None:
            _kill(self._disk)


def _on(node: str, actor_class: Any, **options: Any) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node, soft=False)
    return actor_class.options(scheduling_strategy=strategy, **options)


def _kill(actor: Any) -> None:
    # Ray's own exit handler may have come first, and a call would then start a new Ray.
    if ray.is_initialized():
        ray.kill(actor)


async def _call_disk(disk: Any, method: str, *arguments: Any) -> Any:
    try:
        return await getattr(disk, method).remote(*arguments)
    except RayError as error:
        raise DriverDiskError(getattr(error, "cause", error)) from error
