"""Stretches a task's steps to the speed of an emulated machine, by sleeping."""

import time
from collections.abc import Callable

# The longest that a stop or a move waits for the sleep.
_NAP_SECONDS = 0.02


class Stretch:
    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._began: float | None = None
        # The seconds that the latest sleep had left when it was woken.
        self.cut = 0.0

    def begin(self) -> None:
        """The time from now on is the task's own."""
        self._began = time.monotonic()

    def sleep(self, must_wake: Callable[[], bool]) -> None:
        """Returns when 1/speed times the task's own time has passed since `begin`."""
        if self._speed == 1 or self._began is None:
            return
        end = self._began + (time.monotonic() - self._began) / self._speed
        while time.monotonic() < end and not must_wake():
            time.sleep(max(0, min(end - time.monotonic(), _NAP_SECONDS)))
        self.cut = max(0.0, end - time.monotonic())
