"""Ending a process's descendants, by their ids, also those that tried to detach."""

import contextlib
import ctypes
import os
import signal
import sys
import time

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child, not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def end_descendants(patience: float = 30) -> None:
    """Kill and reap them all. A process stuck in the kernel is given up on after `patience`."""
    deadline = time.monotonic() + patience
    while _reap_ended_children() and time.monotonic() < deadline:
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
        time.sleep(0.005)


def _reap_ended_children() -> bool:
    """True if any child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
