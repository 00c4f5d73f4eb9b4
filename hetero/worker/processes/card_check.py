"""A fork that checks one card, in place of a rank."""

import contextlib
import os
import socket
from typing import NoReturn

from hetero.cards.cuda import Check, run_kernel
from hetero.worker.messages import CheckSpec, Ending, Result, frame


def run(spec: CheckSpec, channel: socket.socket) -> NoReturn:
    """The last `Check` that it sends stands."""
    os.environ.update(spec.environment)
    with contextlib.suppress(Exception):
        import torch  # noqa: F401  (a slow disk is no hung card)
    channel.sendall(frame(Check("hangs", "a small kernel doesn't end", "reset the card")))
    channel.sendall(frame(run_kernel(spec.may_touch)) + frame(Result(Ending.RETURNED)))
    os._exit(0)
