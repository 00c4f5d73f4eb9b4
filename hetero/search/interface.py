"""What the loop asks of a search, what a search may answer, and the simplest search."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from hetero.record.checkpoints.weights import Weights
from hetero.record.events import Checked, Event, Halting, Launched, Refitted, TrialEvent, Warned
from hetero.record.state import SweepState
from hetero.record.trial import Choice, TrialState

# In the results that Tune's searchers and schedulers are shown: the step, and how a trial ended.
STEP_KEY = "training_iteration"
STATUS_KEY = "hetero_status"


@dataclass(frozen=True)
class NewTrial:
    """A trial is to be created with these values."""

    number: int
    choice: Choice
    seed: int = 0
    repeat_of: int | None = None
    # Another comes next, whatever is free, and the policy should see both before it places one.
    has_sequel: bool = False
    # As in the `created` event.
    seeded_as: int | None = None
    code: int | None = None


@dataclass(frozen=True)
class Resume:
    """The paused trial is to go on."""

    trial: int
    # Here, in `Prune` and in `Pause`: a decision with a reason is journaled, as `judged`.
    reason: str | None = None


@dataclass(frozen=True)
class Finish:
    """The trial is to run to its end, unjudged. It may be pruned, paused or under way.

    A pruned one goes on from its last checkpoint, or else from its start.
    """

    trial: int
    # A `FinishReason`.
    why: str
    reason: str


@dataclass(frozen=True)
class Prune:
    """The trial is to end: as pruned, or as failed if there is an `error`."""

    trial: int
    error: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Pause:
    """The trial is to save, and then wait for a `Resume`."""

    trial: int
    reason: str | None = None


@dataclass(frozen=True)
class Keep:
    """The trial is to save and go on. A `saved` event follows once the checkpoint is whole."""

    trial: int


@dataclass(frozen=True)
class Clone:
    """The trial is to go on from the donor's checkpoint, with other values."""

    trial: int
    donor: int
    step: int
    choice: Choice


@dataclass(frozen=True)
class JournalEntry:
    """An event that the search wants recorded. A warning is written once in the sweep's life."""

    event: Checked | Refitted | Warned


Suggestion = NewTrial | Resume | Finish | Prune
TrialDecision = Prune | Pause | Keep | Clone | Finish
Decision = TrialDecision | JournalEntry


@dataclass(frozen=True)
class Budget:
    """The value that a config key has in a run. A trial completes only with `max_t`."""

    key: str
    amount: int


@dataclass(frozen=True)
class TrialSchedule:
    """What a search needs from a trial's next attempt."""

    # The steps at which it decides, so that the task waits only there. None: at any step.
    rungs: tuple[int, ...] | None = ()
    max_t: int | None = None
    # The step of a checkpoint that has to stay.
    keep: int | None = None
    # The status of a trial that had to be stopped after `max_t`.
    status_at_max_t: str = "completed"
    # The step at which its round ends, where that depends on the trial's bracket.
    milestone: int | None = None
    budget: Budget | None = None
    # It has yet to run, and may change turns with other such trials of its search.
    in_any_order: bool = False
    # It is to test these, and to make no step.
    weights: Weights | None = None


@dataclass(frozen=True)
class QueueState:
    """What a search may know of the queue, to tell whether a new point is due."""

    # No trial waits, and none has a place.
    is_empty: bool = True
    has_waiting: bool = False
    # More trials wait than have a place.
    has_backlog: bool = False
    # A new trial would start at once.
    has_free_slot: bool = True
    # The sweep nears its end, and the longest of its trials would start first if they were drawn.
    wants_choice: bool = False
    is_paused: Callable[[int], bool] = field(default=lambda trial: False, compare=False)


class Search(Protocol):
    """Chooses the trials to run, and which of them go on.

    It learns only through `on_event`, so a resume restores it by replaying the journal.
    """

    @property
    def left(self) -> int:
        """The trials that it can still offer without waiting for results."""

    @property
    def all_drawn(self) -> bool: ...

    @property
    def needs_values(self) -> bool:
        """Whether a trial that gives no value has failed."""

    def begin(self, seconds_left: Callable[[], float]) -> None:
        """The replay is over. `seconds_left` gives its share of the time budget."""

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        """Takes in a launch, a halt, or an event of one of its trials. `state` has had the event.

        A trial that no decision names goes on.
        """

    def suggest(self, number: int, queue: QueueState) -> Suggestion | None:
        """What should join the queue now, or which paused trial is to end.

        `number` is the next that no trial has. After None, it isn't asked again with an equal
        `queue` until it has had another event.
        """

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        """What it needs from the trial's next attempt. None stands for one yet to be drawn."""

    def predicted_loss(self, trial: int) -> float | None:
        """How good it expects the trial to end: lower is better. None if it has no opinion."""


def tell(searches: Sequence[Search], event: Event, state: SweepState) -> list[Decision]:
    """Gives an event to the searches that it concerns, and collects their answers."""
    if isinstance(event, TrialEvent) and event.trial in state.trials:
        return searches[state.trials[event.trial].search].on_event(event, state)
    if isinstance(event, Checked | Refitted):
        return searches[event.search].on_event(event, state)
    if isinstance(event, Launched | Halting):
        return [decision for search in searches for decision in search.on_event(event, state)]
    return []


class FixedSearch:
    """A list of trials, none of them judged: the search of the launcher and of `reproduce`."""

    needs_values = False

    def __init__(self, trials: Iterable[NewTrial], schedule: TrialSchedule | None = None) -> None:
        self.trials = deque(trials)
        self._schedule = schedule or TrialSchedule()

    @property
    def left(self) -> int:
        return len(self.trials)

    @property
    def all_drawn(self) -> bool:
        return not self.trials

    def begin(self, seconds_left: Callable[[], float]) -> None:
        pass

    def predicted_loss(self, trial: int) -> None:
        return None

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        return []

    def suggest(self, number: int, queue: QueueState) -> NewTrial | None:
        if not self.trials:
            return None
        return replace(self.trials.popleft(), has_sequel=bool(self.trials))

    def schedule(self, trial: TrialState | None) -> TrialSchedule:
        return self._schedule
