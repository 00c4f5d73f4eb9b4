"""A rank's part: from its task's start on, it has its supervisor look at its calls on files."""

import contextlib
import os
import socket
import struct
import sys
import threading
import time
from functools import partial
from typing import Any

from hetero.internals.cpython import replace_open
from hetero.internals.torch import before_saving
from hetero.internals.transformers import before_loading_best
from hetero.worker.messages import RankSpec, frame
from hetero.worker.script import imports
from hetero.worker.shared_files import seccomp
from hetero.worker.shared_files.accesses import Access, Action, action_of_open
from hetero.worker.shared_files.quick_open import QuickOpen
from hetero.worker.shared_files.tracker import Overwritten, Tracker, WatchSpec

# With "0" there is no filter, under which programs such as sudo can't gain privileges.
SECCOMP_VARIABLE = "HETERO_SECCOMP"
_UNDISTURBED_SECONDS = 0.25
# Python's audit events that have a source and a target.
_RENAMES = {"os.rename": Action.RENAME, "os.link": Action.LINK}


def begin(spec: RankSpec, supervisor: socket.socket) -> None:
    """Has the files of this process watched, and those of all that it starts from now on."""
    if spec.write_log is None:
        return
    context = spec.context
    watched = WatchSpec(
        write_log=spec.write_log,
        trial=context.trial,
        attempt=spec.name.partition("/")[0],
        folder=context.folder,
        is_restored=context.step > 0,
        clock_offset=spec.clock_offset,
    )
    if os.environ.get(SECCOMP_VARIABLE) != "0" and _filter_calls(watched, supervisor):
        replace_open(QuickOpen(watched))
    else:
        hook = _AuditHook(Tracker(watched), supervisor)
        sys.addaudithook(hook.on_event)
        imports.when_imported("torch.serialization", partial(before_saving, action=hook.on_write))
    imports.when_imported("transformers.trainer", _watch_best_checkpoint)


def _filter_calls(spec: WatchSpec, supervisor: socket.socket) -> bool:
    """Installs the filter, and hands its listener to the supervisor. False if there is none."""
    message = frame(spec)
    # A thread that took the GIL in between, and with it into a filtered call, would hang us both.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_UNDISTURBED_SECONDS)
    time.sleep(0)  # so that threads wait for the GIL by the new interval
    listener = seccomp.install_filter()
    if listener is not None:
        # Not by `send_fds`, whose import of a module would wait for this very message.
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
        supervisor.sendmsg([message], [rights])
        os.close(listener)
    sys.setswitchinterval(interval)
    return listener is not None


class _AuditHook:
    """Where there is no filter: follows what Python's own functions do, in the process itself."""

    def __init__(self, tracker: Tracker, supervisor: socket.socket) -> None:
        self._tracker = tracker
        self._supervisor = supervisor
        self._thread = threading.local()

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._follow(action_of_open(arguments[2]), arguments[0])
        elif event == "os.remove" and arguments[1] == -1:
            self._follow(Action.REMOVE, arguments[0])
        elif event in _RENAMES and arguments[2:] == (-1, -1):
            self._follow(_RENAMES[event], arguments[1], arguments[0])

    def on_write(self, path: Any) -> None:
        self._follow(Action.WRITE, path)

    def _follow(self, action: Action | None, path: Any, source: Any = None) -> None:
        # The tracker opens files too.
        if action is None or isinstance(path, int) or getattr(self._thread, "is_inside", False):
            return
        self._thread.is_inside = True
        try:
            with contextlib.suppress(OSError, ValueError):
                source = source and _absolute(source)
                self._tracker.before(Access(action, _absolute(path), os.getpid(), source))
        except Overwritten as overwritten:
            self._supervisor.sendall(frame(overwritten))
            threading.Event().wait()  # until the supervisor ends this process
        finally:
            self._thread.is_inside = False


def _absolute(path: Any) -> str:
    return os.path.join(os.getcwd(), os.fsdecode(path))


def _watch_best_checkpoint(trainer: Any) -> None:
    """If another trial has rotated its best checkpoint away, a `Trainer` goes on without a read."""

    def try_to_read(checkpoint: str) -> None:
        with contextlib.suppress(OSError):
            open(os.path.join(checkpoint, "trainer_state.json"), "rb").close()

    before_loading_best(trainer, try_to_read)
