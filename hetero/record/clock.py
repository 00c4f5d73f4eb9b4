"""The journal's clock: the wall time at a launch's start, and monotonic time from there on.

So the difference of two of its times is a duration, however the wall clock is set in between. It
stands still while the machine sleeps. Another process reads it as its own monotonic time plus an
offset that the driver gives it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def wall_epoch() -> float:
    """What the wall clock is ahead of this machine's monotonic one, as it is set now."""
    return time.time() - time.monotonic()


_epoch = wall_epoch()


def start(not_before: float = 0) -> None:
    """Sets the clock for a launch. `not_before` keeps its times after those of earlier launches."""
    global _epoch
    _epoch = max(wall_epoch(), not_before - time.monotonic())


def now() -> float:
    return _epoch + time.monotonic()


def epoch() -> float:
    """The offset for a process on this machine."""
    return _epoch


def wall_ahead() -> float:
    """How far the wall clock is ahead of this one. It is negative if that was set back."""
    return wall_epoch() - _epoch


@contextmanager
def every(seconds: float, action: Callable[[], object], name: str) -> Iterator[None]:
    """Repeats the action in a thread of that name, for as long as the context lasts."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
