"""What a trial's process is about to do with a file."""

import os
from dataclasses import dataclass
from enum import Enum, auto


class Action(Enum):
    READ = auto()
    # Writes the file anew, in place.
    WRITE = auto()
    # Makes a file or a symbolic link, unless the name is taken.
    CREATE = auto()
    REMOVE = auto()
    RENAME = auto()
    LINK = auto()


@dataclass(frozen=True)
class Access:
    """`path` is absolute. For a rename or a hard link it is the new name of `source`."""

    action: Action
    path: str
    pid: int
    source: str | None = None


def action_of_open(flags: int) -> Action | None:
    """None for an open that keeps what is in the file and adds to it, as of a log or a database."""
    if flags & os.O_APPEND:
        return None
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return Action.CREATE
    if flags & (os.O_TRUNC | os.O_WRONLY):
        return Action.WRITE
    return None if flags & os.O_RDWR else Action.READ
