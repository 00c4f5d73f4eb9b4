"""`hetero resume --detach`: the driver goes on in a session of its own, without the terminal."""

import io
import os
import select
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hetero.errors import UsageError
from hetero.record.manifest import read_manifest
from hetero.record.reader import driver_is_running
from hetero.text import say

DRIVER_LOG = "driver.log"
# A launch can wait for hours, as for a node in Slurm's queue.
_PATIENCE_SECONDS = 120


def detach(folder: Path) -> Callable[[], None]:
    """Forks. It returns only in the new process, with what to call once the sweep has launched.

    The old process waits for that call, so that a refusal still reaches the user, and then exits.
    """
    read_manifest(folder)
    if driver_is_running(folder):
        raise UsageError(
            f"The sweep in {folder} is running already. To move it to the background, run "
            f"`hetero stop {shlex.quote(str(folder))}` first."
        )
    try:
        log = os.open(folder / DRIVER_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    except OSError as error:
        raise UsageError(f"{folder / DRIVER_LOG} can't be written: {error.strerror}.") from None
    offset = os.fstat(log).st_size
    read_end, write_end = os.pipe()
    sys.stdout.flush()
    sys.stderr.flush()
    pid = os.fork()
    if pid:
        raise SystemExit(_wait_for_launch(folder, pid, read_end, offset))
    os.close(read_end)
    _leave_terminal(log)

    def launched() -> None:
        with suppress(OSError):  # nobody waits any more
            os.write(write_end, b".")

    return launched


def _leave_terminal(log: int) -> None:
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((nothing, 0), (log, 1), (log, 2)):
        os.dup2(source, target)
    os.close(nothing)
    os.close(log)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _wait_for_launch(folder: Path, pid: int, read_end: int, offset: int) -> int:
    """Shows what the driver has said so far. Gives its exit status, or 0 if it goes on."""
    launched = False
    status = None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with suppress(KeyboardInterrupt):
        while not launched and status is None and time.monotonic() < deadline:
            status = _exit_status(pid)
            launched = bool(select.select([read_end], [], [], 0.1)[0])
    with (folder / DRIVER_LOG).open("rb") as log:
        log.seek(offset)
        said = log.read().decode(errors="replace").rstrip()
    if said:
        say(said, error=bool(status))
    if status is not None:
        return status
    name = shlex.quote(str(folder))
    say(
        f"The sweep {'runs' if launched else 'is still starting'} in the background, as process "
        f"{pid}. Its output goes to {folder / DRIVER_LOG}.\n"
        f"  hetero status --watch {name}\n  hetero stop {name}"
    )
    return 0


def _exit_status(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    if not ended:
        return None
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code
