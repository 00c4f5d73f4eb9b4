"""Runs a trial's task in this very process, with its terminal. A thread stands in for the sweep."""

import bdb
import contextlib
import functools
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from hetero.worker import job, reporting
from hetero.worker.cards import CardGuard
from hetero.worker.context import set_context
from hetero.worker.descendants import server
from hetero.worker.link import Link
from hetero.worker.messages import Message, RankSpec, Recorded, Report, Result, frame, receive
from hetero.worker.processes import rank, threads
from hetero.worker.script import imports


def run(spec: RankSpec, task: Any, loader: Any, hear: Callable[[Message], None]) -> Result | None:
    """None if the user has ended it, with Ctrl-C or with the debugger's `quit`."""
    own_end, other_end = socket.socketpair()
    link, left = Link(own_end, spec), threading.Event()
    answering = threading.Thread(target=_answer, args=(other_end, hear), daemon=True)
    answering.start()
    os.environ.update(spec.environment)
    threads.limit(spec.context.cpus)
    set_context(spec.context, link.best.checkpoint)
    imports.when_imported("ray.tune", lambda tune: rank.forward_reports(tune, listening=True))
    reporting.set_listener(link)
    server.serve(link, spec.context, spec.program.snapshot, keeper=os.getpid())

    @functools.wraps(task)
    def until_left(config: Any) -> Any:
        try:
            return task(config)
        except (KeyboardInterrupt, bdb.BdbQuit):
            if not link.stopped:
                left.set()
            raise reporting.Stopped from None

    result = job.run_task(spec, link, CardGuard({}, link.remark), until_left, loader)
    own_end.shutdown(socket.SHUT_WR)
    answering.join()
    return None if left.is_set() else result


def _answer(channel: socket.socket, hear: Callable[[Message], None]) -> None:
    with channel, contextlib.suppress(EOFError):
        while True:
            message = receive(channel)
            hear(message)
            if isinstance(message, Report):
                channel.sendall(frame(Recorded(message.step)))
