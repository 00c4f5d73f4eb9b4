"""Requests to a running driver. Each is a file, so any machine that sees the folder can make one.

A driver announces itself with a token of its own, and a request names that token. So one that is
left over, or that lands late, means nothing to the next driver.
"""

import fcntl
import getpass
import json
import os
import socket
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hetero.record.files import write_whole
from hetero.secrets import active_secrets

REQUESTS = ".requests"
DRIVER = "driver"
_REFUSED = ".refused"
# For a reader that can't wait. It allows for cached times, and for clocks that differ a little.
_RECENT_SECONDS = 90
# A driver that is watched for so long and gives no sign of life is dead, or frozen.
_SILENT_SECONDS = 15.0


@dataclass(frozen=True)
class Driver:
    """The driver that reads the folder's requests."""

    token: str
    host: str
    pid: int
    # It tells apart two machines of one name.
    boot: str | None = None

    @property
    def is_here(self) -> bool:
        """Whether it was started on this machine, which then surely sees its locks."""
        return self.host == socket.gethostname() and self.boot in (None, boot_id())

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


@dataclass(frozen=True)
class StopRequest:
    """Asks the driver to stop the sweep, or to cancel one trial."""

    # None for the whole sweep.
    trial: int | None
    # As user@host.
    by: str = ""


@dataclass(frozen=True)
class SteerRequest:
    """Asks the driver to change the sweep. It answers with a `steered` event, or refuses."""

    overrides: Sequence[str] = ()
    # The trials to run to their end, as they were typed.
    finish: Sequence[str] = ()
    # So many points are to be added to `n_trials`.
    more: int = 0
    by: str = ""
    # That of its file, without the ending.
    name: str = ""


Request = StopRequest | SteerRequest


class Inbox:
    """The requests for the driver that is `announced` in the folder."""

    def __init__(self, folder: os.PathLike[str]) -> None:
        self._folder = folder
        self._token = json.loads((self._requests / DRIVER).read_bytes())["token"]

    @property
    def _requests(self) -> Path:
        return Path(self._folder, REQUESTS)

    def take(self) -> list[Request]:
        """Gives the new requests, and removes their files, which tells the senders so."""
        try:
            names = sorted(name for name in os.listdir(self._requests) if name.endswith(".json"))
        except OSError:
            return []
        found = (self._read(self._requests / name) for name in names)
        return [request for request in found if request]

    def refuse(self, request: SteerRequest, why: str) -> None:
        """Leaves the reason for the sender, who takes it with `take_refusal`."""
        with suppress(OSError):  # the sender then says that no answer came
            write_whole(self._requests / f"{request.name}{_REFUSED}", active_secrets().mask(why))

    def _read(self, file: Path) -> Request | None:
        try:
            text = file.read_bytes()
            file.unlink()
            fields = json.loads(text)
            by = str(fields.get("by", ""))
            if fields["driver"] != self._token:
                return None
            if "overrides" in fields:
                overrides = tuple(map(str, fields["overrides"]))
                finish = tuple(map(str, fields["finish"]))
                return SteerRequest(overrides, finish, int(fields["more"]), by, file.stem)
            trial = fields["trial"]
            if trial is None or type(trial) is int:
                return StopRequest(trial, by)
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None


def boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def is_locked(file: Path) -> bool | None:
    """Whether a process holds the file's lock. None where the file system can't tell.

    flock can be tested only by asking for it. A driver's lock refuses that and stays as it is. With
    no driver, the shared lock that this gets is given up with the next system call.
    """
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None
    return False


def announced_driver(folder: Path) -> Driver | None:
    """The driver that has announced itself last, whether it lives or not."""
    try:
        fields = json.loads((folder / REQUESTS / DRIVER).read_bytes())
        driver = Driver(fields["token"], fields["host"], fields["pid"], fields.get("boot"))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return driver if isinstance(driver.token, str) and driver.token.isalnum() else None


def read_driver(folder: Path, may_wait: bool = False) -> Driver | None:
    """The driver that has announced itself. None if none has, or if the last one is dead.

    With `may_wait`, one that looks dead by this machine's clock is watched, since that may be off.
    """
    driver = announced_driver(folder)
    last_sign = _last_sign(folder)
    if driver is None or last_sign is None:
        return None
    locked = is_locked(folder / REQUESTS / DRIVER)
    if locked:
        return driver
    # Some shared file systems keep each machine's locks to itself.
    if locked is False and driver.is_here:
        return None
    if time.time() - last_sign < _RECENT_SECONDS:
        return driver
    return driver if may_wait and gives_signs_of_life(folder, driver) else None


def gives_signs_of_life(
    folder: Path, driver: Driver, explain: Callable[[float], None] = lambda seconds: None
) -> bool:
    """Waits for the driver's next one, and so compares no two clocks.

    `explain` is told how long the wait may take, once the driver is late.
    """
    first = _last_sign(folder)
    began = time.monotonic()
    has_explained = False
    while True:
        waited = time.monotonic() - began
        latest = _last_sign(folder)
        if announced_driver(folder) != driver:
            return False
        if latest != first:
            return True
        if waited > _SILENT_SECONDS:
            return False
        if waited > _SILENT_SECONDS / 5 and not has_explained:
            explain(_SILENT_SECONDS)
            has_explained = True
        time.sleep(0.1)


def _last_sign(folder: Path) -> float | None:
    try:
        with (folder / REQUESTS / DRIVER).open("rb") as opened:  # NFS asks its server at an open
            return os.fstat(opened.fileno()).st_mtime
    except OSError:
        return None


def send(folder: Path, driver: Driver, request: Request) -> Path:
    """Writes a request, and gives its file, which is gone once the driver has read it."""
    file = folder / REQUESTS / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    write_whole(file, json.dumps({**asdict(request), "driver": driver.token, "by": _sender()}))
    return file


def take_refusal(file: Path) -> str | None:
    """Why the driver has refused the request that was sent in this file, if it has."""
    answer = file.with_suffix(_REFUSED)
    try:
        why = answer.read_text(encoding="utf-8")
    except OSError:
        return None
    with suppress(OSError):  # in a shared folder it is the driver's, which removes it at its end
        answer.unlink()
    return why


def _sender() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
