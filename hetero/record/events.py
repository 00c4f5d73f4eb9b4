"""The journal's events, and their form as JSON objects. docs/record.md describes each field.

Fields have defaults, and unknown ones are passed over, so that a folder opens whichever release
wrote it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar

Fields = Mapping[str, Any]
_KINDS: dict[str, type["Event"]] = {}
# For a field that is written only where it differs from its default.
_RARE = {"rare": True}


@dataclass(frozen=True, kw_only=True)
class Event:
    """On its own it stands for an event of a kind that this release doesn't know."""

    kind: ClassVar[str] = "unknown"
    # Seconds since the epoch. The recorder fills it in.
    time: float = 0.0

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kind, _KINDS[kind] = kind, cls


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    trial: int = -1


@dataclass(frozen=True, kw_only=True)
class Launched(Event, kind="launched"):
    n_trials: int | None = None
    sampler: str | None = None
    scheduler: str | None = None
    max_t: int | None = None
    repeats: int = 1
    repeat_top: int | None = None
    metrics: Sequence[str] = ()
    directions: Sequence[str] = ("minimize",)
    score: str = "last"
    keys: Sequence[str] = ()
    study_name: str | None = None
    arguments: Sequence[str] | None = None
    rerun: Sequence[str] = ()
    code: int = 0
    changed_files: Sequence[str] = ()
    retrying: Sequence[int] = ()
    warnings: Sequence[str] = ()
    engine: str = field(default="queue", metadata=_RARE)
    git: Fields | None = field(default=None, metadata=_RARE)
    packages: dict[str, str] | None = field(default=None, metadata=_RARE)
    hardware: Sequence[Fields] | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class ClusterDescribed(Event, kind="cluster"):
    groups: Sequence[Fields] = ()
    nodes: Sequence[Fields] = ()
    declared: bool = False
    emulated: bool = False


@dataclass(frozen=True, kw_only=True)
class Created(TrialEvent, kind="created"):
    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]
    folder: str
    seed: int
    repeat_of: int | None = field(default=None, metadata=_RARE)
    search: int = field(default=0, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Held(TrialEvent, kind="held"):
    reason: str = "no room"
    outside: bool = False


@dataclass(frozen=True, kw_only=True)
class Started(TrialEvent, kind="started"):
    step: int
    group: str
    cpu: float = 0
    gpu: float = 0
    workers: Sequence[Fields]
    declared: bool
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reported(TrialEvent, kind="reported"):
    step: int
    metrics: dict[str, Any]
    can_save: bool = field(default=False, metadata=_RARE)
    total: int | None = field(default=None, metadata=_RARE)
    waited: float = field(default=0, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Checkpointed(TrialEvent, kind="saved"):
    step: int


@dataclass(frozen=True, kw_only=True)
class Moving(TrialEvent, kind="moving"):
    group: str | None = None
    workers: int | None = None
    cpu: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Measured(Event, kind="measured"):
    speeds: Sequence[Fields] = ()


@dataclass(frozen=True, kw_only=True)
class AttemptStopped(TrialEvent, kind="stopped"):
    step: int | None = None
    why: str
    error: str | None = None
    reason: str | None = None
    waited: float = field(default=0, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Cloned(TrialEvent, kind="cloned"):
    donor: int
    step: int
    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]


@dataclass(frozen=True, kw_only=True)
class Ended(TrialEvent, kind="ended"):
    status: str
    values: Sequence[float] | None = None
    error: str | None = None
    best_step: int | None = field(default=None, metadata=_RARE)
    remark: str | None = field(default=None, metadata=_RARE)
    waited: float = field(default=0, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Reopened(TrialEvent, kind="reopened"):
    code: int


@dataclass(frozen=True, kw_only=True)
class NodeJoined(Event, kind="node_joined"):
    node: str | None = None
    hardware: Fields | None = None


@dataclass(frozen=True, kw_only=True)
class NodeLost(Event, kind="node_lost"):
    node: str | None = None


@dataclass(frozen=True, kw_only=True)
class Warned(Event, kind="warned"):
    text: str


@dataclass(frozen=True, kw_only=True)
class Halting(Event, kind="halting"):
    why: str = ""
    saving: int = 0
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Finished(Event, kind="finished"):
    outcome: str


def to_fields(event: Event) -> dict[str, Any]:
    usual = _usual_values(event.kind)
    written = {name: value for name, value in vars(event).items() if value != usual[name]}
    return {"event": event.kind, **written}


def from_fields(found: Fields) -> Event:
    """Raises TypeError or KeyError if `found` is no event."""
    if not isinstance(found["event"], str):
        raise TypeError("an event's kind is a string")
    kind = _KINDS.get(found["event"], Event)
    return kind(**{name: found[name] for name in _usual_values(kind.kind) if name in found})


@functools.cache
def _usual_values(kind: str) -> dict[str, Any]:
    """For each field, the value at which it is left out, or MISSING."""
    known = fields(_KINDS.get(kind, Event))
    return {each.name: each.default if each.metadata else MISSING for each in known}
