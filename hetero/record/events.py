"""The journal's events, and their form as JSON objects. docs/reference/record.md has each field.

Fields have defaults, and unknown ones are passed over, so that a folder opens whichever release
wrote it. For the same reason a status or a reason is typed `str`: it equals a member of its enum in
`statuses.py`, unless a later release wrote it.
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
    """A line of the journal. On its own it stands for a kind that this release doesn't know."""

    kind: ClassVar[str] = "unknown"
    # Seconds since the epoch. The recorder fills it in.
    time: float = 0.0

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kind = kind
            _KINDS[kind] = cls


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    """An event of one trial."""

    trial: int = -1


@dataclass(frozen=True, kw_only=True)
class Launched(Event, kind="launched"):
    """A driver has begun to run the sweep, for the first time or at a resume."""

    # The journal names its format from 3 on.
    format: int = 2
    n_trials: int | None = None
    sampler: str | None = None
    scheduler: str | None = None
    max_t: int | None = None
    repeats: int = 1
    repeat_top: int | None = None
    metrics: Sequence[str] = ()
    directions: Sequence[str] = ("minimize",)
    score: str | None = "last"
    keys: Sequence[str] = ()
    study_name: str | None = None
    arguments: Sequence[str] | None = None
    rerun: Sequence[str] = ()
    code: int = 0
    changed_files: Sequence[str] = ()
    retrying: Sequence[int] = ()
    # The token that its driver has announced. Any other that holds the folder has yet to launch.
    driver: str | None = field(default=None, metadata=_RARE)
    # The trials of `--finish`.
    finishing: Sequence[int] = field(default=(), metadata=_RARE)
    warnings: Sequence[str] = ()
    engine: str = field(default="queue", metadata=_RARE)
    # What all trials asked for at the sweep's first launch, if that was one number.
    first_workers: int | None = field(default=None, metadata=_RARE)
    # With it, `max_t` is null here, since no step is counted against it.
    budget_key: str | None = field(default=None, metadata=_RARE)
    # Under `for_each`: each search's `for` and `n_trials`.
    searches: Sequence[Fields] = field(default=(), metadata=_RARE)
    # For `hetero vary`: the name of the folder whose winners it varies.
    varies: str | None = field(default=None, metadata=_RARE)
    # And the `hetero` command of this launch, since no command of the script's gives that sweep.
    command: Sequence[str] = field(default=(), metadata=_RARE)
    # If any search is told where to look first, an entry for each search, with what applies of
    # `defaults` (the config's own values, by key) and `warm_start` (the names of those folders).
    priors: Sequence[Fields] = field(default=(), metadata=_RARE)
    # What `--extend` and `--rerun` change is in this one line, so that a crash can't leave a part.
    identity: Fields | None = field(default=None, metadata=_RARE)
    restated: Sequence[Fields] = field(default=(), metadata=_RARE)
    rerunning: Sequence[int] = field(default=(), metadata=_RARE)
    withdrawn: Sequence[int] = field(default=(), metadata=_RARE)
    # What still holds of `hetero steer`, as in the `steered` event.
    steering: Fields | None = field(default=None, metadata=_RARE)
    # With another objective than the launch before: what that makes of each trial.
    rescored: Sequence[Fields] = field(default=(), metadata=_RARE)
    git: Fields | None = field(default=None, metadata=_RARE)
    packages: dict[str, str] | None = field(default=None, metadata=_RARE)
    # Digests of the variables that the project reads, if they differ from the launch before.
    environment: dict[str, str] | None = field(default=None, metadata=_RARE)
    changed_variables: Sequence[str] = field(default=(), metadata=_RARE)
    hardware: Sequence[Fields] | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Steered(Event, kind="steered"):
    """A user has changed the running sweep. The whole change is in this one line."""

    # The name of the request, and who made it, as user@host.
    request: str
    by: str
    overrides: Sequence[str] = ()
    finishing: Sequence[int] = ()
    # The queued trials that it no longer wants. They have never run, and leave the record.
    withdrawn: Sequence[int] = field(default=(), metadata=_RARE)
    # How many trials there were by then, without those.
    after: int = 0
    # These three take the place of those of the `launched` event.
    n_trials: int | None = None
    searches: Sequence[Fields] = field(default=(), metadata=_RARE)
    # All that holds now: `numbers`, the launch's own that they have `replaced`, and what is added
    # to `where` and to `enqueue`.
    steering: Fields
    notes: Sequence[str] = field(default=(), metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class ClusterDescribed(Event, kind="cluster"):
    """The groups and nodes that trials can run on from now on."""

    groups: Sequence[Fields] = ()
    nodes: Sequence[Fields] = ()
    declared: bool = False
    emulated: bool = False


@dataclass(frozen=True, kw_only=True)
class Created(TrialEvent, kind="created"):
    """A search has drawn a new trial."""

    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]
    folder: str
    seed: int
    repeat_of: int | None = field(default=None, metadata=_RARE)
    search: int = field(default=0, metadata=_RARE)
    # For `hetero vary`: the number that has seeded the global generators of the winner's run.
    seeded_as: int | None = field(default=None, metadata=_RARE)
    # If it is to be a copy of that run: the copy of the code that the run had.
    code: int | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Held(TrialEvent, kind="held"):
    """The trial waits, and this is why."""

    reason: str = "no room"
    outside: bool = False


