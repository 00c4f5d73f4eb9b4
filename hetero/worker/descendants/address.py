"""Where a rank listens for its descendants.

The socket is named after the rank's keeper, which is an ancestor of all that the task starts. So a
process finds it however it was started, with any environment and with no open file in common.
"""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

_CREDENTIALS = struct.Struct("iII")


def ancestors(first: int | None = None) -> Iterator[str]:
    """The socket's name for each of them, from the parent or `first` on. Only Linux has any."""
    pid = first or os.getppid()
    while pid and sys.platform == "linux":
        try:
            status = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return
        # With the time of its start, since containers on one network may have the same ids.
        yield f"\0hetero-{pid}-{int(status[19])}"
        pid = int(status[1])


def connect(name: str) -> Connection | None:
    """None unless a process of this user listens there."""
    with socket.socket(socket.AF_UNIX) as end:
        end.setblocking(True)
        return Connection(end.detach()) if not end.connect_ex(name) and own_peer(end) else None


def own_peer(end: socket.socket) -> int | None:
    """The process id at the other end, if it is this user's. Only then is a pickle read."""
    packed = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(packed)
    return pid if user == os.geteuid() else None
