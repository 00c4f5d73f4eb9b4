"""A rank's cards: keeps it to them, measures its memory there, and checks that one works."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from hetero.cards.cuda import Check, peak_memory, run_kernel
from hetero.internals import cpython
from hetero.worker.messages import CheckSpec, Ending, Result, frame

MASK = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"
_KEPT = (
    f"The script sets {MASK}, but each trial keeps the cards that it was given. At the "
    "script's top, it only limits which of this machine's cards the sweep has."
)
_TAKEN = f"A trial without a card sets {MASK}, so it may use a card that another trial holds."
_ASK_DRIVER_SECONDS = 1.0
# The rest is for the process's CUDA context.
_OF_A_SHARE = 0.9


class CardGuard:
    """Keeps a script from changing which cards its rank sees.

    It has to act as the variable is set: CUDA reads it once, perhaps at the script's top.
    """

    def __init__(self, environment: Mapping[str, str], remark: Callable[[str], object]) -> None:
        self._own = {name: environment[name] for name in (MASK, ORDER) if name in environment}
        self._remark = remark
        self._pid = os.getpid()
        self.in_task = False
        if MASK in self._own:
            cpython.guard_environ(self._vet_change)

    def _vet_change(self, name: str, value: str | None) -> bool:
        """Whether to let a change pass, with a warning if one is due. None is a deletion."""
        if name not in self._own or value == self._own[name] or os.getpid() != self._pid:
            return True
        own = set(filter(None, self._own[MASK].split(",")))
        if name == ORDER:
            return not own
        if value is not None and value.strip() in ("", "-1"):
            return True
        # A task may hand some of its cards to a child.
        if self.in_task and value is not None and own >= set(map(str.strip, value.split(","))):
            return True
        allowed = self.in_task and not own
        if value is not None:
            self._remark(_TAKEN if allowed else _KEPT)
        return allowed


class MemoryMeter:
    """Measures the most GPU memory that this process has held."""

    def __init__(self) -> None:
        self._told = 0
        self._ask_at = 0.0

    def read_if_grown(self, last: bool = False) -> int | None:
        """The peak, if it has grown by more than a trifle."""
        ask_driver = last or time.monotonic() >= self._ask_at
        if ask_driver:
            self._ask_at = time.monotonic() + _ASK_DRIVER_SECONDS
        peak = peak_memory(ask_driver)
        if peak <= 1.02 * self._told:
            return None
        self._told = peak
        return peak


def keep_to_share(share: float, measured: bool) -> None:
    """Keeps JAX and TensorFlow from taking most of a card at once. What the user has set stands."""
    if share and (share < 1 or measured):
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if 0 < share < 1 and "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", f"{_OF_A_SHARE * share:.4f}")


def check_card(spec: CheckSpec, channel: socket.socket) -> NoReturn:
    """What a fork does to check one card, in place of a rank. Its last `Check` stands."""
    os.environ.update(spec.environment)
    with contextlib.suppress(Exception):
        import torch  # noqa: F401  (a slow disk is no hung card)
    channel.sendall(frame(Check("hangs", "a small kernel doesn't end", "reset the card")))
    channel.sendall(frame(run_kernel(spec.may_touch)) + frame(Result(Ending.RETURNED)))
    os._exit(0)
