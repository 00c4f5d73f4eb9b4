"""Why a sweep stops before its trials are done: a signal, or its time budget."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(BaseException):
    """A signal came while no trial was running, so there is nothing to wait for."""


class Shutdown:
    def __init__(self, time_budget: float | None = None) -> None:
        self.signals: list[int] = []
        # While set, a signal is only noted, and the trials get time to save.
        self.patient = False
        self._reason: str | None = None
        self._own: list[signal.Signals] = []
        self._deadline = time.monotonic() + time_budget if time_budget else float("inf")

    @property
    def reason(self) -> str | None:
        if self.signals:
            return "interrupted"
        if self._reason is None and time.monotonic() >= self._deadline:
            self._reason = "out_of_time"
        return self._reason

    def because(self, reason: str) -> None:
        self._reason = self._reason or reason

    @property
    def urgent(self) -> bool:
        """A second Ctrl-C. SIGTERM often comes twice without anybody meaning that."""
        return self.signals.count(signal.SIGINT) > 1

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        # Tune takes SIGUSR1 for itself, so that is put back too.
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
        before = {number: signal.getsignal(number) for number in numbers}
        self._own = [n for n in numbers if n == signal.SIGINT or before[n] != signal.SIG_IGN]
        self.reclaim()
        try:
            yield
        finally:
            self._own = []
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def reclaim(self) -> None:
        for number in self._own:
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: Any) -> None:
        self.signals.append(number)
        if not self.patient:
            self.patient = True  # so that a second signal can't break off the clean-up
            raise Interrupted
