"""Asks a running sweep to stop, to cancel a trial or to change, for the page and the commands."""

import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.events import Steered
from hetero.record.files import LAUNCHER_CODE
from hetero.record.manifest import MANIFEST
from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.record.requests import (
    Driver,
    Request,
    SteerRequest,
    StopRequest,
    read_driver,
    send,
    take_refusal,
)
from hetero.record.state import SweepState, read_state
from hetero.views.finding import check_is_sweep, check_not_withdrawn, reading
from hetero.views.wording.phrases import how_to_resume
from hetero.views.wording.steering import describe_change, describe_steering

# A driver takes the folder's lock an instant before it announces itself.
_ANNOUNCE_SECONDS = 1.0
# A shared file system may show the driver a new file only after a minute.
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.1
_WHY_NOT_RUNNING = {Liveness.FINISHED: "it is finished", Liveness.STOPPED: "it has stopped already"}
# What to do instead, about a sweep that isn't running.
_Advice = Callable[[Path, SweepState, Liveness], str]


@dataclass(frozen=True)
class Asked:
    """A request that has been written."""

    driver: Driver
    # It is gone once the driver has read it.
    file: Path

    @property
    def has_left(self) -> bool:
        """Whether that driver no longer runs."""
        return read_driver(self.file.parent.parent, may_wait=True) != self.driver

    def describe_silence(self) -> str:
        how_far = "hasn't read the request" if self.file.exists() else "hasn't finished with it"
        return (
            f"After {_PATIENCE_SECONDS} s the driver ({self.driver}) {how_far}. It may be "
            "suspended. The request stands for as long as that driver runs."
        )


def wait(condition: Callable[[], bool], seconds: float | None = None) -> bool:
    deadline = time.monotonic() + (seconds or _PATIENCE_SECONDS)
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def ask_to_stop(folder: Path, trial: int | None) -> Asked:
    """Writes the request and doesn't wait for its effect."""
    with reading(folder):
        driver = _find_driver(folder, _how_to_carry_on)
        if trial is not None:
            _check_trial(folder, read_state(folder), trial)
    return _send(folder, driver, StopRequest(trial))


def describe_stop(trial: int | None) -> str:
    if trial is None:
        return "Asked the sweep to stop. Its running trials save first."
    return f"Asked the sweep to cancel trial {trial}."


def steer(folder: Path, request: SteerRequest) -> list[str]:
    """Has the driver make the change, and says what it has come to. Raises the driver's refusal."""
    with reading(folder):
        driver = _find_driver(folder, partial(_how_to_change, request))
        reader = SweepReader(folder)
        reader.read()
    if (
        reader.state.has_launched
        and reader.state.launch.format < 3
        and reader.state.outcome is None
    ):
        raise UsageError(
            "An earlier release of hetero runs this sweep, and can't be steered. Stop it, and use "
            "hetero resume."
        )
    asked = _send(folder, driver, request)
    event = _answer(asked, reader)
    if event is None:
        raise UsageError(_why_not_running(folder, partial(_how_to_change, request)))
    return [f"Steered the sweep in {folder}: {describe_change(event)}.", *describe_steering(event)]


def _answer(asked: Asked, reader: SweepReader) -> Steered | None:
    """None if the driver has left without one."""
    found: list[Steered] = []

    def is_decided() -> bool:
        has_left = asked.has_left
        refusal = take_refusal(asked.file)
        if refusal:
            raise UsageError(f"{refusal}\nThe sweep wasn't changed.")
        reader.read()
        found.extend(one for one in reader.state.steerings if one.request == asked.file.stem)
        return has_left or bool(found)

    if not wait(is_decided):
        raise UsageError(asked.describe_silence())
    return found[0] if found else None


def _send(folder: Path, driver: Driver, request: Request) -> Asked:
    try:
        return Asked(driver, send(folder, driver, request))
    except FileNotFoundError:
        raise UsageError(f"The sweep in {folder} is not running: it has just ended.") from None
    except OSError as error:
        raise UsageError(f"The request can't be written into {folder}: {error.strerror}.") from None


def _find_driver(folder: Path, advice: _Advice) -> Driver:
    deadline = time.monotonic() + _ANNOUNCE_SECONDS
    while (driver := read_driver(folder, may_wait=True)) is None:
        if not driver_is_running(folder):
            raise UsageError(_why_not_running(folder, advice))
        if time.monotonic() > deadline:
            raise UsageError(
                f"The driver in {folder} doesn't read requests now. Try again, or stop it with "
                "Ctrl-C or SIGTERM."
            )
        time.sleep(0.05)
    return driver


def _why_not_running(folder: Path, advice: _Advice) -> str:
    if (folder / LAUNCHER_CODE).is_dir() and not (folder / MANIFEST).exists():
        return (
            f"{folder} holds jobs of hetero's launcher. Another sweeper drives them, and reads no "
            "requests. Stop it with Ctrl-C or SIGTERM."
        )
    check_is_sweep(folder)
    reader = SweepReader(folder)
    liveness = reader.catch_up()
    # Where the lock can't be tested, the driver's silence is what says that it has died.
    why = _WHY_NOT_RUNNING.get(liveness, "its driver died")
    instead = advice(folder, reader.state, liveness)
    return f"The sweep in {folder} is not running: {why}. {instead}".strip()


def _how_to_carry_on(folder: Path, state: SweepState, liveness: Liveness) -> str:
    return "" if liveness == Liveness.FINISHED else f"To carry on: {how_to_resume(folder, state)}"


def _how_to_change(
    request: SteerRequest, folder: Path, state: SweepState, liveness: Liveness
) -> str:
    """A resume takes the same overrides, but for a `where` that trials of the sweep don't meet."""
    by_name = {line.partition("=")[0].split(".")[-1]: line for line in request.overrides}
    narrows = not by_name.get("where", "=[]").endswith("=[]")
    words = [line for name, line in by_name.items() if name != "where" or not narrows]
    if narrows and liveness == Liveness.FINISHED and "n_trials" not in by_name:
        words.append("hydra.sweeper.n_trials=MORE")
    if request.finish:
        words += ["--finish", *request.finish]
    flag = "--extend" if "enqueue" in by_name else ""
    command = how_to_resume(folder, state, flag, shlex.join(words))
    if narrows:
        return f"Resume it, and then steer its where: {command}"
    return f"To change it, resume it: {command}"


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
