"""One rank of one trial, from the fork to `os._exit`."""

import contextlib
import faulthandler
import io
import os
import signal
import socket
import sys
import time
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from hetero.internals.torch import join_ranks, keep_on_card, keep_undistributed
from hetero.record.checkpoints import Checkpoints
from hetero.record.code.snapshot import Snapshot
from hetero.record.code.usage import usage_file
from hetero.record.files import log_file
from hetero.worker import cards, descendant_server, exiting, job, reporting
from hetero.worker.context import Context, set_context
from hetero.worker.link import Link
from hetero.worker.messages import CheckSpec, Ending, RankSpec, Result, receive
from hetero.worker.processes import inherited, preloading
from hetero.worker.results import failure
from hetero.worker.script import imports
from hetero.worker.shared_files import watching

_NOT_FROZEN = "Trials import {}, which is not in the code snapshot, so edits of it reach them."
_NOT_PRELOADED = "preload: '{}' looks at the cards when it is imported, so each trial imports it."
# In seconds. A file's time comes from a coarser clock.
_FILE_CLOCK_LAG = 0.02
# A rank that finds its card taken holds on until the sweep's next look at the cards has seen the
# other process. Otherwise one trial after another would be sent there.
_TAKEN_SECONDS = 3.0


def run(channel: socket.socket, supervisor: socket.socket) -> NoReturn:
    """In a new fork: takes its spec from the agent, and becomes that rank or checks a card."""
    spec = receive(channel)
    if isinstance(spec, CheckSpec):
        cards.check_card(spec, channel)
    inherited.start_anew_if_needed(spec, channel, supervisor)
    serve(spec, channel, supervisor)


def serve(spec: RankSpec, channel: socket.socket, supervisor: socket.socket) -> NoReturn:
    """Runs the rank's job, sends its result, and exits."""
    channel.set_inheritable(False)
    supervisor.set_inheritable(False)
    link = Link(channel, spec)
    pid = os.getpid()

    def finish(result: Result) -> NoReturn:
        if os.getpid() == pid:  # not in a child that the task forked
            exiting.tell_of_threads(link.remark)
            if result.card_taken:
                time.sleep(_TAKEN_SECONDS)
            link.finish(result)
        exiting.exit_quickly()

    try:
        _become(spec, link)
        damage = _damage(spec)
        if damage:
            finish(Result(Ending.DAMAGED, detail=damage))
        job.run(spec, link, partial(watching.begin, spec, supervisor), finish)
    except BaseException as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        finish(failure(error, in_task=False))


def _become(spec: RankSpec, link: Link) -> None:
    """Make the fork look like a process that was started for this rank."""
    context = spec.context
    program = spec.program
    unscored = bool(context.step and spec.rules.metrics) and spec.rules.best_value is None
    number = context.trial if spec.shown_as is None else spec.shown_as
    shown = replace(context, trial=number, scores_anew=unscored)
    set_context(shown, link.best_checkpoint)
    _redirect_output(log_file(context.folder, context.rank))
    os.environ.clear()
    os.environ.update(spec.environment)
    cards.keep_to_share(spec.gpu, spec.rules.measures_memory)
    os.chdir(program.cwd)
    sys.argv = list(program.argv)
    sys.path[:] = dict.fromkeys([*program.sys_path, *sys.path])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    link.handle_sigterm()
    signal.pthread_sigmask(signal.SIG_SETMASK, set())
    inherited.limit_threads(context.cpus)
    imports.use_snapshot(program.snapshot, partial(_freeze, program.snapshot, link, time.time()))
    if spec.rules.listening:
        loaded = [*spec.config_files, *preloading.project_files_loaded]
        imports.list_usage(usage_file(context.folder, context.trial), loaded)
    for module in preloading.left_to_trials:
        link.remark(_NOT_PRELOADED.format(module))
    imports.when_imported("ray.tune", lambda tune: forward_reports(tune, spec.rules.listening))
    if "lightning_utilities.core.rank_zero" in sys.modules:
        # Lightning reads its rank when it is imported, which under `preload` was before the fork.
        sys.modules["lightning_utilities.core.rank_zero"].rank_zero_only.rank = context.rank
    if not spec.alone:
        imports.when_imported("accelerate", partial(adapt_accelerate, context))
    reporting.set_listener(link)
    descendant_server.serve(link, shown, program.snapshot)


def adapt_accelerate(context: Context, accelerate: Any) -> None:
    """Fits accelerate, and so the `Trainer`, to a trial whose ranks don't have one card each."""
    on_cards = context.accelerator == "gpu"
    if context.world_size > 1:
        join_ranks(accelerate, on_cards, context.backend)
        index = int(context.device.partition(":")[2]) if on_cards else context.local_rank
        if index != context.local_rank:
            keep_on_card(accelerate, index)
    elif on_cards and len(context.cards) > 1:
        keep_undistributed(accelerate)


def _freeze(snapshot: Snapshot, link: Link, began: float, file: str) -> None:
    """Adds a file that a task imports to the snapshot, so that later trials get the same code.

    One that has changed since this rank `began` may be the task's own output, and stays out.
    """
    with contextlib.suppress(OSError):
        if os.path.getmtime(file) < began - _FILE_CLOCK_LAG:
            snapshot.add(file)
            return
    link.remark(_NOT_FROZEN.format(file))


def _damage(spec: RankSpec) -> str | None:
    """What is wrong with the checkpoint that the task is to go on from, if anything.

    Each rank looks for itself, or it would load the checkpoint before rank 0 has finished.
    """
    context = spec.context
    if not context.checkpoint:
        return None
    found = Checkpoints(context.folder, context.trial).damage(context.step)
    return f"the checkpoint of step {context.step} is damaged: {found}" if found else None


def _redirect_output(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    # The streams are kept, since preloaded libraries have log handlers that hold them.
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True, errors="backslashreplace")
        os.dup2(output, stream.fileno())
    os.close(output)
    faulthandler.enable()


def forward_reports(tune: Any, listening: bool) -> None:
    """Makes `ray.tune.report` call hetero's. Outside Tune's sessions it would drop its metrics."""

    def report(metrics: Any = None, *, checkpoint: Any = None, **keywords: Any) -> None:
        if not listening:
            raise RuntimeError(
                "Under the hetero launcher, only the task's return value reaches the sweeper. To "
                "have reports recorded, use hydra/sweeper=hetero, with hetero.report."
            )
        if checkpoint is not None or keywords:
            raise TypeError(
                "Under hetero, ray.tune.report takes only a dict of metrics. For checkpoints use "
                "hetero.report(metrics, save=...) and hetero.get_context().checkpoint."
            )
        reporting.report(metrics)

    tune.report = report
