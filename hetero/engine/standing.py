"""The note that `hetero node start` leaves, so that later commands find what it began."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from hetero.engine.embedded import machine_name
from hetero.record.files import write_whole


@dataclass(frozen=True)
class Standing:
    pid: int
    # Tells the process from a later one with the same id.
    born: float
    address: str
    head: bool

    def write(self) -> None:
        write_whole(state_file("json"), json.dumps(asdict(self)))

    @property
    def process(self) -> psutil.Process | None:
        try:
            process = psutil.Process(self.pid)
            same = (
                abs(birth(process) - self.born) < 0.5 and "hetero.engine.host" in process.cmdline()
            )
        except psutil.Error:
            return None
        return process if same else None


def birth(process: psutil.Process) -> float:
    """Counted from the boot, since the clock may be set meanwhile."""
    return float(process.create_time() - psutil.boot_time())


def state_file(suffix: str) -> Path:
    """Named by the machine, because machines may share a home folder."""
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "hetero", f"node-{machine_name()}.{suffix}")


def standing() -> Standing | None:
    try:
        found = Standing(**json.loads(state_file("json").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return found if found.process else None
