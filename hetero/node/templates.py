"""Starts a template process, or connects to the one that the driver has started."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence

from hetero import own_code
from hetero.own_code import TEMPLATE_MODULE
from hetero.worker.messages import frame, receive
from hetero.worker.processes.inherited import THREAD_VARIABLES
from hetero.worker.script.script_state import Program


def trial_path(program: Program) -> list[str]:
    """A trial's `sys.path`. The driver's comes first, so that both import the same libraries."""
    path = list(filter(None, dict.fromkeys([*program.sys_path, *sys.path])))
    if any(map(own_code.holds_another_hetero, path)):
        path.insert(0, own_code.ROOT)
    return path


class Template:
    """A connection to a template: the process that has imported `preload`, and forks the ranks."""

    def __init__(self, connection: socket.socket, process: "subprocess.Popen[bytes] | None" = None):
        self._connection = connection
        self._process = process
        self._warm = False

    @classmethod
    def start(
        cls,
        program: Program,
        preload: Sequence[str],
        environment: Mapping[str, str],
        listener: socket.socket | None = None,
    ) -> "Template":
        """Starts one that ends when this is closed. It also serves who connects to `listener`."""
        ours, theirs = socket.socketpair()
        descriptors = [end.fileno() for end in (theirs, listener) if end]
        # One thread in each pool, since threads don't survive a fork. Ranks raise the counts.
        # With one hash seed, a set of strings has the same order on every node and at every launch.
        variables = {"PYTHONHASHSEED": "0", **environment, **dict.fromkeys(THREAD_VARIABLES, "1")}
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", TEMPLATE_MODULE, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if listener else None,
                stderr=subprocess.DEVNULL if listener else None,
                env={**variables, "PYTHONPATH": os.pathsep.join(trial_path(program))},
                cwd="/",
                start_new_session=True,
            )
        ours.sendall(frame(preload))
        return cls(ours, process)

    @classmethod
    def connect(cls, path: str) -> "Template | None":
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(path) == 0:
            return cls(connection)
        connection.close()
        return None

    @property
    def ended(self) -> bool:
        if self._process:
            return self._process.poll() is not None
        return self._warm and bool(select.select([self._connection], [], [], 0)[0])

    @property
    def parent(self) -> int:
        """The id of the process that has started it, which made the socket too."""
        if self._process or sys.platform != "linux":
            return os.getpid()
        peer = self._connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int.from_bytes(peer[:4], sys.byteorder)

    def wait_until_warm(self) -> str | None:
        """Waits for its imports. Gives None, or what went wrong with them."""
        try:
            error: str | None = receive(self._connection)
        except EOFError:
            status = f" ({describe_exit(self._process.wait())})" if self._process else ""
            error = f"the process that imports them ended{status}"
        self._warm = True
        return error

    def fork(self, control: socket.socket, channel: socket.socket) -> None:
        with contextlib.suppress(OSError):
            socket.send_fds(self._connection, [b"f"], [control.fileno(), channel.fileno()])

    def close(self) -> None:
        self._connection.close()
        if self._process:
            self._process.kill()
            self._process.wait()


def describe_exit(status: int) -> str:
    """How a process has ended, in words. A negative status is a signal."""
    if status >= 0:
        return f"exit status {status}"
    hint = ", which the system sends when memory runs out" if status == -signal.SIGKILL else ""
    name = signal.Signals(-status).name if -status <= signal.SIGSYS else str(-status)
    return name + hint
