"""`hetero stop`: makes the request, and waits until it has had its effect."""

import time
from collections.abc import Callable
from pathlib import Path

from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.record.requests import read_driver
from hetero.record.statuses import Status
from hetero.text import say
from hetero.views.steering import Asked, ask
from hetero.views.wording.phrases import how_to_resume

# A shared file system may show the driver a new file only after a minute.
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.1


def stop(folder: Path, trial: int | None) -> int:
    """Asks, waits, and gives the exit status. Ctrl-C ends the wait, and the request stands."""
    asked = ask(folder, trial)
    say(asked.sentence)
    try:
        if trial is None:
            return _wait_for_sweep(folder, asked)
        return _wait_for_trial(folder, asked, trial)
    except KeyboardInterrupt:
        return 130


def _wait_for_sweep(folder: Path, asked: Asked) -> int:
    if not _wait(lambda: _has_left(folder, asked)):
        return _give_up(asked)
    _wait(lambda: not driver_is_running(folder), seconds=1)  # it gives up the lock last
    reader = SweepReader(folder)
    liveness = reader.catch_up()
    state = reader.state
    if not state.has_launched:
        say("The sweep has stopped before its first trial.")
    elif liveness == Liveness.FINISHED:
        say("The sweep is finished.")
    else:
        say(f"The sweep has stopped. To carry on:\n  {how_to_resume(folder, state)}")
    return 0


def _wait_for_trial(folder: Path, asked: Asked, number: int) -> int:
    reader = SweepReader(folder)
    state = reader.state

    def is_decided() -> bool:
        has_left = _has_left(folder, asked)
        reader.read()
        return has_left or number not in state.trials or bool(state.trials[number].status)

    if not _wait(is_decided):
        return _give_up(asked)
    trial = state.trials.get(number)
    if trial and (trial.status == Status.CANCELLED or trial.cancelling):
        say(f"Trial {number} is cancelled.")
        return 0
    if trial and trial.status:
        say(f"Trial {number} has ended first: its status is {trial.status}.")
        return 0
    say(f"hetero: the sweep has stopped before it cancelled trial {number}.", error=True)
    return 1


def _has_left(folder: Path, asked: Asked) -> bool:
    return read_driver(folder, may_wait=True) != asked.driver


def _wait(condition: Callable[[], bool], seconds: float | None = None) -> bool:
    deadline = time.monotonic() + (seconds or _PATIENCE_SECONDS)
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _give_up(asked: Asked) -> int:
    how_far = "hasn't read the request" if asked.file.exists() else "hasn't finished with it"
    say(
        f"hetero: after {_PATIENCE_SECONDS} s the driver ({asked.driver}) {how_far}. It may be "
        "suspended. The request stands for as long as that driver runs.",
        error=True,
    )
    return 1
