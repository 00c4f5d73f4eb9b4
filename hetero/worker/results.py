"""Turns what a task returned or raised into its rank's `Result`."""

import contextlib
import errno
import os
import pickle
import re
import reprlib
import subprocess
import sys
import traceback
from dataclasses import replace
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import ListConfig

from hetero.cards.cuda import OUT_OF_MEMORY, TAKEN
from hetero.errors import with_causes
from hetero.internals.hydra import returned_by
from hetero.record.files import DiskFull, is_failed_write, lack_named_by, lack_of_room, stays_full
from hetero.worker.descendant_client import torchrun_id
from hetero.worker.link import Link
from hetero.worker.messages import Ending, Result
from hetero.worker.pickling import dump
from hetero.worker.reporting import as_number, get_context

_ABOUT_A_CARD = re.compile(r"\b(cuda|cudnn|cublas|nccl|nvidia|gpu)|kernel image", re.IGNORECASE)
_SHOWN_BEFORE_A_HINT = 150
_LONGEST_ERROR = 2000
_CALLERS = ("hydra.core.utils", "hetero.worker.")

_LIGHTNING = (
    "Lightning needs devices * num_nodes to equal hydra.sweeper.resources.workers. Set that, or "
    "use devices: ${hetero:local_world_size}."
)
_ONE_PROCESS = (
    "If the script starts its own ranks, or takes a set RANK to mean DDP, set "
    "hydra.sweeper.resources.runner=process."
)
_FIXED_PORT = "Trials run side by side, so their ranks can't meet on a fixed port."
_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|accelerate\W+launch|deepspeed")


class TaskExit(Exception):
    """Stands in for `sys.exit` and the like, which would skip Hydra's `on_job_end`.

    Job folders hold pickles of it, so it must keep its name and its module.
    """


def describe_error(error: BaseException) -> str:
    """The error's type and message, at a length that a record can bear."""
    kind = "" if isinstance(error, TaskExit) else f"{type(error).__name__}: "
    try:
        text = f"{kind}{str(error).strip()}".removesuffix(": ")
    except Exception:
        return f"{kind}its message can't be shown"
    if len(text) <= _LONGEST_ERROR:
        return text
    # One that quotes a child's traceback has the cause at its end.
    half = (_LONGEST_ERROR - len(" ... ")) // 2
    return f"{text[:half]} ... {text[-half:]}"


def failure(error: BaseException, in_task: bool = True) -> Result:
    """The result after this error. A disk that was full for a moment is excused."""
    detail = describe_error(error)
    folder = get_context().folder
    named = lack_named_by(error)
    lack = lack_of_room(folder)
    if errno.EDQUOT in (named, lack):
        detail = detail if named == errno.EDQUOT else f"Disk quota exceeded ({detail})"
        return Result(Ending.RAISED, detail=detail, disk_full=True, over_quota=True)
    met_no_room = lack or is_failed_write(error) or (named and not in_task)
    full = isinstance(error, DiskFull) or bool(lack and stays_full(folder))
    if met_no_room and not full:
        return Result(Ending.LOST, detail=f"the disk was full for a moment ({detail})")
    said = _whole_text(error)
    return Result(
        Ending.RAISED,
        detail=detail,
        disk_full=full,
        missing=_missing_module(error),
        from_cuda=_is_from_cuda(error, detail),
        out_of_gpu_memory=bool(OUT_OF_MEMORY.search(said)),
        card_taken=bool(TAKEN.search(said)),
    )


def _whole_text(error: BaseException) -> str:
    """All that the error and those behind it say, with the captured output of a failed command."""
    lines = []
    for each in with_causes(error):
        lines += traceback.format_exception_only(each)
        if isinstance(each, subprocess.CalledProcessError):
            lines += [str(each.stdout), str(each.stderr)]
    return "\n".join(lines)


