"""Why a sweep or a trial stops before it is done: a signal, a request, or the time budget."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hetero.record.events import Halting
from hetero.record.requests import SteerRequest, StopRequest
from hetero.record.statuses import Outcome

# For trials to reach their next report and save. A batch system may kill 30 s after its SIGTERM.
HALT_SECONDS = 20
# For a task that has nothing to save to unwind.
GRACE_SECONDS = 2
# After that, for a killed attempt's node to answer and send its files.
GIVE_UP_SECONDS = 5


class Interrupted(BaseException):
    """A signal came while no trial was running, so there is nothing to wait for."""


class Shutdown:
    """Collects the reasons to halt a launch, and the requests to cancel a trial or to steer."""

    def __init__(
        self, time_budget: float | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.signals: list[int] = []
        # While set, a signal is only noted, and the trials get time to save.
        self.patient = False
        # Who has asked for the stop, if a request stood for the first signal.
        self.asked_by: str | None = None
        # The requests to cancel a trial, which another thread adds and the loop takes.
        self.cancels: deque[StopRequest] = deque()
        # Likewise those to steer, each with what tells its sender of a refusal.
        self.steering: deque[tuple[SteerRequest, Callable[[str], None]]] = deque()
        # The cause and the fix, if the launch has refused to go on.
        self.refusal: str | None = None
        self._listener: int | None = None
        self._reason: Outcome | None = None
        self._clock = clock
        self._began = clock()
        self.time_budget = time_budget

    @property
    def seconds_spent(self) -> float:
        return self._clock() - self._began

    @property
    def seconds_left(self) -> float:
        return self._began + (self.time_budget or math.inf) - self._clock()

    @property
    def reason(self) -> Outcome | None:
        """Why the launch is to halt, if it is. A signal goes before any other reason."""
        if self.signals:
            return Outcome.INTERRUPTED
        if self._reason is None and self.seconds_left <= 0:
            self._reason = Outcome.OUT_OF_TIME
        return self._reason

    def event(self) -> Halting:
        """What the journal is to say of the halt."""
        return Halting(why=str(self.reason), by=self.asked_by, reason=self.refusal)

    def because(self, reason: Outcome) -> None:
        """Halts the launch. The first reason stands."""
        self._reason = self._reason or reason

    def refuse(self, text: str) -> None:
        """Halts the launch, since to go on would give a wrong result or lose work."""
        self.refusal = self.refusal or text
        self.because(Outcome.REFUSED)

    def interrupt(self, by: str) -> None:
        """Acts as a first Ctrl-C, from any thread. Asking twice doesn't cost any saves."""
        if self.signals or self.asked_by is not None:
            return
        self.asked_by = by
        if self._listener is None or self.patient:
            self.signals.append(signal.SIGINT)
        else:
            signal.pthread_kill(self._listener, signal.SIGINT)

    @property
    def urgent(self) -> bool:
        """Whether Ctrl-C came twice. SIGTERM often does without anybody meaning that."""
        return self.signals.count(signal.SIGINT) > 1

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Takes the signals that end a process, which only the main thread can."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
        before = {number: signal.getsignal(number) for number in numbers}
        for number in numbers:
            if number == signal.SIGINT or before[number] != signal.SIG_IGN:
                signal.signal(number, self._handle)
        self._listener = threading.get_ident()
        try:
            yield
        finally:
            self._listener = None
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _: Any) -> None:
        self.signals.append(number)
        if not self.patient:
            self.patient = True  # so that a second signal can't break off the clean-up
            raise Interrupted
