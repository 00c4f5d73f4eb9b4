"""The parent of one rank. When the rank ends, or the agent hangs up, it leaves nothing behind."""

import contextlib
import os
import select
import signal
import socket

from hetero.worker.messages import frame
from hetero.worker.processes import children, rank


def keep(control: socket.socket, channel: socket.socket) -> None:
    os.setsid()
    children.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        control.close()
        children.die_with_parent()
        rank.run(channel)
    channel.close()
    status = _wait(pid, control)
    children.end_descendants()
    with contextlib.suppress(OSError):
        control.sendall(frame(status))


def _wait(pid: int, control: socket.socket) -> int:
    """The rank's exit status, negative for a signal."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == pid:
            return os.waitstatus_to_exitcode(status)
        if not ended:
            if control.fileno() in select.select([control.fileno(), woken], [], [])[0]:
                return -signal.SIGKILL
            os.read(woken, 4096)
