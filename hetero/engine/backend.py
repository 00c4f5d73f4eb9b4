"""What the loop asks of a cluster, and what a cluster has to tell. No call but `poll` waits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.settings.schema import Group, Request
from hetero.worker.context import Context
from hetero.worker.messages import (
    Leave,
    Leaving,
    Program,
    Recorded,
    Report,
    Result,
    Rules,
    Save,
    Saved,
    Stop,
)


@dataclass(frozen=True)
class Job:
    """What a trial's next attempt needs, and what it runs."""

    request: Request
    # Its `ray.train.ScalingConfig`, which the backend narrows to one placement.
    scaling: Any = None
    program: Program | None = None
    config: bytes = b""
    wants_job_return: bool = False
    # For `hetero reproduce`: the trial number that the task sees, and the step after which the
    # trial goes on as its next job.
    shown_as: int | None = None
    leave_at: int | None = None


@dataclass(frozen=True)
class Kill:
    """End the attempt's processes now."""


Order = Recorded | Save | Stop | Leave | Kill


@dataclass(frozen=True)
class Granted:
    """The reservation holds, and its nodes are ready. `placement` has the cards that it got."""

    trial: int
    placement: Placement


@dataclass(frozen=True)
class Denied:
    """The reservation wasn't granted. It still has to be released."""

    trial: int


@dataclass(frozen=True)
class Occupied:
    """All the (group, node) pairs that other jobs are known to have filled."""

    pairs: frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Heard:
    """Rank 0's messages, in order. A `Saved` checkpoint is whole on the driver's disk."""

    trial: int
    messages: Sequence[Report | Saved | Leaving]


@dataclass(frozen=True)
class Exited:
    """All ranks are gone, and all that they said has been heard."""

    trial: int
    result: Result


@dataclass(frozen=True)
class NodeUp:
    node: Node
    # None for a node that is back, and not new.
    hardware: dict[str, Any] | None = None


@dataclass(frozen=True)
class NodeDown:
    """Nothing more is to be placed there. Unless it is `lost`, its running trials may go on."""

    node: Node
    lost: bool = False


@dataclass(frozen=True)
class Notice:
    text: str


News = Granted | Denied | Occupied | Heard | Exited | NodeUp | NodeDown | Notice


class Backend(Protocol):
    """A trial has at most one reservation, and one attempt in it."""

    @property
    def expects_nodes(self) -> bool:
        """Whether a node is about to join, or may come back."""

    def now(self) -> float:
        """Seconds on a clock that stands still while the driver is suspended."""

    def reserve(self, trial: int, job: Job, placement: Placement) -> None:
        """Answered by `Granted` or `Denied`."""

    def start(self, trial: int, job: Job, context: Context, rules: Rules) -> None:
        """In the granted reservation. Answered by any number of `Heard`, and then `Exited`."""

    def tell(self, trial: int, order: Order) -> None: ...

    def release(self, trial: int) -> None:
        """Gives up the reservation and any attempt in it. No later poll has news of them."""

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        """Replaces the last demand for workers in autoscaled groups."""

    def poll(self, seconds: float) -> list[News]:
        """Waits for news for at most so long. It may return sooner with none."""

    def clear(self) -> None:
        """Leaves nothing running, reserved or asked for."""
