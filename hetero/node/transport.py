"""How the driver finds nodes and calls their agents: through Ray, or within its own process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from hetero.node.info import AgentSpec
from hetero.node.transfer import DiskCall
from hetero.placement.capacity.nodes import Node

# An `Agent`, called as a Ray actor is: `handle.warm.remote()` gives a future. A future may be an
# argument of a later call, which then gets its value.
AgentHandle = Any


@dataclass(frozen=True)
class NodeHandle:
    """All that it takes to start a rank on a node."""

    node: Node
    agent: AgentHandle
    # The driver's disk, if the node needs files from it.
    driver_disk: DiskCall | None
    # How far the journal's clock is ahead of the node's monotonic one.
    clock_offset: float
    # The variables with which a process joins the cluster.
    access: dict[str, str]


class Calls(ABC):
    """Open calls, whose answers are handled as they come, so that nothing waits for any one."""

    # What `_result` raises for a call that has failed.
    _FAILURE: type[Exception] = Exception

    def __init__(self) -> None:
        self._open: dict[Any, tuple[Callable[[Any], object], Callable[[Exception], object]]] = {}

    def on(
        self,
        future: Any,
        answered: Callable[[Any], object],
        failed: Callable[[Exception], object] = lambda error: None,
    ) -> None:
        """Has a later `wait` call one of the two, once the future is done."""
        self._open[future] = (answered, failed)

    def wait(self, seconds: float) -> None:
        """Handles all answers that have come, or else the first that comes in time."""
        if not self._open:
            time.sleep(seconds)
            return
        for future in self._done(list(self._open), seconds):
            answered, failed = self._open.pop(future)
            try:
                answer = self._result(future)
            except self._FAILURE as error:
                failed(error)
            else:
                answered(answer)

    @abstractmethod
    def _done(self, futures: list[Any], seconds: float) -> list[Any]:
        """Waits so long for the first of them, and gives all that are done by then."""

    @abstractmethod
    def _result(self, future: Any) -> Any: ...


class Transport(Protocol):
    """A way to find nodes, and to start and call their agents."""

    @property
    def calls(self) -> Calls: ...

    @property
    def home(self) -> str:
        """The id of the driver's own node."""

    @property
    def access(self) -> dict[str, str]:
        """The variables with which another process joins the cluster."""

    def nodes(self) -> list[Node]:
        """Those that are alive now."""

    def start_agent(self, spec: AgentSpec, node: Node, same_machine: bool) -> AgentHandle: ...

    def stop_agent(self, agent: AgentHandle) -> None: ...

    def driver_disk(self, sweep: str) -> DiskCall:
        """The driver's disk, for an agent to call. Its failures are `DriverDiskError`s."""
