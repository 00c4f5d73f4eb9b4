"""The note that `hetero node start` leaves, so that later commands find what it began."""

import json
from dataclasses import asdict, dataclass

import psutil

from hetero.node.machine import state_file
from hetero.record.files import write_whole

HOST_MODULE = "hetero.cluster.local.host"


@dataclass(frozen=True)
class Pidfile:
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
            same = abs(birth(process) - self.born) < 0.5 and HOST_MODULE in process.cmdline()
        except psutil.Error:
            return None
        return process if same else None


def birth(process: psutil.Process) -> float:
    """Counted from the boot, since the clock may be set meanwhile."""
    return float(process.create_time() - psutil.boot_time())


def read_pidfile() -> Pidfile | None:
    try:
        found = Pidfile(**json.loads(state_file("json").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return found if found.process else None
