"""The statuses and reasons that the journal records. Each value is the journal's spelling."""

from enum import Enum


class StrEnum(str, Enum):
    """As `enum.StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class Status(StrEnum):
    """Of a trial. The last four are of an unfinished one, and never in an `ended` event."""

    COMPLETED = "completed"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    CANCELLED = "cancelled"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"


class Outcome(StrEnum):
    """How a launch ends. All but the first two are also reasons for it to halt early."""

    DONE = "done"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    OUT_OF_TIME = "out_of_time"
    FAILING = "failing"
    DISK_FULL = "disk_full"
    NODES_LOST = "nodes_lost"
    # To go on would give a wrong result, or lose work. The `halting` event has the cause.
    REFUSED = "refused"


class StopReason(StrEnum):
    """Why an attempt has ended, when its trial is to go on."""

    MOVED = "moved"
    MOVE_UNDONE = "move_undone"
    OUT_OF_MEMORY = "out_of_memory"
    # It has failed, and its card may be at fault.
    IN_DOUBT = "in_doubt"
    BAD_CARD = "bad_card"
    # Its card takes only one process, and had another.
    CARD_TAKEN = "card_taken"
    RETRY = "retry"
    LOST = "lost"
    PREEMPTED = "preempted"
    # Its node reached its time limit, with nothing saved there.
    EXPIRED = "expired"
    DAMAGED = "damaged"
    # Its task can't go on exactly from the checkpoint, and so begins again.
    NOT_RESTORED = "not_restored"
    # Another trial has written over a file that it was about to read, so it begins again.
    OVERWRITTEN = "overwritten"
    PAUSED = "paused"
    # A run with less than the last budget has come to its end.
    SCORED = "scored"
    CLONED = "cloned"
    # The launch halts. These are spelled as its `Outcome`.
    INTERRUPTED = "interrupted"
    OUT_OF_TIME = "out_of_time"
    FAILING = "failing"
    DISK_FULL = "disk_full"
    NODES_LOST = "nodes_lost"
    REFUSED = "refused"


class Judgement(StrEnum):
    """What a search that gives its reasons has decided for a trial."""

    PAUSE = "pause"
    RESUME = "recall"
    DROP = "drop"


class FinishReason(StrEnum):
    """Why a trial runs to its end, whatever its values on the way."""

    ASKED = "asked"
    ENQUEUED = "enqueued"
    # The search would not have gone on with it, and checks itself.
    AUDIT = "audit"
    # The search has dropped it, and now expects it to win.
    PROMISING = "promising"


class JobState(StrEnum):
    """Of a batch job that is to become a node."""

    PENDING = "pending"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"
