"""What the driver, the agents and the ranks tell each other, and how it is framed."""

import pickle
import socket
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetero.record.statuses import StrEnum
from hetero.worker.context import Context
from hetero.worker.script.script_state import Program

HEADER = struct.Struct("!Q")
# For a failed or stopped task's exit handlers, such as a tracker's last upload.
EXIT_SECONDS = 60


@dataclass(frozen=True)
class ReportRules:
    """What rank 0 needs to know to report without asking the driver at every step."""

    listening: bool = False
    metrics: tuple[str, ...] = ()
    maximize: bool = False
    max_t: int | None = None
    # The steps at which the scheduler decides; None: at every step.
    rungs: tuple[int, ...] | None = ()
    # In seconds.
    checkpoint_every: float = field(kw_only=True)
    # As `SweepInfo.score`; and whether the sweep scores a trial by what its task delivers.
    score: str | None = None
    follows_task: bool = False
    keep_best: bool = False
    # The best step that has a checkpoint, with its value; and the best value of any step.
    best: tuple[int, float] | None = None
    best_value: float | None = None
    # The step of an earlier attempt's checkpoint that the search may yet give to another trial.
    keep: int | None = None
    # The best step up to that one, whose checkpoint goes with it.
    best_at_keep: int | None = None
    # The step at which to act as on `Leave`.
    leave_at: int | None = None
    measures_memory: bool = False
    first_workers: int | None = None


@dataclass(frozen=True)
class RankSpec:
    """Everything that one rank of one attempt is started with."""

    name: str
    program: Program
    context: Context
    environment: dict[str, str]
    config: bytes
    rng_seed: int
    rules: ReportRules
    wants_job_return: bool = False
    # No other rank is started: the task starts its own workers, through Ray Train.
    alone: bool = False
    # Added to this machine's monotonic time, it gives the journal's.
    clock_offset: float = 0.0
    # What stands in for the sweep's folder, on a node that doesn't see that.
    sweep_folder: str | None = None
    # The number that the task sees, where that isn't the one that its files are named by.
    shown_as: int | None = None
    # The emulated speed of the attempt's slowest machine.
    speed: float = 1
    # The cards that the rank has, or its part of one.
    gpu: float = 0
    # The folder in which trials log the files that they write.
    write_log: Path | None = None
    # The files that its config was composed from.
    config_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckSpec:
    """In place of a `RankSpec`: check the card that `environment` shows."""

    name: str
    environment: dict[str, str]
    # False for a card that others use, where even a context may be too much.
    may_touch: bool = True


@dataclass(frozen=True)
class StepReport:
    """One step's metrics. `time` is by the driver's clock."""

    step: int
    metrics: dict[str, Any]
    time: float
    can_save: bool
    total: int | None = None
    # The seconds that the task has waited for the driver since the report before.
    waited: float = 0.0
    # The seconds of an emulated machine's slow-down that a stop or a move has cut from this step.
    cut: float = 0.0
    # Whether it is the best so far by the task's own rule, if the task has one.
    is_best: bool | None = None


@dataclass(frozen=True)
class Delivery:
    """The task ends on the weights of its best step, or else of its last."""

    best: bool


@dataclass(frozen=True)
class NoRestarts:
    """The task can't go on exactly from its checkpoints."""

    reason: str


@dataclass(frozen=True)
class ClosingMetrics:
    """Metrics that belong to no step, such as a test score."""

    metrics: dict[str, Any]


@dataclass(frozen=True)
class MemoryPeak:
    """The most GPU memory that rank 0 has held so far, in bytes."""

    memory: int


@dataclass(frozen=True)
class WorkerLimit:
    """The only numbers of workers at which the trial can go on from its checkpoints."""

    counts: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class SaveAnswer:
    """The answer to `Save`. The step is None if the report had no `save`."""

    step: int | None


@dataclass(frozen=True)
class Remark:
    """A warning for the user. The sweep shows each text once."""

    text: str


class Ending(StrEnum):
    """The ways in which a rank can end."""

    RETURNED = "returned"
    # It has unwound in `report`, as it was told to, or after a SIGTERM.
    STOPPED = "stopped"
    RAISED = "raised"
    # Its process has ended without a word.
    CRASHED = "crashed"
    # Through no fault of the task, as with its node.
    LOST = "lost"
    # Its checkpoint is damaged, so the task never began.
    DAMAGED = "damaged"
    # It has found that it can't go on exactly from its checkpoint.
    NOT_RESTORED = "not_restored"
    # It has found that the sweep would give a wrong result.
    REFUSED = "refused"
    # Another trial has written over a file that it was about to read. With a detail, that would
    # happen again, and the sweep stops.
    OVERWRITTEN = "overwritten"


@dataclass(frozen=True)
class Result:
    """How a rank's task ended. It is the rank's last message."""

    how: Ending
    values: tuple[float, ...] | None = None
    # The error, or what was returned in place of a number.
    detail: str | None = None
    job_return: bytes | None = None
    in_save: bool = False
    # What it raised is Optuna's `TrialPruned`.
    gave_up: bool = False
    disk_full: bool = False
    # It is the user's quota that is full. Its size is unknown, so no trial can be blamed for that.
    over_quota: bool = False
    # It is the node's own disk that is full, and not the sweep's.
    node_full: bool = False
    # Slurm is ending the node's job.
    job_ends: bool = False
    # The module whose absence caused the error.
    missing: str | None = None
    # The error is one that torch gives about a card.
    from_cuda: bool = False
    out_of_gpu_memory: bool = False
    # Its card takes only one process, and had another.
    card_taken: bool = False
    rank: int = 0
    # The seconds that the task waited for the driver after its last report.
    waited: float = 0.0
    # When the rank was gone, by the driver's clock.
    time: float = 0.0


@dataclass(frozen=True)
class Recorded:
    """Every report up to this step is in the journal, and the scheduler lets the trial go on."""

    step: int


@dataclass(frozen=True)
class Save:
    """Save now, in the report that is waiting."""


@dataclass(frozen=True)
class Stop:
    """Unwind the task in its current or next report."""

    save: bool = False


@dataclass(frozen=True)
class Leave:
    """Save and unwind in the next report that can save and is not the last."""


@dataclass(frozen=True)
class LeaveAnswer:
    """The answer to `Leave`: the checkpoint is written, and the task unwinds."""


# What rank 0 says while it runs. A fact only has to be journaled, whoever runs the trial.
Fact = StepReport | ClosingMetrics | Delivery | NoRestarts | MemoryPeak | WorkerLimit | Remark
Message = Fact | SaveAnswer | LeaveAnswer


def frame(message: object) -> bytes:
    """The bytes that `receive` reads as this message."""
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def receive(channel: socket.socket) -> Any:
    """The next message; EOFError once the other side is gone."""
    (size,) = HEADER.unpack(_read(channel, HEADER.size))
    return pickle.loads(_read(channel, size))


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        try:
            chunk = channel.recv(size - len(data))
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        data += chunk
    return data
