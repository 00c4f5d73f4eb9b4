"""How a rank answers the processes that its task has started, each call in a thread.

`descendant_client.py` is their side.
"""

import contextlib
import filecmp
import functools
import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from hetero.record.code.snapshot import Snapshot
from hetero.text import some_of
from hetero.worker.context import Context, Stopped, note_read
from hetero.worker.descendant_client import own_peer, socket_names, torchrun_id
from hetero.worker.link import Link
from hetero.worker.messages import Ending, Result

# From the end of a process that was stopped. A pool would wait for its result for ever.
_UNWIND_SECONDS = 10
_EDITED = (
    "A program that a task has started reads {} from the disk, and that has changed since the "
    "launch, so trials would run different code. Put it back from {} and resume, or start a new "
    "sweep."
)
_RANKS_IN_RANKS = (
    "Each of a trial's workers runs the task, and each has started ranks of its own. For one "
    "process that has all of the trial's cards, set resources.runner=process."
)


class ChildSaveError(OSError):
    """Stands for what `save` has raised in a descendant."""

    def __str__(self) -> str:
        return str(self.strerror)


def serve(link: Link, trial: Context, snapshot: Snapshot, supervisor: int | None = None) -> None:
    """Starts to answer the descendants of `supervisor`, which is by default the parent."""
    name = next(socket_names(supervisor), None)
    if name:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(name)
        listener.listen(socket.SOMAXCONN)
        os.register_at_fork(after_in_child=listener.close)
        server = _DescendantServer(link, trial, snapshot)
        threading.Thread(target=server.accept, args=(listener,), name="hetero", daemon=True).start()
        _before_commands(server.stop_if_edited)


def _before_commands(check: Callable[[Iterable[str]], None]) -> None:
    """Has the scripts in each command of `subprocess` checked. They may never call hetero."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def checked(self: Any, args: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(args, str | list | tuple):
            words = args.split() if isinstance(args, str) else map(str, args)
            folder = os.fsdecode(options.get("cwd") or "")
            check(os.path.join(folder, word) for word in words if word.endswith(".py"))
        start(self, args, *arguments, **options)

    setattr(subprocess.Popen, "__init__", checked)  # noqa: B010


class _DescendantServer:
    def __init__(self, link: Link, trial: Context, snapshot: Snapshot) -> None:
        self._link = link
        self._trial = trial
        self._snapshot = snapshot
        self._key = secrets.token_bytes(32)
        self._run = torchrun_id()
        # The process that made the latest report, if that tells of its exit.
        self._reporter: int | None = None

    def accept(self, listener: socket.socket) -> None:
        # A signal that came to this thread wouldn't wake the task's.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError):  # the task may close every file
            while True:
                with listener.accept()[0] as end:
                    end.setblocking(True)
                    pid = own_peer(end)
                    if pid:
                        call = (Connection(end.detach()), pid)
                        threading.Thread(target=self._answer, args=call, daemon=True).start()

    def _answer(self, child: Connection, pid: int) -> None:
        with child, contextlib.suppress(EOFError, OSError):
            name, *arguments = child.recv()
            try:
                answer = self._call(child, name, arguments)
            except Exception as error:
                answer = error
            except Stopped as stopped:
                answer = stopped
                self._link.stopped_a_child = True
            child.send(answer)
            if isinstance(answer, Stopped) or (name == "report" and answer is True):
                self._interrupt_task_after(pid)

    def _call(self, child: Connection, name: str, arguments: list[Any]) -> object:
        if name == "hello":
            self.stop_if_edited(*arguments)
            return self._trial, self._link.sweep, self._key, self._run
        if name == "report":
            return self._report(child, *arguments)
        if name == "close":
            note_read(arguments.pop(0))
        if name == "fail":
            self._link.finish(Result(Ending.RAISED, detail=arguments[0]))
            return None
        if name == "exits":
            self._note_exit(*arguments)
            return None
        if name in ("stopped", "steps"):
            return getattr(self._link, name)
        return getattr(self._link, name)(*arguments)

    def _report(
        self,
        child: Connection,
        can_save: bool,
        read: set[str],
        metrics: dict[str, Any],
        total: int | None,
        collective: bool,
        has_own_ranks: bool,
        pid: int | None,
    ) -> bool:
        """True if the trial stops here."""

        def save(folder: Path) -> None:
            try:
                child.send(folder)
                failure = child.recv()
            except (EOFError, OSError):
                failure = (None, "a child process of the task ended in its save=")
            if failure:
                raise ChildSaveError(*failure)

        note_read(read)
        if has_own_ranks and self._trial.world_size > 1:
            self._link.remark(_RANKS_IN_RANKS)
        try:
            self._link.report(metrics, save if can_save else None, total, collective)
        except Stopped:
            self._link.stopped_a_child = True
            return True
        self._reporter = pid
        if (
            pid and total and self._link.steps < total
        ):  # until it reports again, or tells of its exit
            self._link.child_error = f"it was killed after step {self._link.steps} of {total}"
        return False

    def _note_exit(self, pid: int, error: str | None) -> None:
        if pid == self._reporter:
            self._link.child_error = error

    def stop_if_edited(self, files: Iterable[str]) -> None:
        copies = {file: self._snapshot.frozen(file) for file in files if os.path.isfile(file)}
        edited = [file for file, copy in copies.items() if not filecmp.cmp(file, copy)]
        if edited:
            self._link.stop_sweep(_EDITED.format(some_of(edited), copies[edited[0]]))

    def _interrupt_task_after(self, pid: int) -> None:
        """Unwinds a task that still waits for a descendant, some time after that was stopped."""
        with contextlib.suppress(psutil.Error):
            child = psutil.Process(pid)
            while child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        time.sleep(_UNWIND_SECONDS)
        if self._link.task_runs:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
