"""Asks a running sweep to stop, or to cancel a trial. The page and `hetero stop` share it."""

import time
from dataclasses import dataclass
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.files import LAUNCHER_CODE
from hetero.record.manifest import MANIFEST
from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.record.requests import Driver, read_driver, send
from hetero.record.state import SweepState, read_state
from hetero.views.finding import check_is_sweep, check_not_withdrawn, reading
from hetero.views.wording.phrases import how_to_resume

# A driver takes the folder's lock an instant before it announces itself.
_ANNOUNCE_SECONDS = 1.0


@dataclass(frozen=True)
class Asked:
    """A request that has been written, with the sentence that tells the user so."""

    driver: Driver
    # It is gone once the driver has read it.
    file: Path
    sentence: str


def ask_to_stop(folder: Path, trial: int | None) -> str:
    """Writes the request and doesn't wait for its effect. Gives a sentence for the user."""
    return ask(folder, trial).sentence


def ask(folder: Path, trial: int | None) -> Asked:
    with reading(folder):
        driver = _find_driver(folder)
        if trial is not None:
            _check_trial(folder, read_state(folder), trial)
    try:
        file = send(folder, driver, trial)
    except FileNotFoundError:
        raise UsageError(f"The sweep in {folder} is not running: it has just ended.") from None
    except OSError as error:
        raise UsageError(f"The request can't be written into {folder}: {error.strerror}.") from None
    if trial is None:
        return Asked(driver, file, "Asked the sweep to stop. Its running trials save first.")
    return Asked(driver, file, f"Asked the sweep to cancel trial {trial}.")


def _find_driver(folder: Path) -> Driver:
    deadline = time.monotonic() + _ANNOUNCE_SECONDS
    while (driver := read_driver(folder, may_wait=True)) is None:
        if not driver_is_running(folder):
            raise UsageError(_why_not_running(folder))
        if time.monotonic() > deadline:
            raise UsageError(
                f"The driver in {folder} doesn't read requests now. Try again, or stop it with "
                "Ctrl-C or SIGTERM."
            )
        time.sleep(0.05)
    return driver


def _why_not_running(folder: Path) -> str:
    if (folder / LAUNCHER_CODE).is_dir() and not (folder / MANIFEST).exists():
        return (
            f"{folder} holds jobs of hetero's launcher. Another sweeper drives them, and reads no "
            "requests. Stop it with Ctrl-C or SIGTERM."
        )
    check_is_sweep(folder)
    reader = SweepReader(folder)
    liveness = reader.catch_up()
    start = f"The sweep in {folder} is not running"
    if liveness == Liveness.FINISHED:
        return f"{start}: it is finished."
    # Where the lock can't be tested, the driver's silence is what says that it has died.
    why = "it has stopped already" if liveness == Liveness.STOPPED else "its driver died"
    return f"{start}: {why}. To carry on: {how_to_resume(folder, reader.state)}"


def _check_trial(folder: Path, state: SweepState, number: int) -> None:
    if not (folder / MANIFEST).exists() or not state.trials:
        raise UsageError(f"The sweep in {folder} is starting, and has no trial {number} yet.")
    check_not_withdrawn(state, number)
    if number not in state.trials:
        raise UsageError(
            f"The sweep in {folder} has no trial {number}. So far its trials go from "
            f"{min(state.trials)} to {max(state.trials)}."
        )
    status = state.trials[number].status
    if status:
        raise UsageError(f"Trial {number} has ended already: its status is {status}.")
    if state.launch.engine == "tuner":
        raise UsageError(
            "hydra.sweeper.engine is tuner, which can't cancel one trial. Stop the sweep, and "
            "resume it with hydra.sweeper.engine=queue."
        )
