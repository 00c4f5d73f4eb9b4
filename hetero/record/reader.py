"""Follows a sweep's journal, and says whether the sweep is running. Every view reads through it."""

from pathlib import Path

from hetero.record.events import Event
from hetero.record.journal import LOCK, Observer, Tail
from hetero.record.masking import EventMasker
from hetero.record.ranking import is_finished
from hetero.record.requests import announced_driver, is_locked, read_driver
from hetero.record.state import SweepState
from hetero.record.statuses import Outcome, StrEnum
from hetero.secrets import Secrets


class Liveness(StrEnum):
    """Whether a sweep is running, dead or done."""

    # A driver has the folder, and has yet to launch or resume the sweep.
    STARTING = "starting"
    RUNNING = "running"
    # Its launch is ending early, and its running trials save.
    STOPPING = "stopping"
    FINISHED = "finished"
    # Its launch has ended in good order, with trials left to run.
    STOPPED = "stopped"
    # Its driver is gone, and the journal doesn't say why.
    DIED = "died"

    @property
    def has_trials_running(self) -> bool:
        return self in (Liveness.RUNNING, Liveness.STOPPING)

    @property
    def is_under_way(self) -> bool:
        return self == Liveness.STARTING or self.has_trials_running


def driver_is_running(folder: Path) -> bool | None:
    """Whether a driver holds the folder's lock. None where the file system can't tell.

    That includes a lock that looks free while a driver on another machine gives signs of life.
    """
    locked = is_locked(folder / LOCK)
    if locked is False and read_driver(folder):
        return None
    if locked is None and _has_fallen_silent(folder):
        return False
    return locked


def _has_fallen_silent(folder: Path) -> bool:
    return announced_driver(folder) is not None and read_driver(folder) is None


def _has_new_driver(folder: Path, state: SweepState) -> bool:
    """Of a folder that is held: whether that is by another driver than the latest launch's."""
    if not state.launch.driver:  # an earlier release has made it
        return state.outcome not in (None, Outcome.DONE)
    driver = read_driver(folder)
    if driver:
        return driver.token != state.launch.driver
    # The new one has the lock, and first makes sure that the last one is gone.
    return not state.outcome and _has_fallen_silent(folder)


class SweepReader:
    """Keeps a `SweepState` up to date with a folder, reading each line of the journal once.

    A reader that needs more than the state extends `apply`. Secrets are masked in all that it
    gets, unless it is to run trials with their `real_values`.
    """

    def __init__(self, folder: Path, real_values: bool = False) -> None:
        self.folder = folder
        self._real_values = real_values
        self.state = SweepState()
        # As `driver_is_running` had it at the last `catch_up`.
        self.has_driver: bool | None = None
        self._has_new_driver = False
        self._tail = Tail(folder)
        self._masker = EventMasker(folder, self.state)

    @property
    def secrets(self) -> Secrets:
        return self._masker.secrets

    @property
    def liveness(self) -> Liveness:
        """What every view says. A sweep counts as running unless its driver is known to be gone."""
        state = self.state
        if self._has_new_driver:
            return Liveness.STARTING
        if state.outcome == Outcome.DONE and is_finished(state):
            return Liveness.FINISHED
        if state.outcome:
            return Liveness.STOPPED
        if self.has_driver is False:
            return Liveness.DIED
        if not state.has_launched:
            return Liveness.STARTING
        return Liveness.STOPPING if state.has_halted else Liveness.RUNNING

    @property
    def expects_more(self) -> bool:
        """Whether events may still come. A driver holds an ended sweep until it has closed."""
        return bool(self.has_driver) or self.liveness.is_under_way

    @property
    def lines(self) -> int:
        """How many have been read."""
        return self._tail.lines

    @property
    def last_event(self) -> Event | None:
        return self._tail.last_event()

    def is_stale(self) -> bool:
        """Whether the journal was cut short or replaced, so that it takes a new reader."""
        return self._tail.is_stale()

    def catch_up(self, then: Observer | None = None) -> Liveness:
        """Tests the driver's lock, and reads the new lines."""
        # In this order, a driver that ends in between has left its last event to be read.
        self.has_driver = driver_is_running(self.folder)
        self.read(then)
        state = self.state
        is_held = self.has_driver or read_driver(self.folder) is not None
        self._has_new_driver = is_held and _has_new_driver(self.folder, state)
        is_gone = self.has_driver is False or self._has_new_driver
        state.driver_died = is_gone and not state.outcome
        return self.liveness

    def read(self, then: Observer | None = None) -> None:
        """Reads the new lines, and leaves the lock alone. `then` gets each event once applied."""
        if self._real_values:
            self._tail.feed(self.apply, then)
            return
        self._masker.refresh()
        self._tail.feed(self.apply, then, self._masker.mask)

    def apply(self, event: Event) -> None:
        self.state.apply(event)
