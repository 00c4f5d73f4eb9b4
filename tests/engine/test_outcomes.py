from dataclasses import replace

import pytest

from hetero.config.settings import Settings
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import (
    MAX_LOSSES,
    End,
    Requeue,
    conclude,
)
from hetero.record.statuses import Status, StopReason
from hetero.record.trial import TrialState
from hetero.search.interface import TrialSchedule
from hetero.worker.messages import Ending, Result

RAISED, LOST = Result(Ending.RAISED, detail="ValueError: no"), Result(Ending.LOST, detail="gone")


@pytest.mark.parametrize(
    ("result", "verdict", "history", "expected"),
    [
        (RAISED, None, {}, Requeue(StopReason.RETRY, "ValueError: no")),
        (RAISED, None, {"retries": 1}, End(Status.FAILED, error="ValueError: no")),
        (LOST, None, {"retries": 1}, Requeue(StopReason.LOST, "gone")),
        (LOST, None, {"losses": MAX_LOSSES}, End(Status.FAILED, error="gone, 6 times")),
        (LOST, Requeue(StopReason.MOVED), {}, Requeue(StopReason.MOVED, "gone")),
        (
            Result(Ending.STOPPED),
            None,
            {},
            Requeue(StopReason.LOST, "it was stopped, and the sweep didn't hear why"),
        ),
        (RAISED, End(Status.PRUNED), {}, End(Status.PRUNED)),
        (RAISED, Requeue(StopReason.MOVED), {}, Requeue(StopReason.MOVED, "ValueError: no")),
        (
            replace(RAISED, in_save=True),
            Requeue(StopReason.MOVED),
            {},
            Requeue(StopReason.RETRY, "ValueError: no"),
        ),
        (
            Result(Ending.DAMAGED, detail="cut"),
            None,
            {"retries": 1},
            Requeue(StopReason.DAMAGED, "cut"),
        ),
        (Result(Ending.RETURNED, (0.0,)), End(Status.TIMED_OUT), {}, End(Status.COMPLETED, (0.0,))),
        (
            Result(Ending.RETURNED, (0.0,)),
            Requeue(StopReason.INTERRUPTED),
            {},
            End(Status.COMPLETED, (0.0,)),
        ),
        (Result(Ending.RETURNED, (1e999,)), None, {}, End(Status.DIVERGED, (1e999,))),
        (
            Result(Ending.RAISED, detail="full", disk_full=True),
            None,
            {},
            Requeue(StopReason.DISK_FULL, "full"),
        ),
    ],
)
def test_what_an_attempts_end_means_for_its_trial(result, verdict, history, expected):
    trial = TrialState(0, {}, {}, [], "0", 0, **history)
    assert (
        conclude(trial, result, verdict, LoopOptions((), Settings(retries=1)), TrialSchedule())
        == expected
    )
