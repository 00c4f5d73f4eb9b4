"""What the policy is asked, and what it answers."""

from dataclasses import dataclass

from hetero.config.schema import Request
from hetero.placement.capacity.ledger import Placement

OTHER_JOBS = "other Ray jobs"
_AUTOSCALER = "the autoscaler"
_WITHHELD = "all that could run it is drained, or in use outside hetero"


@dataclass(frozen=True)
class Waiting:
    """Trial -1 stands for one that the sampler has not drawn yet."""

    trial: int
    request: Request


@dataclass(frozen=True)
class Start:
    trial: int
    placement: Placement
    reason: str


@dataclass(frozen=True)
class Reorder:
    """A waiting trial should start before an older one."""

    trial: int
    reason: str


@dataclass(frozen=True)
class Hold:
    """Capacity that a trial fits is left free on purpose."""

    trial: int
    reason: str

    @classmethod
    def for_nodes(cls, trial: int, group: str) -> "Hold":
        return cls(trial, f"{_AUTOSCALER} has been asked for nodes of group {group}")

    @classmethod
    def for_cards(cls, trial: int) -> "Hold":
        return cls(trial, _WITHHELD)

    @property
    def outside(self) -> bool:
        """The sweep can't end this wait itself, so its user should hear of it."""
        return self.reason.startswith((OTHER_JOBS, _AUTOSCALER, _WITHHELD))


@dataclass(frozen=True)
class Move:
    """A running trial should stop at its next checkpoint, and go on like this."""

    trial: int
    group: str
    workers: int
    cpu: float
    reason: str
