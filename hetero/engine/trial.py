"""A trial that has not ended, and the phases that it goes through."""

import enum
import math
from dataclasses import dataclass, field

from hetero.config.cluster import Request
from hetero.engine.backend import Job
from hetero.engine.outcomes import End, Requeue
from hetero.placement.capacity.ledger import Placement, Slot
from hetero.record.statuses import StopReason
from hetero.record.trial import TrialState
from hetero.search.interface import Search
from hetero.worker.messages import Ending, Result


class Phase(enum.Enum):
    """Where a trial stands in the loop. `TRANSITIONS` says what may follow what."""

    PAUSED = enum.auto()  # until its search resumes it
    IN_DOUBT = enum.auto()  # it has failed, and waits to learn whether its card was at fault
    WAITING = enum.auto()  # in the queue, with no place yet
    RESERVING = enum.auto()  # it has a place, which the backend has yet to grant
    RUNNING = enum.auto()
    SAVING = enum.auto()  # it waits in a report for its checkpoint, and will then be paused
    STOPPING = enum.auto()  # it has a verdict, and its ranks have been told to stop
    ENDED = enum.auto()


# Once its ranks are gone, a trial that goes on joins the queue again, or is paused.
_AFTER_AN_ATTEMPT = {Phase.WAITING, Phase.PAUSED, Phase.ENDED}
# The phases that may follow each. A replay may tell a trial twice that it waits or is paused.
TRANSITIONS: dict[Phase, set[Phase]] = {
    Phase.PAUSED: {Phase.PAUSED, Phase.WAITING, Phase.ENDED},
    Phase.IN_DOUBT: {Phase.WAITING, Phase.ENDED},
    Phase.WAITING: {Phase.WAITING, Phase.RESERVING, Phase.PAUSED, Phase.IN_DOUBT, Phase.ENDED},
    Phase.RESERVING: {Phase.RUNNING, Phase.WAITING, Phase.ENDED},
    Phase.RUNNING: {Phase.SAVING, Phase.STOPPING, Phase.IN_DOUBT, *_AFTER_AN_ATTEMPT},
    Phase.SAVING: {Phase.STOPPING, *_AFTER_AN_ATTEMPT},
    Phase.STOPPING: {Phase.STOPPING, *_AFTER_AN_ATTEMPT},
    Phase.ENDED: set(),
}


@dataclass
class Attempt:
    """One run of a trial's ranks in one place. Its times are on the backend's clock."""

    placement: Placement
    # Its start, or when its latest report was taken in.
    heard_at: float
    can_save: bool
    began: float = 0
    has_reported: bool = False
    asked_to_leave: bool = False
    # What the sweep has decided for it, before its ranks are gone.
    verdict: End | Requeue | None = None
    kill_at: float = math.inf
    killed: bool = False
    # In a halt: how long it gets if it turns out to save.
    may_save_until: float = 0


@dataclass(eq=False)
class Trial:
    """What the loop knows of a live trial, beyond the `state` that the journal gives."""

    state: TrialState
    search: Search
    # From joining the queue until its attempt starts.
    job: Job | None = None
    request: Request = field(default_factory=Request)
    attempt: Attempt | None = None
    # Where it ran before its last move, and the place that it keeps to after one failed.
    came_from: Placement | None = None
    confined_to: Placement | None = None
    _phase: Phase = field(default=Phase.WAITING, init=False)

    @property
    def number(self) -> int:
        return self.state.number

    @property
    def is_ending(self) -> bool:
        """Whether its end is decided, and only its ranks have yet to go."""
        return self.attempt is not None and isinstance(self.attempt.verdict, End)

    @property
    def phase(self) -> Phase:
        return self._phase

    def enter(self, phase: Phase) -> None:
        """The only way to change a trial's phase. A transition that isn't listed is a bug."""
        if phase not in TRANSITIONS[self._phase]:
            raise RuntimeError(
                f"trial {self.number} can't go from {self._phase.name} to {phase.name}"
            )
        self._phase = phase


@dataclass
class AttemptExit:
    """An attempt whose ranks are gone, as the rules in `exits.py` see it."""

    trial: Trial
    attempt: Attempt
    result: Result
    # What the rules so far have made of it.
    outcome: End | Requeue | None = None

    @property
    def is_own_failure(self) -> bool:
        """The task has failed, and neither the sweep nor the disk has had a part in that."""
        result = self.result
        has_excuse = self.attempt.verdict or result.gave_up or result.disk_full
        return result.how in (Ending.RAISED, Ending.CRASHED) and not has_excuse

    @property
    def slot(self) -> Slot:
        """Where the rank ran whose result this is."""
        slots = self.attempt.placement.slots
        return slots[min(self.result.rank, len(slots) - 1)]

    def requeues_as(self, why: StopReason) -> bool:
        return isinstance(self.outcome, Requeue) and self.outcome.why == why
