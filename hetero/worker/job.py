"""Runs Hydra's job in a rank.

The user's script runs again from its top, so that its imports, resolvers, structured configs and
globals are there without being pickled. Where its `@hydra.main` would start the sweep, the one job
runs instead, and the process ends.
"""

import contextlib
import functools
import os
import pickle
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import OmegaConf

from hetero.internals.hydra import callbacks_of, frozen_sources, intercept_main
from hetero.worker import exiting
from hetero.worker.cards import CardGuard
from hetero.worker.context import Stopped
from hetero.worker.link import Link
from hetero.worker.messages import Ending, RankSpec, Result
from hetero.worker.now import pin_now
from hetero.worker.results import (
    TaskExit,
    describe_error,
    failure,
    of_return,
    pickled_job,
    result_of,
)
from hetero.worker.script import imports, top
from hetero.worker.script.emptied_files import EmptiedFiles
from hetero.worker.script.handover import Handover
from hetero.worker.script.program import unpack_task
from hetero.worker.script.script_state import CallFinder

Finish = Callable[[Result], NoReturn]


def warm_up() -> None:
    """Load in the template what every job would load: Hydra's plugins and the two grammars."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.plugins import Plugins

    Plugins.instance()
    OverridesParser.create().parse_overrides(["a.b=0.1"])
    OmegaConf.to_yaml(OmegaConf.create({"a": "x/${oc.select:b.c,1}/${d}", "d": 1}), resolve=True)


def run(spec: RankSpec, link: Link, before_job: Callable[[], None], finish: Finish) -> NoReturn:
    """Gets to the task, by its script or its pickle, runs it, and gives `finish` the result."""
    program = spec.program
    guard = CardGuard(spec.environment, link.remark)
    top.begin(program.state, spec.rng_seed)
    if program.script is None:
        assert program.task
        task = unpack_task(program.task)
        top.end(spec.rng_seed)
        setup_globals()
        running = GlobalHydra.instance().hydra
        loader = running.config_loader if running else None
        before_job()
        finish(run_task(spec, link, guard, task, loader))

    stop = link.remark if program.state.is_of_old_sweep else link.stop_sweep
    handover = Handover(program, link.remark, stop)
    emptied = EmptiedFiles(stop)

    def arrive(task: Any, loader: Any) -> NoReturn:
        """No error may get back to Hydra or the script, which would handle it as their own."""
        try:
            if program.task_cwd and os.path.isdir(program.task_cwd):
                os.chdir(program.task_cwd)
            emptied.end_top()
            handover.settle(task)
            top.end(spec.rng_seed)
            exiting.note_threads()
            before_job()
            result = run_task(spec, link, guard, task, loader)
        except Stopped:
            result = Result(Ending.STOPPED)
        except Exception as error:
            result = _outside_the_task(error)
        finish(result)

    intercept_main(CallFinder(program.wanted, handover.matches).take_call, arrive)
    ending = "ended"
    try:
        with frozen_sources(program.snapshot):
            imports.run_main(program.script, program.module)
    except SystemExit as error:
        ending = f"called sys.exit({error.code!r})"
    raise RuntimeError(
        f"{program.script} {ending} before the call of {program.wanted.call.task} that launched "
        "the sweep. Every trial runs the script from its top, so it must reach that call each time."
    )


def _outside_the_task(error: Exception) -> Result:
    with contextlib.suppress(OSError):
        traceback.print_exception(error)
    return failure(error, in_task=False)


def run_task(spec: RankSpec, link: Link, guard: CardGuard, task: Any, loader: Any) -> Result:
    """Runs the task as a Hydra job, with its logging, folder and callbacks."""
    # Set if the task has returned, whatever Hydra does afterwards.
    own: Result | None = None

    @functools.wraps(task)
    def contained(config: Any) -> Any:
        nonlocal own
        try:
            link.task_begins()
            guard.in_task = True
            returned = task(config)
            own = of_return(returned)
            link.task_returned(returned, own)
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
        finally:
            link.task_runs = False

    config = pickle.loads(spec.config)
    context = HydraContext(config_loader=loader, callbacks=_callbacks(spec, config))
    _follow_paths(config, spec)
    pin_now(config, spec.context)
    if spec.context.rank:
        # Rank 0 speaks for the job: the others would write the same files at the same moment.
        config.hydra.output_subdir = None
    if hasattr(context, "execution_whitelist"):
        context.execution_whitelist = pickle.loads(spec.program.whitelist)
    try:
        job = run_job(contained, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    except Exception as error:  # not the task's, such as from a bad logging config or a callback
        result = _outside_the_task(error)
        if spec.wants_job_return or not (own or link.stopped):
            return result
        link.remark(
            f"A task had ended, and keeps its result, when this came: {describe_error(error)}"
        )
        return own if own and not link.stopped else Result(Ending.STOPPED)
    result = result_of(job, link)
    return replace(result, job_return=pickled_job(job, result)) if spec.wants_job_return else result


def _follow_paths(config: Any, spec: RankSpec) -> None:
    """Points the config at this node's copies of the project or the sweep's folder, if any."""
    if spec.sweep_folder:
        subdir = os.path.relpath(spec.context.folder, spec.sweep_folder)
        config.hydra.sweep.dir = spec.sweep_folder.replace("${", "\\${")
        config.hydra.sweep.subdir = subdir.replace("${", "\\${")
    if not os.path.isdir(config.hydra.runtime.cwd):
        config.hydra.runtime.cwd = os.getcwd()


def _callbacks(spec: RankSpec, config: Any) -> Any:
    """The driver's own, which know what `on_multirun_start` told them, if they can travel."""
    if spec.context.rank:
        return callbacks_of(None)
    return pickle.loads(spec.program.callbacks) if spec.program.callbacks else callbacks_of(config)
