"""Whether a sweep's driver is alive, as far as its folder can tell."""

from pathlib import Path

from hetero.record.journal import LOCK
from hetero.record.requests import is_locked, read_listener


def driver_is_running(folder: Path) -> bool | None:
    """Whether a driver holds the folder's lock. None where the file system can't tell.

    That includes a lock that looks free while a driver on another machine gives signs of life.
    """
    locked = is_locked(folder / LOCK)
    return None if locked is False and read_listener(folder) else locked
