"""This machine: its name and cores, what has been drained, and whether its job ends."""

import json
import math
import os
import socket
import time
from contextlib import suppress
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


def core_ids() -> frozenset[int]:
    """The cores of this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def core_quota() -> tuple[int, int] | None:
    """The cgroup with the tightest quota on this process, by its inode, and its whole cores."""
    try:
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    except OSError:
        return None
    root = Path("/sys/fs/cgroup")
    quotas = [(root / folder / "cpu.max",) for folder in (Path(own), *Path(own).parents)]
    found = []
    for files in (*quotas, (root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us")):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                found.append((files[0].parent.stat().st_ino, max(1, quota // period)))
    return min(found, key=lambda quota: quota[1], default=None)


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
