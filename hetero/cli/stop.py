"""`hetero stop`: makes the request, and waits until it has had its effect."""

from pathlib import Path

from hetero.record.reader import Liveness, SweepReader, driver_is_running
from hetero.record.statuses import Status
from hetero.text import say
from hetero.views.steering import Asked, ask_to_stop, describe_stop, wait
from hetero.views.wording.phrases import how_to_resume


def stop(folder: Path, trial: int | None) -> int:
    """Asks, waits, and gives the exit status. Ctrl-C ends the wait, and the request stands."""
    asked = ask_to_stop(folder, trial)
    say(describe_stop(trial))
    try:
        if trial is None:
            return _wait_for_sweep(folder, asked)
        return _wait_for_trial(folder, asked, trial)
    except KeyboardInterrupt:
        return 130


def _wait_for_sweep(folder: Path, asked: Asked) -> int:
    if not wait(lambda: asked.has_left):
        return _give_up(asked)
    wait(lambda: not driver_is_running(folder), seconds=1)  # it gives up the lock last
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
        has_left = asked.has_left
        reader.read()
        return has_left or number not in state.trials or bool(state.trials[number].status)

    if not wait(is_decided):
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


def _give_up(asked: Asked) -> int:
    say(f"hetero: {asked.describe_silence()}", error=True)
    return 1