def _is_from_cuda(error: BaseException, detail: str) -> bool:
    """Whether torch has raised it about a card.

    Most of torch's errors come from C++, with no frame of its own in the traceback.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_torch = bool(frames) and str(frames[-1].f_globals.get("__name__")).startswith("torch.cuda")
    return in_torch or ("torch" in sys.modules and bool(_ABOUT_A_CARD.search(detail)))


def _gives_up(error: BaseException) -> bool:
    """Whether it is Optuna's `TrialPruned`. Optuna isn't imported to find that out."""
    exceptions = sys.modules.get("optuna.exceptions")
    return exceptions is not None and isinstance(error, exceptions.TrialPruned)


def result_of(job: JobReturn, link: Link) -> Result:
    """The result of a job that Hydra has run. Prints its error, and warns of any that is hidden."""
    returned = returned_by(job)
    failed = job.status == JobStatus.FAILED
    if failed and _gives_up(returned) and not link.stopped:
        return Result(Ending.RAISED, detail=describe_error(returned), gave_up=True)
    if failed and not link.stopped_a_child:
        with contextlib.suppress(OSError):
            print(f"Error executing job with overrides: {job.overrides}", file=sys.stderr)
            _print_task_error(returned)
    if link.save_error and (failed or link.stopped):
        error = link.save_error if link.stopped else returned
        return replace(failure(error), in_save=True)
    if link.stopped:
        if failed and not link.stopped_a_child:
            link.remark(f"A task that was being stopped raised {describe_error(returned)}")
        return Result(Ending.STOPPED, detail="SIGTERM" if link.signalled else None)
    return _with_hint(failure(returned), returned, link) if failed else of_return(returned)


def _print_task_error(error: BaseException) -> None:
    """Prints its traceback from the task's own frame on, without those that called the task."""
    trace = error.__traceback__
    while trace and str(trace.tb_frame.f_globals.get("__name__")).startswith(_CALLERS):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace or error.__traceback__)


def _with_hint(result: Result, error: BaseException, link: Link) -> Result:
    """Adds any hint to the error's first line.

    Most views show only that line, and only the start of a long one.
    """
    hint = _hint_for(error)
    if hint is None:
        return result
    first, newline, rest = str(result.detail).partition("\n")
    if len(first) > _SHOWN_BEFORE_A_HINT:
        link.remark(f"A trial has failed with {type(error).__name__}. {hint}")
    return replace(result, detail=f"{first.rstrip('.')}. {hint}{newline}{rest}")


def of_return(returned: Any) -> Result:
    """The result of a task that has returned this: its numbers, or else what it looks like."""
    try:
        several = isinstance(returned, list | tuple | ListConfig)
        several |= bool(getattr(returned, "ndim", 0) == 1)
        numbers = [as_number(item) for item in (returned if several else [returned])]
        if numbers and None not in numbers:
            return Result(Ending.RETURNED, values=tuple(number or 0.0 for number in numbers))
        return Result(Ending.RETURNED, detail=reprlib.repr(returned))
    except Exception:  # an object's own methods can raise anything
        return Result(Ending.RETURNED, detail=f"an object of type {type(returned).__name__}")


def pickled_job(job: JobReturn, result: Result) -> bytes:
    """Hydra's `JobReturn`, for the driver. One that can't travel becomes a failure that says so."""
    try:
        pickled = dump(job)
        pickle.loads(pickled)  # an exception with its own __init__ can fail only here
    except Exception as error:
        reason = result.detail if job.status == JobStatus.FAILED else None
        job.status = JobStatus.FAILED
        job.return_value = RuntimeError(reason or f"The return value can't be pickled: {error}")
        return dump(job)
    return pickled


def _missing_module(error: BaseException | None) -> str | None:
    """The module whose absence is the cause. Hydra's `instantiate` wraps that in two errors."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, ModuleNotFoundError):
            return error.name
        seen.add(id(error))
        error = error.__cause__
    return None


def _hint_for(error: BaseException) -> str | None:
    """What to set, for the errors that come from how a trial's processes were started."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames]

    def came_through(function: str) -> bool:
        return any(place.endswith(function) for place in places)

    if came_through("torchelastic.validate_settings"):
        return _LIGHTNING
    joins = came_through("distributed_c10d.init_process_group")
    spawns = came_through("multiprocessing.spawn.start_processes")
    if isinstance(error, subprocess.CalledProcessError) and _LAUNCHER.search(str(error.cmd)):
        spawns = True
    is_a_rank = torchrun_id() is not None
    if is_a_rank and (spawns or (joins and os.environ.get("WORLD_SIZE") == "1")):
        return _ONE_PROCESS
    return _FIXED_PORT if (joins or spawns) and "EADDRINUSE" in str(error) else None
