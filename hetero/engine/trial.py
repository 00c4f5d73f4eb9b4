"""A trial that has not ended, and the phases that it goes through."""

import enum
import math
from dataclasses import dataclass, field

from hetero.config.schema import Request
from hetero.engine.backend import Job
from hetero.engine.outcomes import End, Requeue
from hetero.placement.capacity.ledger import Placement
from hetero.record.trial import TrialState
from hetero.search.interface import Search


class Phase(enum.Enum):
    """A trial goes down this list, and from a phase with an attempt back to one of the first 3.

    It can end in any phase.
    """

    PAUSED = enum.auto()  # until its search recalls it
    IN_DOUBT = enum.auto()  # it has failed, and waits to learn whether its card was at fault
    WAITING = enum.auto()  # in the queue, with no place yet
    RESERVING = enum.auto()  # it has a place, which the backend has yet to grant
    RUNNING = enum.auto()
    SAVING = enum.auto()  # it waits in a report for its checkpoint, and will then be paused
    STOPPING = enum.auto()  # it has a verdict, and its ranks have been told to stop
    ENDED = enum.auto()


@dataclass
class Attempt:
    """Times are on the backend's clock."""

    placement: Placement
    # Its start, or when its latest report was taken in.
    heard_at: float
    can_save: bool
    began: float = 0
    asked_to_leave: bool = False
    # What the sweep has decided for it, before its ranks are gone.
    verdict: End | Requeue | None = None
    kill_at: float = math.inf
    killed: bool = False
    # In a halt: how long it gets if it turns out to save.
    may_save_until: float = 0


@dataclass(eq=False)
class Trial:
    state: TrialState
    search: Search
    phase: Phase = Phase.WAITING
    # From joining the queue until its attempt starts.
    job: Job | None = None
    request: Request = field(default_factory=Request)
    attempt: Attempt | None = None
    # Where it ran before its last move, and the place that it keeps to after one failed.
    came_from: Placement | None = None
    confined_to: Placement | None = None

    @property
    def number(self) -> int:
        return self.state.number
