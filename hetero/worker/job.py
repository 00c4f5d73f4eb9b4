"""Runs Hydra's job in a rank.

The user's script runs again from its top, so that its imports, resolvers, structured configs and
globals are there without being pickled. Where its `@hydra.main` would start the sweep, the one job
runs instead, and the process ends.
"""

import contextlib
import functools
import os
import pickle
import reprlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import ListConfig, OmegaConf

from hetero.internals.hydra import callbacks_of, frozen_sources, intercept_main, returned_by
from hetero.record.files import DiskFull, is_full
from hetero.worker import imports
from hetero.worker.context import get_context
from hetero.worker.link import Link
from hetero.worker.messages import RankSpec, Result, dump
from hetero.worker.reporting import Stopped, as_number

Finish = Callable[[Result], NoReturn]


class TaskExit(Exception):
    """Stands in for `sys.exit` and the like, which would skip Hydra's `on_job_end`."""


def warm_up() -> None:
    """Load in the template what every job would load: Hydra's plugins and the two grammars."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.plugins import Plugins

    Plugins.instance()
    OverridesParser.create().parse_overrides(["a.b=0.1"])
    OmegaConf.to_yaml(OmegaConf.create({"a": "x/${oc.select:b.c,1}/${d}", "d": 1}), resolve=True)


def run(spec: RankSpec, link: Link, finish: Finish) -> NoReturn:
    program = spec.program
    if program.script is None:
        assert program.task and program.hydra_state
        Singleton.set_state(pickle.loads(program.hydra_state))
        setup_globals()
        running = GlobalHydra.instance().hydra
        loader = running.config_loader if running else None
        finish(_run_job(spec, link, pickle.loads(program.task), loader))

    intercept_main(
        lambda task: task_name(task) == program.task_name,
        lambda task, loader: finish(_run_job(spec, link, task, loader)),
    )
    with frozen_sources(program.snapshot):
        imports.run_main(program.script, program.module)
    raise RuntimeError(
        f"{program.script} ended without calling its @hydra.main function {program.task_name}. "
        "Every trial runs the script from its top, so it must reach that call each time."
    )


def task_name(task: Any) -> str:
    return str(getattr(task, "__qualname__", type(task).__qualname__))


def failure(error: BaseException) -> Result:
    kind = "" if isinstance(error, TaskExit) else f"{type(error).__name__}: "
    detail = f"{kind}{str(error).strip()}".removesuffix(": ")
    full = isinstance(error, DiskFull) or is_full(get_context().folder)
    return Result("raised", detail=detail[:2000], disk_full=full, missing=_missing_module(error))


def _missing_module(error: BaseException | None) -> str | None:
    """Hydra's `instantiate` wraps the error in two of its own."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    return error.name if error else None


def _run_job(spec: RankSpec, link: Link, task: Any, loader: Any) -> Result:
    @functools.wraps(task)
    def contained(config: Any) -> Any:
        try:
            returned = task(config)
            link.returned(_returned(returned))
            return returned
        except Stopped:
            return None
        except SystemExit as error:
            # Ray Train answers a stop with an exit of its own.
            if error.code in (0, None) or link.stopped:
                return None
            raise TaskExit(f"the task called sys.exit({error.code!r})") from error
        except Exception:
            raise
        except BaseException as error:
            raise TaskExit(f"{type(error).__name__} ended the task") from error

    config = pickle.loads(spec.config)
    context = HydraContext(config_loader=loader, callbacks=_callbacks(spec, config))
    _follow_paths(config, spec)
    if spec.context.rank:
        # Rank 0 speaks for the job: the others would write the same files at the same moment.
        config.hydra.output_subdir = None
    if hasattr(context, "execution_whitelist"):
        context.execution_whitelist = pickle.loads(spec.program.whitelist)
    try:
        job = run_job(contained, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    except Exception as error:  # not the task's, such as from a bad logging config
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return failure(error)
    result = _result(job, link)
    return replace(result, job_return=_pickled(job, result)) if spec.wants_job_return else result


def _follow_paths(config: Any, spec: RankSpec) -> None:
    """On a node that works on copies of the project or the sweep's folder."""
    if spec.sweep_folder:
        subdir = os.path.relpath(spec.context.folder, spec.sweep_folder)
        config.hydra.sweep.dir = spec.sweep_folder.replace("${", "\\${")
        config.hydra.sweep.subdir = subdir.replace("${", "\\${")
    if not os.path.isdir(config.hydra.runtime.cwd):
        config.hydra.runtime.cwd = spec.program.cwd


def _callbacks(spec: RankSpec, config: Any) -> Any:
    """The driver's own, which know what `on_multirun_start` told them, if they can travel."""
    if spec.context.rank:
        return callbacks_of(None)
    return pickle.loads(spec.program.callbacks) if spec.program.callbacks else callbacks_of(config)


def _result(job: JobReturn, link: Link) -> Result:
    returned = returned_by(job)
    if job.status == JobStatus.FAILED:
        with contextlib.suppress(OSError):
            print(f"Error executing job with overrides: {job.overrides}", file=sys.stderr)
            traceback.print_exception(returned)
    if link.stopped:
        return Result("stopped", detail="SIGTERM" if link.signalled else None)
    if job.status == JobStatus.FAILED:
        return failure(returned)
    return _returned(returned)


def _returned(returned: Any) -> Result:
    several = isinstance(returned, list | tuple | ListConfig) or getattr(returned, "ndim", 0) == 1
    numbers = [as_number(item) for item in (returned if several else [returned])]
    if numbers and None not in numbers:
        return Result("returned", values=tuple(number or 0.0 for number in numbers))
    return Result("returned", detail=reprlib.repr(returned))


def _pickled(job: JobReturn, result: Result) -> bytes:
    try:
        pickled = dump(job)
        pickle.loads(pickled)  # an exception with its own __init__ can fail only here
    except Exception as error:
        reason = result.detail if job.status == JobStatus.FAILED else None
        job.status = JobStatus.FAILED
        job.return_value = RuntimeError(reason or f"The return value can't be pickled: {error}")
        return dump(job)
    return pickled
