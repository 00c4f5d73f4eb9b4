"""What a sweep tells the others on its machine, and what it learns of them.

A `Tenant` is all that other users can read of a sweep, so it has no path, value or name of the
project's. Its fields are the format of a file that other releases read too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hetero.placement.capacity.free import Amount


@dataclass(frozen=True)
class Claim:
    """What one attempt holds on one node."""

    # No other claim of the launch has it.
    key: int
    trial: int
    amount: Amount
    # Whether the attempt could save and make room, or has been asked to.
    leaving: Literal["no", "can", "is"] = "no"
    # Whether the node's agent runs the attempt's ranks, and so knows when they are gone.
    watched: bool = True
    running: bool = False


@dataclass(frozen=True)
class Demand:
    """What a waiting trial would take on a node, were it not for the other sweeps."""

    # So many shares of that size, of these cards.
    shares: int = 0
    share: int = 0
    among: tuple[str, ...] = ()
    cores: int = 0
    memory: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.shares <= 4096:
            raise ValueError(f"{self.shares} shares")
        Amount({"": self.share}, self.cores, self.memory)


@dataclass(frozen=True)
class Posting:
    """What the driver says for one node. Cards have the node's names for them."""

    claims: tuple[Claim, ...] = ()
    # Any one of them would start a trial. The first is the best.
    demands: tuple[Demand, ...] = ()
    # How many more trials the sweep would run at once.
    more: int = 0


@dataclass(frozen=True)
class Reach:
    """The part of the machine that a node can use."""

    # Each card's number in nvidia-smi, by its UUID.
    cards: Mapping[str, int]
    core_ids: frozenset[int]
    # What Ray is told that the node has. A machine with unlike cards is several nodes.
    offered: Amount
    # The machine's, in the ledger's units.
    memory: int = 0
    # The cgroup that limits its cores, and to how many.
    quota: tuple[int, int] | None = None


@dataclass(frozen=True)
class Tenant:
    """One sweep on one node. Cards go by their UUIDs, and times by the machine's clock."""

    __pydantic_config__ = {"allow_inf_nan": False}  # noqa: RUF012

    # As the system has it, whatever the tenant says.
    user: int
    launch: str
    # Of its driver. The host is empty for this machine.
    pid: int
    host: str
    reach: Reach
    posting: Posting = Posting()
    # When its driver last spoke.
    time: float = 0
    # When it came, or last gave something back. Of two with equal shares, the earlier goes first.
    served: float = 0
    # The processes that start its ranks, or are the parents of those that do.
    owners: tuple[int, ...] = ()
    # Only its own user learns this.
    folder: str = ""

    @property
    def sweep(self) -> tuple[int, str]:
        return self.user, self.launch


class Neighbour(NamedTuple):
    """Another sweep that holds or waits for a part of what a node can use."""

    user: str
    pid: int
    host: str
    # Empty for another user's.
    folder: str
    # Its part of each card, by the card's number in nvidia-smi.
    cards: Mapping[str, float]
    cores: float
    waits: bool
    # Its driver is silent.
    frozen: bool


@dataclass(frozen=True)
class Standing:
    """The answer to a `Posting`. Claims go by their keys."""

    node: str
    granted: frozenset[int] = frozenset()
    refused: frozenset[int] = frozenset()
    # What other sweeps hold of the node, or have the next turn at.
    taken: Amount = field(default_factory=Amount)
    # The claims whose trials are to make room, each with the user that it is for.
    # None stands for this sweep's own.
    to_leave: Mapping[int, str | None] = field(default_factory=dict)
    neighbours: tuple[Neighbour, ...] = ()
    # Why the others can't learn of this sweep's claims.
    error: str | None = None

    @property
    def sweeps(self) -> list[dict[str, Any]]:
        """The neighbours, for the record."""
        return [neighbour._asdict() for neighbour in self.neighbours]