@dataclass(frozen=True, kw_only=True)
class Started(TrialEvent, kind="started"):
    """An attempt of the trial has started, from `step` on."""

    step: int
    group: str
    cpu: float = 0
    gpu: float = 0
    workers: Sequence[Fields]
    declared: bool
    reason: str | None = None
    # It ran in another sweep. Its events are copies, and have that sweep's times.
    copied: bool = field(default=False, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class BeganAgain(TrialEvent, kind="began_again"):
    """The running attempt has ignored its checkpoint, so its steps count from 1."""

    # The step of that checkpoint.
    ignored: int


@dataclass(frozen=True, kw_only=True)
class Reported(TrialEvent, kind="reported"):
    """One step of the trial, with the metrics that it gave to `hetero.report`."""

    step: int
    metrics: dict[str, Any]
    can_save: bool = field(default=False, metadata=_RARE)
    total: int | None = field(default=None, metadata=_RARE)
    waited: float = field(default=0, metadata=_RARE)
    cut: float = field(default=0, metadata=_RARE)
    # Whether it is the best so far by the task's own rule, if the task has one.
    is_best: bool | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Delivered(TrialEvent, kind="delivered"):
    """The task ends on the weights of its best step, or else of its last."""

    best: bool


@dataclass(frozen=True, kw_only=True)
class RestartsForbidden(TrialEvent, kind="restarts_forbidden"):
    """The task can't go on exactly from its checkpoints, so each later attempt begins again."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class Closed(TrialEvent, kind="closed"):
    """Closing metrics. They are no step, and are never judged."""

    metrics: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Inherited(TrialEvent, kind="inherited"):
    """The trial has checkpoints from another sweep. Each report is a step with its metrics."""

    reports: Sequence[tuple[int, dict[str, Any]]]
    # If it only tests them: the folder of those `Weights`, from the sweep's.
    weights: str | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Checkpointed(TrialEvent, kind="saved"):
    """The trial has saved a checkpoint at that step."""

    step: int


@dataclass(frozen=True, kw_only=True)
class Peaked(TrialEvent, kind="peak"):
    """The most GPU memory that the attempt's rank 0 has held so far, in bytes."""

    memory: int


@dataclass(frozen=True, kw_only=True)
class Limited(TrialEvent, kind="limited"):
    """The only numbers of workers at which the trial can go on from its checkpoints."""

    counts: Sequence[int]
    reason: str


@dataclass(frozen=True, kw_only=True)
class RetriesRefunded(TrialEvent, kind="forgiven"):
    """So many of its failures were its card's, and no longer count against `retries`."""

    retries: int


@dataclass(frozen=True, kw_only=True)
class Judged(TrialEvent, kind="judged"):
    """A search has paused, resumed or dropped the trial."""

    # A `Judgement`.
    verdict: str
    step: int = 0
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Finishing(TrialEvent, kind="finishing"):
    """The trial is to run to its end, and isn't judged again. If it had ended, it is reopened."""

    # A `FinishReason`.
    why: str
    step: int = 0
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Budgeted(TrialEvent, kind="budgeted"):
    """The trial's next run begins anew, with this value of the key."""

    key: str
    budget: int


@dataclass(frozen=True, kw_only=True)
class Scored(TrialEvent, kind="scored"):
    """A run with less than the last budget has come to its end."""

    budget: int
    values: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Refitted(Event, kind="refitted"):
    """The constants that a search's model has from now on."""

    search: int = field(default=0, metadata=_RARE)
    observations: int
    lengths: Mapping[str, float]
    memory: float
    shared: float
    noise: float = 0.03


@dataclass(frozen=True, kw_only=True)
class Checked(Event, kind="checked"):
    """How well early steps have predicted the end, among a search's completed trials."""

    search: int = field(default=0, metadata=_RARE)
    # The steps at which trials are compared, without the last. Under `budget_key`, the budgets.
    steps: Sequence[int]
    # For each of them: Spearman's rank correlation of the values there with the final ones.
    correlations: Sequence[float]
    # The first step at which trials are judged now. After all of `steps`: none is judged early.
    trusted_from: int


@dataclass(frozen=True, kw_only=True)
class Moving(TrialEvent, kind="moving"):
    """The trial is asked to save, so that it can go on elsewhere or with more workers."""

    group: str | None = None
    workers: int | None = None
    cpu: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Measured(Event, kind="measured"):
    """How fast each group has turned out to be."""

    speeds: Sequence[Fields] = ()


@dataclass(frozen=True, kw_only=True)
class AttemptStopped(TrialEvent, kind="stopped"):
    """An attempt has ended, and its trial is to go on from `step`."""

    step: int | None = None
    # A `StopReason`.
    why: str
    error: str | None = None
    reason: str | None = None
    waited: float = field(default=0, metadata=_RARE)
    # It ran out of memory beside processes outside hetero.
    crowded: bool = field(default=False, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Cloned(TrialEvent, kind="cloned"):
    """Population-based training lets the trial go on from its donor's step, with new values."""

    donor: int
    step: int
    point: dict[str, Any]
    params: dict[str, Any]
    overrides: list[str]


@dataclass(frozen=True, kw_only=True)
class Cancelling(TrialEvent, kind="cancelling"):
    """The trial is to end as `cancelled`, also if the driver dies before its ranks are gone."""

    # Who asked, as user@host.
    by: str = ""


@dataclass(frozen=True, kw_only=True)
class Ended(TrialEvent, kind="ended"):
    """The trial has ended for good."""

    # A `Status`.
    status: str
    values: Sequence[float] | None = None
    error: str | None = None
    best_step: int | None = field(default=None, metadata=_RARE)
    remark: str | None = field(default=None, metadata=_RARE)
    # Its task would have gone on.
    at_max_t: bool = field(default=False, metadata=_RARE)
    waited: float = field(default=0, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Reopened(TrialEvent, kind="reopened"):
    """A trial that had ended is to run again: a failed one anew, a pruned one like a paused."""

    code: int


@dataclass(frozen=True, kw_only=True)
class NodeJoined(Event, kind="node_joined"):
    """A node has joined the cluster."""

    node: str | None = None
    hardware: Fields | None = None


@dataclass(frozen=True, kw_only=True)
class NodeLost(Event, kind="node_lost"):
    """A node has left the cluster, or no longer answers."""

    node: str | None = None


@dataclass(frozen=True, kw_only=True)
class Allocated(Event, kind="job"):
    """A batch job that is to become a node has changed its state."""

    job: str
    group: str
    # A `JobState`.
    state: str
    reason: str = ""
    cards: int = 0
    cpus: int = 0
    node: str | None = field(default=None, metadata=_RARE)
    began: float | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class LeftOut(Event, kind="left_out"):
    """A card or a node gets no more trials in this launch."""

    place: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Loaded(Event, kind="load"):
    """A node's cards over the last `seconds`."""

    node: str
    seconds: float
    cards: Sequence[Fields]


@dataclass(frozen=True, kw_only=True)
class Shared(Event, kind="shared"):
    """The other sweeps on a machine, and what each holds there now."""

    machine: str
    sweeps: Sequence[Fields] = ()


@dataclass(frozen=True, kw_only=True)
class Packed(Event, kind="packed"):
    """What `gpu_memory: auto` has found in this launch and those before."""

    peak: int
    groups: Sequence[Fields]


@dataclass(frozen=True, kw_only=True)
class Warned(Event, kind="warned"):
    """A warning that the user has been shown."""

    text: str


@dataclass(frozen=True, kw_only=True)
class ClockSet(Event, kind="clock_set"):
    """The driver's wall clock was set, or its machine has slept. The journal's times go on."""

    # The seconds that the wall clock is ahead of those times from here on.
    ahead: float


@dataclass(frozen=True, kw_only=True)
class Halting(Event, kind="halting"):
    """The launch is ending early, and waits for its running trials to save."""

    # An `Outcome`.
    why: str = ""
    saving: int = 0
    seconds: float | None = None
    # Who asked with `hetero stop`, as user@host.
    by: str | None = field(default=None, metadata=_RARE)
    # If it is `refused`: the cause and the fix.
    reason: str | None = field(default=None, metadata=_RARE)


@dataclass(frozen=True, kw_only=True)
class Finished(Event, kind="finished"):
    """The launch has ended in good order."""

    # An `Outcome`.
    outcome: str


def to_fields(event: Event) -> dict[str, Any]:
    usual = _usual_values(event.kind)
    written = {name: value for name, value in vars(event).items() if value != usual[name]}
    return {"event": event.kind, **written}


def from_fields(found: Fields) -> Event:
    """Raises TypeError or KeyError if `found` is no event."""
    if not isinstance(found["event"], str):
        raise TypeError("an event's kind is a string")
    kind, defaults, required = _layout(found["event"])
    if not found.keys() >= required:
        raise TypeError(f"a '{kind.kind}' event has the fields {sorted(required)}")
    values = {**defaults, **found}
    del values["event"]
    if len(values) > len(defaults):
        values = {name: values[name] for name in defaults}
    # A frozen dataclass's `__init__` sets each field by a call, which takes longer than the parse.
    event = object.__new__(kind)
    object.__setattr__(event, "__dict__", values)
    return event


@functools.cache
def _layout(name: str) -> tuple[type[Event], dict[str, Any], frozenset[str]]:
    """The class of a kind of event, each field's default or MISSING, and the required fields."""
    kind = _KINDS.get(name, Event)
    defaults = {each.name: each.default for each in fields(kind)}
    return kind, defaults, frozenset(key for key in defaults if defaults[key] is MISSING)


@functools.cache
def _usual_values(kind: str) -> dict[str, Any]:
    """For each field, the value at which it is left out, or MISSING."""
    known = fields(_KINDS.get(kind, Event))
    return {each.name: each.default if each.metadata else MISSING for each in known}
