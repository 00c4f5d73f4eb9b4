"""Asks a running sweep to stop, or to cancel a trial. The page and `hetero stop` share it."""

import time
from dataclasses import dataclass
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.files import LAUNCHER_CODE
from hetero.record.manifest import MANIFEST
from hetero.record.reader import driver_is_running
from hetero.record.requests import Listener, read_listener, send
from hetero.record.state import SweepState, read_state
from hetero.views.finding import check_is_sweep, check_not_withdrawn
from hetero.views.wording.phrases import how_to_resume

# A driver takes the folder's lock an instant before it announces itself.
_ANNOUNCE_SECONDS = 1.0


@dataclass(frozen=True)
class Asked:
    listener: Listener
    # It is gone once the driver has read it.
    file: Path
    sentence: str


def ask_to_stop(folder: Path, trial: int | None) -> str:
    """Writes the request and doesn't wait for its effect. Gives a sentence for the user."""
    return ask(folder, trial).sentence


def ask(folder: Path, trial: int | None) -> Asked:
    try:
        listener = _listener(folder)
        if trial is not None:
            _check_trial(folder, read_state(folder), trial)
    except OSError as error:
        raise UsageError(f"{error.filename or folder} can't be read: {error.strerror}.") from None
    try:
        file = send(folder, listener, trial)
    except FileNotFoundError:
        raise UsageError(f"The sweep in {folder} is not running: it has just ended.") from None
    except OSError as error:
        raise UsageError(f"The request can't be written into {folder}: {error.strerror}.") from None
    if trial is None:
        return Asked(listener, file, "Asked the sweep to stop. Its running trials save first.")
    return Asked(listener, file, f"Asked the sweep to cancel trial {trial}.")


def _listener(folder: Path) -> Listener:
    deadline = time.monotonic() + _ANNOUNCE_SECONDS
    while (listener := read_listener(folder)) is None:
        if not driver_is_running(folder):
            raise UsageError(_why_not_running(folder))
        if time.monotonic() > deadline:
            raise UsageError(
                f"The driver in {folder} doesn't read requests: an earlier release of hetero is "
                "running it. Stop it with Ctrl-C or SIGTERM, and `hetero resume` will carry on "
                "with this release."
            )
        time.sleep(0.05)
    return listener


def _why_not_running(folder: Path) -> str:
    if (folder / LAUNCHER_CODE).is_dir() and not (folder / MANIFEST).exists():
        return (
            f"{folder} holds jobs of hetero's launcher. Another sweeper drives them, and reads no "
            "requests. Stop it with Ctrl-C or SIGTERM."
        )
    check_is_sweep(folder)
    state = read_state(folder)
    start = f"The sweep in {folder} is not running"
    if state.outcome == "done":
        return f"{start}: it is finished."
    if not state.outcome and driver_is_running(folder) is None:
        return f"{start}, or an earlier release of hetero runs it, which doesn't read requests."
    why = "it has stopped already" if state.outcome else "its driver died"
    return f"{start}: {why}. To carry on: {how_to_resume(folder, state)}"


def _check_trial(folder: Path, state: SweepState, number: int) -> None:
    if not (folder / MANIFEST).exists() or not state.trials:
        raise UsageError(f"The sweep in {folder} is starting, and has no trial {number} yet.")
    check_not_withdrawn(state, number)
    if number not in state.trials:
        raise UsageError(
            f"The sweep in {folder} has no trial {number}. So far its trials go from "
            f"{min(state.trials)} to {max(state.trials)}."
        )
    if state.launch.engine == "tuner" and not state.trials[number].status:
        raise UsageError(
            "hydra.sweeper.engine is tuner, which can't cancel one trial. Stop the sweep, and "
            "resume it with hydra.sweeper.engine=queue."
        )
    if status := state.trials[number].status:
        raise UsageError(f"Trial {number} has ended already: its status is {status}.")
