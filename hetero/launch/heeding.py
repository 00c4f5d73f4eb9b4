"""Passes the requests in a sweep's folder on to the launch that runs there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hetero.engine.shutdown import Shutdown
from hetero.record.requests import Inbox

_LOOK_SECONDS = 0.25


@contextmanager
def heeding_requests(folder: Path, shutdown: Shutdown) -> Iterator[None]:
    """In a thread, so that a stop is heard while Ray starts, and a slow disk delays no trial."""
    inbox = Inbox(folder)
    over = threading.Event()

    def look() -> None:
        while not over.wait(_LOOK_SECONDS):
            for request in inbox.take():
                if request.trial is None:
                    shutdown.interrupt(request.by)
                else:
                    shutdown.cancels.append(request)

    thread = threading.Thread(target=look, name="hetero-requests", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
