"""`hetero logs`: what a trial has printed, byte for byte but for secrets."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.files import log_file
from hetero.record.masking import JOB_CONFIG, learn_file
from hetero.record.reader import SweepReader, driver_is_running
from hetero.record.state import SweepState
from hetero.record.trial import TrialState
from hetero.secrets import Secrets
from hetero.text import count, say, some_of
from hetero.views.finding import check_is_sweep, check_not_withdrawn, reading

_POLL_SECONDS = 0.2
_PIECE_BYTES = 1 << 16


def show_log(folder: Path, number: int, rank: int = 0, follow: bool = False) -> None:
    """Prints it. With `follow`, goes on until the trial or its sweep has ended, or Ctrl-C."""
    with reading(folder), suppress(KeyboardInterrupt):
        try:
            _show(folder, number, rank, follow)
        except BrokenPipeError:  # as with `| head`. Python would flush the stream again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show(folder: Path, number: int, rank: int, follow: bool) -> None:
    if not driver_is_running(folder):
        check_is_sweep(folder)
    reader = SweepReader(folder)
    state = reader.state
    reader.catch_up()
    while follow and reader.expects_more and _is_to_come(state, number):
        time.sleep(_POLL_SECONDS)
        reader.catch_up()
    trial = _trial(folder, state, number)
    log = log_file(folder / trial.folder, rank)
    if rank and trial.workers and rank >= trial.workers and not log.exists():
        has = count(trial.workers, "worker")
        raise UsageError(f"--rank is {rank}, but trial {number} has {has}, counted from 0.")
    _tell_of_sharing(state, trial)
    learn_file(reader.secrets, folder / trial.folder / JOB_CONFIG)
    offset = _copy(log, 0, reader.secrets)
    while follow and reader.expects_more and not trial.status:
        time.sleep(_POLL_SECONDS)
        # In this order, a trial that ends in between has left its last lines to be read.
        reader.catch_up()
        offset = _copy(log, offset, reader.secrets)
    if not offset:
        say(f"hetero: {_why_empty(trial, log)}", error=True)
    if follow and not trial.status:
        why = "the sweep's driver died" if state.driver_died else "the sweep has stopped"
        say(f"hetero: {why} before trial {number} ended.", error=True)


def _is_to_come(state: SweepState, number: int) -> bool:
    planned = state.launch.n_trials
    return number >= state.next_number and (planned is None or number < planned)


def _trial(folder: Path, state: SweepState, number: int) -> TrialState:
    if number in state.trials:
        return state.trials[number]
    check_not_withdrawn(state, number)
    there = f"{min(state.trials)} to {max(state.trials)}" if state.trials else "none"
    raise UsageError(
        f"The sweep in {folder} has no trial {number}. Its trials so far are: {there}."
    )


def _tell_of_sharing(state: SweepState, trial: TrialState) -> None:
    sharing = [str(other.number) for other in state.trials.values() if other.folder == trial.folder]
    if len(sharing) > 1:
        say(f"hetero: trials {some_of(sharing)} share a job folder, and so this log.", error=True)


def _copy(log: Path, offset: int, secrets: Secrets) -> int:
    """Prints the file from `offset` on, and gives the offset of its end."""
    try:
        file = log.open("rb")
    except FileNotFoundError:
        return offset
    with file:
        file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
        while lines := file.readlines(_PIECE_BYTES):
            text = secrets.mask(b"".join(lines).decode(errors="surrogateescape"))
            sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
        return file.tell()


def _why_empty(trial: TrialState, log: Path) -> str:
    if log.exists():
        why = "has printed nothing" if trial.status else "has printed nothing yet"
    elif not trial.attempts:
        why = "never started" if trial.status else "has yet to start"
    else:
        why = f"has no log: {log} doesn't exist"
    return f"trial {trial.number} {why}."
