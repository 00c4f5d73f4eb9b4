"""This machine: its name, what `hetero node drain` has given back, and whether its job ends."""

import json
import math
import os
import socket
import time
from pathlib import Path

from hetero.record.files import write_whole

# Among the drains, the name of the whole machine.
MACHINE = "machine"
# Set on a node that is a batch job. It names the file that the job makes when it is being ended.
JOB_END_VARIABLE = "HETERO_JOB_ENDING"


def machine_name() -> str:
    """The host's short name. In a batch job it is the scheduler's, which may differ."""
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    return name[:63].strip("-_.") or "local"


def state_file(suffix: str) -> Path:
    """A file of `hetero node`'s. It has the machine's name, since a home folder may be shared."""
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "hetero", f"node-{machine_name()}.{suffix}")


def read_drains() -> dict[str, float]:
    """The drains in force: the time at which each ends, by a card's name or `MACHINE`."""
    try:
        found = json.loads(state_file("drains.json").read_text())
        ends = {name: math.inf if end is None else float(end) for name, end in found.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
    return {name: end for name, end in ends.items() if end > time.time()}


def write_drains(drains: dict[str, float]) -> None:
    ends = {name: None if math.isinf(end) else end for name, end in drains.items()}
    write_whole(state_file("drains.json"), json.dumps(ends))


def is_in_a_job() -> bool:
    return JOB_END_VARIABLE in os.environ


def job_is_ending() -> bool:
    return is_in_a_job() and os.path.exists(os.environ[JOB_END_VARIABLE])
