"""What the loop asks of a search, and what a search may answer."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from hetero.record.events import Event
from hetero.record.state import SweepState, TrialState


@dataclass(frozen=True)
class Choice:
    """A point in its three forms: the sampler's, the config's, and Hydra's."""

    point: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NewTrial:
    number: int
    choice: Choice
    seed: int = 0
    repeat_of: int | None = None


@dataclass(frozen=True)
class Recall:
    """The paused trial is to go on."""

    trial: int


@dataclass(frozen=True)
class Prune:
    """The trial is to end: as pruned, or as failed if there is an `error`."""

    trial: int
    error: str | None = None


@dataclass(frozen=True)
class Pause:
    """The trial is to save, and then wait for a `Recall`."""

    trial: int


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


Decision = Prune | Pause | Keep | Clone


@dataclass(frozen=True)
class Watch:
    """What a search needs from a trial's next attempt."""

    # The steps at which it decides, so that the task waits only there. None: at any step.
    rungs: tuple[int, ...] | None = ()
    max_t: int | None = None
    # The step of a checkpoint that has to stay.
    keep: int | None = None
    # The status of a trial that had to be stopped after `max_t`.
    status_at_max_t: str = "completed"


class Room(Protocol):
    """What a search may know of the queue, to tell whether a new point is due."""

    def is_paused(self, trial: int) -> bool: ...

    def has_free_slot(self) -> bool:
        """Whether a new trial would start at once."""

    @property
    def waiting(self) -> int: ...

    @property
    def placed(self) -> int: ...


class Search(Protocol):
    """All that it knows comes through `hear`, so a resume restores it by replaying the journal."""

    @property
    def left(self) -> int:
        """The trials that it can still offer without waiting for results."""

    @property
    def all_drawn(self) -> bool: ...

    @property
    def needs_values(self) -> bool:
        """Whether a trial that gives no value has failed."""

    def hear(self, event: Event, state: SweepState) -> list[Decision]:
        """Takes in a launch, or an event of one of its trials. `state` has had the event.

        A trial that no decision names goes on.
        """

    def suggest(self, number: int, room: Room) -> NewTrial | Recall | None:
        """What should join the queue now. `number` is the next that no trial has."""

    def watch(self, trial: TrialState | None) -> Watch:
        """None stands for a trial yet to be drawn."""
