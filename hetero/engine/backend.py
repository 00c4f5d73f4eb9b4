"""What the loop asks of a cluster, and what a cluster has to tell. No call but `poll` waits."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from hetero.cards.cuda import Check
from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Lease, Node
from hetero.placement.tenants.claims import Posting, Standing
from hetero.record.statuses import JobState
from hetero.worker.context import Context
from hetero.worker.messages import Leave, Message, Recorded, ReportRules, Result, Save, Stop
from hetero.worker.script.script_state import Program

# Why a lost card is left out, as messages put it.
LOST_CARD = "its driver can't reach it, as after a fall off the bus"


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
    # For the ranks' environment, from their very start.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The files that `config` was composed from.
    config_files: tuple[str, ...] = ()
    # The trial number that seeds its global generators, if that isn't the one that the task sees.
    seeded_as: int | None = None


@dataclass(frozen=True)
class Kill:
    """End the attempt's processes now."""


RankCommand = Recorded | Save | Stop | Leave | Kill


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
class Messages:
    """Rank 0's messages, in order. A `Saved` checkpoint is whole on the driver's disk."""

    trial: int
    messages: Sequence[Message]


@dataclass(frozen=True)
class Exited:
    """All ranks are gone, and all that they said has been heard."""

    trial: int
    result: Result


@dataclass(frozen=True)
class NodeUp:
    """A node is ready for trials."""

    node: Node
    # None for a node that is back, and not new.
    hardware: dict[str, Any] | None = None


@dataclass(frozen=True)
class NodeDown:
    """Nothing more is to be placed there. Unless it is `lost`, its running trials may go on."""

    node: Node
    lost: bool = False


@dataclass(frozen=True)
class CardsChecked:
    """What a small kernel has shown of each of a node's cards, before its first trial."""

    node: str
    checks: Mapping[str, Check]


@dataclass(frozen=True)
class CardSeen:
    """The state of one card at one moment. What isn't known is None."""

    # The part of the last moment in which a kernel ran.
    use: float | None = None
    memory: int | None = None
    # The bytes that processes outside hetero hold, if there are any such processes.
    outside: int | None = None
    drained: bool = False
    lost: bool = False


@dataclass(frozen=True)
class NodeSeen:
    """The state of a node's cards: every few seconds where load is measured, else on a change."""

    node: str
    cards: Mapping[str, CardSeen]
    drained: bool = False
    # It is a batch job that its provider is ending.
    ending: bool = False

    @property
    def is_notable(self) -> bool:
        """Whether it says more than the loop assumes of a node that it has heard nothing of."""
        has_readings = any(card != CardSeen() for card in self.cards.values())
        return self.drained or self.ending or has_readings


@dataclass(frozen=True)
class JobSeen:
    """A batch job that is to become one of a group's nodes has changed its state."""

    job: str
    group: str
    state: JobState
    reason: str
    cards: int
    cpus: int
    lease: Lease | None = None


@dataclass(frozen=True)
class NoMoreNodes:
    """The group's provider has given up, so waiting for another node there is of no use."""

    group: str


class ReturnReason(enum.Enum):
    """Why a node is given back."""

    DONE = enum.auto()
    UNUSED = enum.auto()  # no trial has run there
    BAD = enum.auto()
    EXPIRING = enum.auto()  # its job is near its time limit
    ENDING = enum.auto()  # the provider is ending its job already


@dataclass(frozen=True)
class Notice:
    """Something about the cluster that the user is to be told."""

    text: str


BackendEvent = (
    Granted
    | Denied
    | Occupied
    | Messages
    | Exited
    | NodeUp
    | NodeDown
    | CardsChecked
    | NodeSeen
    | Standing
    | JobSeen
    | NoMoreNodes
    | Notice
)


class Backend(Protocol):
    """A cluster as the loop sees it. A trial has at most one reservation, and one attempt in it."""

    @property
    def expects_nodes(self) -> bool:
        """Whether a node is about to join, or may come back."""

    def now(self) -> float:
        """Seconds on a clock that stands still while the driver is suspended."""

    def reserve(self, trial: int, job: Job, placement: Placement) -> None:
        """Answered by `Granted` or `Denied`."""

    def reassign(self, trial: int, placement: Placement) -> None:
        """The granted reservation is to use other cards of the same nodes."""

    def post(self, node: str, posting: Posting) -> None:
        """Replaces the last for a shared node. Its `Standing` comes whenever that has changed."""

    def start(self, trial: int, job: Job, context: Context, rules: ReportRules) -> None:
        """In the granted reservation. Answered by any number of `Messages`, and then `Exited`."""

    def tell(self, trial: int, command: RankCommand) -> None: ...

    def release(self, trial: int) -> None:
        """Gives up the reservation and any attempt in it. No later poll has events of them."""

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        """Replaces the last demand for workers in the groups that get nodes."""

    def give_back(self, node: str, why: ReturnReason) -> None:
        """Ends the job of a node that holds no trial. Answered by `NodeDown`."""

    def poll(self, seconds: float) -> list[BackendEvent]:
        """Waits for events for at most so long. It may return sooner with none."""

    def clear(self) -> None:
        """Leaves nothing running, reserved, claimed or asked for."""
