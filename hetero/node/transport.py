"""How the driver finds nodes and calls their agents: through Ray, or within its own process."""

from collections.abc import Callable
from typing import Any, Protocol

from hetero.node.info import AgentSpec
from hetero.node.transfer import DiskCall
from hetero.placement.capacity.nodes import Node

# An `Agent`, called as a Ray actor is: `handle.warm.remote()` gives a future. A future may be an
# argument of a later call, which then gets its value.
AgentHandle = Any


class Calls(Protocol):
    """Open calls, whose answers are handled as they come, so that nothing waits for any one."""

    def on(
        self,
        future: Any,
        answered: Callable[[Any], object],
        failed: Callable[[Exception], object] = ...,
    ) -> None:
        """A later `wait` calls one of the two."""

    def wait(self, seconds: float) -> None:
        """Handles all answers that have come, or else the first that comes in time."""


class Transport(Protocol):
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

    def driver_disk(self) -> DiskCall:
        """The driver's disk, for an agent to call. Its failures are `DriverDiskError`s."""
