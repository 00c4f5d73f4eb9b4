"""A backend without Ray: the real agents run in a thread of this process, and fork the real ranks.

`hetero reproduce --here` and the tests use it. No setting puts a sweep on it.
"""

import asyncio
import concurrent.futures
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from hetero.engine.backend import BackendEvent, Granted, Job
from hetero.node.agent import Agent
from hetero.node.attempt import Reservation
from hetero.node.backend import AgentBackend, BackendSpec, narrow
from hetero.node.info import AgentSpec, NodeInfo, probe_in
from hetero.node.pool import NodePool
from hetero.node.templates import Template
from hetero.node.transfer import Disk, DiskCall, DriverDiskError, call_here
from hetero.node.transport import Calls
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node


@contextmanager
def local_backend(
    spec: BackendSpec,
    nodes: Sequence[Node],
    variables: Mapping[str, str] | None = None,
    connect: Callable[[], Template | None] = lambda: None,
) -> Iterator["LocalBackend"]:
    """Starts an agent for each of `nodes`, and gives their backend.

    `variables` are added to the trials'. `connect` may give each agent a template to use.
    """
    environment = {**os.environ, **(variables or {})}
    with probe_in(spec.folder) as launch, closing(_LocalTransport(nodes, connect)) as transport:
        agent_spec = spec.for_agents(environment, launch)
        with closing(NodePool(transport, spec.cluster.groups, spec.requests, agent_spec)) as pool:
            pool.gather()
            yield LocalBackend(pool)


class LocalBackend(AgentBackend):
    """The `Backend` on given nodes, all of which are this machine."""

    def __init__(self, pool: NodePool) -> None:
        super().__init__(pool, _AsPlanned(pool))


class _AsPlanned:
    """`Reservations` where nobody else uses the nodes: a trial gets what the ledger has planned."""

    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        self._held: dict[int, Reservation] = {}
        self._pending: dict[int, Placement] = {}

    def ask(self, trial: int, job: Job, planned: Placement, now: float) -> None:
        scaling = narrow(job.scaling, planned) if job.scaling else None
        self._held[trial] = Reservation(scaling, planned)
        self._pending[trial] = planned

    def advance(self, now: float) -> list[BackendEvent]:
        pending = self._pending
        ready = [trial for trial in pending if all(map(self._pool.is_warm, pending[trial].nodes))]
        return [Granted(trial, pending.pop(trial)) for trial in ready]

    def granted(self, trial: int) -> Reservation:
        return self._held[trial]

    def release(self, trial: int) -> None:
        del self._held[trial]
        self._pending.pop(trial, None)

    def trials(self) -> list[int]:
        return list(self._held)

    def give_back_spares(self) -> None:
        """None is ever kept."""

    def patience(self, now: float) -> float:
        return math.inf


class _LocalTransport:
    """The `Transport` whose agents all run on one event loop, in a thread of this process."""

    def __init__(self, nodes: Sequence[Node], connect: Callable[[], Template | None]) -> None:
        self.calls = _LocalCalls()
        self.home = nodes[0].id
        self.access: dict[str, str] = {}
        self._nodes = list(nodes)
        self._connect = connect
        self._closing = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._closing.wait()

        self._thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
        self._thread.start()
        self._loop = started.result()

    def nodes(self) -> list[Node]:
        return self._nodes

    def start_agent(self, spec: AgentSpec, node: Node, same_machine: bool) -> "_LocalAgent":
        agent = _AgentOfGivenCards(spec, node, same_machine, self._connect())
        return _LocalAgent(agent, self._loop)

    def stop_agent(self, agent: "_LocalAgent") -> None:
        self._loop.call_soon_threadsafe(agent.agent.close)

    def driver_disk(self, sweep: str) -> DiskCall:
        return partial(_call_driver_disk, Disk(sweep))

    def close(self) -> None:
        """Cancels the calls that are still open, which ends their ranks."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


class _AgentOfGivenCards(Agent):
    async def describe_node(self) -> NodeInfo:
        """The node's cards have their names already. This process's mask is not the node's."""
        return replace(await super().describe_node(), cards=None)


@dataclass(frozen=True)
class _LocalAgent:
    """An `AgentHandle`."""

    agent: Agent
    loop: asyncio.AbstractEventLoop

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(remote=partial(self._submit, method))

    def _submit(self, method: str, *arguments: Any) -> Future[Any]:
        async def call() -> Any:
            values = [
                await asyncio.wrap_future(given) if isinstance(given, Future) else given
                for given in arguments
            ]
            return await getattr(self.agent, method)(*values)

        return asyncio.run_coroutine_threadsafe(call(), self.loop)


class _LocalCalls(Calls):
    def _done(self, futures: list[Future[Any]], seconds: float) -> list[Future[Any]]:
        concurrent.futures.wait(futures, seconds, FIRST_COMPLETED)
        return [future for future in futures if future.done()]

    def _result(self, future: Future[Any]) -> Any:
        return future.result()


async def _call_driver_disk(disk: Disk, method: str, *arguments: Any) -> Any:
    try:
        return await call_here(method, *arguments, disk=disk)
    except OSError as error:
        raise DriverDiskError(error) from error
