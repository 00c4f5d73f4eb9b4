"""The driver's handle on the record: every fact goes through `Recorder.append`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hetero.record import clock as journal_clock
from hetero.record.events import ClockSet, Ended, Event, Launched, Steered, Warned
from hetero.record.files import NO_ROOM
from hetero.record.held_folder import HeldFolder
from hetero.record.journal import JOURNAL, Journal
from hetero.record.masking import INPUTS, MESSAGES, METRICS, masked
from hetero.record.requests import announced_driver
from hetero.record.results import write_results
from hetero.record.state import SweepState
from hetero.secrets import active_secrets

_CLOCK_SLACK_SECONDS = 2


class Recorder:
    """Writes each event to the journal, applies it to the state, and tells the observers."""

    def __init__(
        self,
        folder: Path | HeldFolder,
        state: SweepState,
        clock: Callable[[], float] = journal_clock.now,
        on_disk: bool = True,
    ) -> None:
        """Without `on_disk`, events reach only the state and the observers."""
        # For whoever keeps the folder's path, which a `HeldFolder` may change.
        self.place = folder
        self.held = folder if isinstance(folder, HeldFolder) else None
        self.state = state
        self.clock = clock
        self._on_disk = on_disk
        # Each is called with every event, once that is written and applied.
        self.observers: list[Callable[[Event], None]] = []
        self._journal: Journal | None = None
        self._next_results = 0.0
        self._stale = False
        self._secrets = active_secrets()

    @property
    def folder(self) -> Path:
        """Where the sweep's folder is now."""
        return Path(self.place)

    @property
    def has_moved(self) -> bool:
        """Whether the folder has left the path at which the launch began."""
        return self.held is not None and self.held.has_moved

    @property
    def wrote(self) -> bool:
        return self._journal is not None

    def append(self, event: Event) -> Event:
        """Gives the event as it was written: with its time, and with no secret in a message."""
        event = masked(event, self._secrets, MESSAGES, METRICS)
        if not event.time:
            event = replace(event, time=round(self.clock(), 4))
        if self._on_disk:
            if isinstance(event, Launched) and (driver := announced_driver(self.folder)):
                event = replace(event, driver=driver.token)
            if self.held:
                self.held.confirm()
            self._journal = self._journal or self._open_journal()
            if self._secrets.in_use and masked(event, self._secrets, INPUTS) is not event:
                self._journal.make_private()
            self._journal.write(event)
            # A later launch may void or extend the results that the files call finished.
            if isinstance(event, Ended | Launched | Steered) and self.state.launches:
                self._stale = True
        self.state.apply(event)
        for observe in self.observers:
            observe(event)
        return event

    def warn_once(self, text: str) -> None:
        """Once in the sweep's life, however many trials or launches meet the cause."""
        if self._secrets.mask(text) not in self.state.warnings:
            self.append(Warned(text=text))

    def refresh_results(self) -> None:
        """Keep results.csv nearly current, at no more than 1% of the driver's time."""
        self._follow_wall_clock()
        began = time.monotonic()
        if self._stale and began >= self._next_results:
            try:
                for notice in write_results(self.folder, self.state):
                    self.append(Warned(text=notice))
                self._stale = False
            except OSError as error:
                # A full disk may pass, and else stops the journal too.
                if error.errno not in NO_ROOM and not self.has_moved:
                    raise
            self._next_results = began + max(2.0, 100 * (time.monotonic() - began))

    def close(self) -> list[str]:
        """Writes the results a last time. Gives the notices of files that were moved aside."""
        try:
            has_results = self.state.has_launched and self._on_disk and self.folder.is_dir()
            return write_results(self.folder, self.state) if has_results else []
        finally:
            if self._journal:
                self._journal.close()

    def _follow_wall_clock(self) -> None:
        """Tells the readers, who compare the journal's times with their own wall clock."""
        if self.clock is journal_clock.now and self.wrote:
            ahead = journal_clock.wall_ahead()
            if abs(ahead - self.state.wall_ahead) > _CLOCK_SLACK_SECONDS:
                self.append(ClockSet(ahead=round(ahead, 3)))

    def _open_journal(self) -> Journal:
        journal = Journal(self.folder)
        if self.held:
            self.held.identify_by(JOURNAL)
        return journal
