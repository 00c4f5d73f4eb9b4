"""One rank of one trial, from the fork to `os._exit`."""

import contextlib
import ctypes
import faulthandler
import gc
import io
import logging
import os
import random
import signal
import socket
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from hetero.internals import cpython
from hetero.record.files import log_file
from hetero.worker import imports, job, reporting, threads
from hetero.worker.context import set_context
from hetero.worker.link import Link
from hetero.worker.messages import RankSpec, Result, receive

warm_up = job.warm_up


def run(channel: socket.socket) -> NoReturn:
    channel.set_inheritable(False)
    spec: RankSpec = receive(channel)
    link, pid = Link(channel, spec), os.getpid()

    def finish(result: Result) -> NoReturn:
        if os.getpid() == pid:  # not in a child that the task forked
            link.finish(result)
        _exit()

    try:
        _become(spec, link)
        job.run(spec, link, finish)
    except BaseException as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        finish(job.failure(error))


def _become(spec: RankSpec, link: Link) -> None:
    """Make the fork look like a process that was started for this rank."""
    context, program = spec.context, spec.program
    set_context(context if spec.shown_as is None else replace(context, trial=spec.shown_as))
    _redirect_output(log_file(context.folder, context.rank))
    os.environ.clear()
    os.environ.update(spec.environment)
    os.chdir(program.cwd)
    sys.argv = list(program.argv)
    sys.path[:] = dict.fromkeys([*program.sys_path, *sys.path])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    link.handle_sigterm()
    signal.pthread_sigmask(signal.SIG_SETMASK, set())
    threads.limit(context.cpus)
    imports.use_snapshot(program.snapshot)
    _seed(spec.rng_seed)
    imports.when_imported("ray.tune", lambda tune: _forward_reports(tune, spec.rules.listening))
    reporting.set_listener(link)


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


def _seed(seed: int) -> None:
    """Forks would otherwise all share the template's generator states."""
    random.seed(seed)
    imports.when_imported("numpy", lambda numpy: numpy.random.seed(seed))
    imports.when_imported("torch", lambda torch: torch.manual_seed(seed))


def _forward_reports(tune: Any, listening: bool) -> None:
    """Outside one of Tune's own sessions, `ray.tune.report` would drop its metrics."""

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


def _exit() -> NoReturn:
    """All that a normal exit does for a task, without the seconds of taking torch apart."""
    for step in (*cpython.exit_steps(), logging.shutdown, _flush_files):
        try:
            step()
        except BaseException:
            with contextlib.suppress(OSError, ValueError):
                traceback.print_exc()
    os._exit(0)


def _flush_files() -> None:
    """Files that the task left open. The template's objects are frozen, so this search is short."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    files = [found for found in gc.get_objects() if type(found) in kinds]
    for file in (*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            file.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)
