"""Stands in for a template and its fork: the task runs in this very process, with its terminal."""

import bdb
import functools
import os
import socket
from dataclasses import dataclass
from typing import Any

from hetero.worker import descendant_server, job, reporting
from hetero.worker.cards import CardGuard
from hetero.worker.context import Stopped, set_context
from hetero.worker.link import Link
from hetero.worker.messages import RankSpec, frame, receive
from hetero.worker.processes import inherited, rank
from hetero.worker.script import imports


@dataclass
class TaskEnd:
    """How the task has ended, as far as its `Result` doesn't tell."""

    # The user has ended it early.
    was_left: bool = False
    # What it has raised, with its frames.
    error: Exception | None = None


def serve(agent: socket.socket, task: Any, loader: Any) -> TaskEnd:
    """Runs the one rank that the agent asks for."""
    agent.sendall(frame(None))  # there was nothing to preload
    descriptors = socket.recv_fds(agent, 1, 2)[1]
    if not descriptors:
        return TaskEnd(was_left=True)
    for number in descriptors:
        os.set_inheritable(number, False)
    with (
        socket.socket(fileno=descriptors[0]) as control,
        socket.socket(fileno=descriptors[1]) as channel,
    ):
        try:
            return _run(receive(channel), channel, task, loader)
        finally:
            control.sendall(frame(0))


def _run(spec: RankSpec, channel: socket.socket, task: Any, loader: Any) -> TaskEnd:
    link = Link(channel, spec)
    end = TaskEnd()
    os.environ.update(spec.environment)
    inherited.limit_threads(spec.context.cpus)
    set_context(spec.context, link.best_checkpoint)
    imports.when_imported("ray.tune", lambda tune: rank.forward_reports(tune, listening=True))
    reporting.set_listener(link)
    descendant_server.serve(link, spec.context, spec.program.snapshot, supervisor=os.getpid())

    @functools.wraps(task)
    def until_left(config: Any) -> Any:
        """Ctrl-C and the debugger's `quit` unwind the task as a stop does."""
        try:
            return task(config)
        except (KeyboardInterrupt, bdb.BdbQuit):
            end.was_left = not link.stopped
            raise Stopped from None
        except Exception as error:
            end.error = error
            raise

    link.finish(job.run_task(spec, link, CardGuard({}, link.remark), until_left, loader))
    return end
