"""What the policy is asked, and what it answers."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from hetero.config.cluster import Request
from hetero.placement.capacity.ledger import Placement

# The (group, node) pairs that other Ray jobs have filled.
Blocked = Collection[tuple[str, str]]


@dataclass(frozen=True)
class Waiting:
    """A trial that wants a place. Trial -1 stands for one that the sampler has not drawn yet."""

    trial: int
    request: Request


@dataclass(frozen=True)
class Start:
    """A waiting trial should start in this place."""

    trial: int
    placement: Placement
    reason: str


@dataclass(frozen=True)
class Reorder:
    """A waiting trial should start before an older one, since it will take longer."""

    trial: int
    reason: str


@dataclass(frozen=True)
class Hold:
    """Why a trial goes on waiting, where that is more than a full cluster."""

    trial: int
    reason: str
    outside: ClassVar[bool] = False

    @staticmethod
    def for_nodes(trial: int, group: str) -> "Hold":
        return OutsideHold(trial, f"the autoscaler has been asked for nodes of group {group}")

    @staticmethod
    def for_cards(trial: int) -> "Hold":
        return OutsideHold(trial, "all that could run it is drained, or in use outside hetero")

    @staticmethod
    def for_other_sweeps(trial: int) -> "Hold":
        return OutsideHold(trial, "other sweeps have the machine, and it gets room in its turn")


class OutsideHold(Hold):
    """A wait that the sweep can't end itself, so its user should hear of it."""

    outside = True


@dataclass(frozen=True)
class Move:
    """A running trial should stop at its next checkpoint, and go on like this."""

    trial: int
    group: str
    workers: int
    cpu: float
    reason: str

    @classmethod
    def to(cls, target: Placement, trial: int, reason: str) -> "Move":
        return cls(trial, target.group.name, len(target.slots), target.group.cpu, reason)
