"""What `hetero node drain` has given back. Each sweep's agent on the machine reads it."""

import json
import math
import time

from hetero.cluster.local.pidfile import state_file
from hetero.record.files import write_whole

MACHINE = "machine"


def read_drains() -> dict[str, float]:
    """The time at which each ends, by a card's name or `MACHINE`."""
    try:
        found = json.loads(state_file("drains.json").read_text())
        ends = {name: math.inf if end is None else float(end) for name, end in found.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
    return {name: end for name, end in ends.items() if end > time.time()}


def write_drains(drains: dict[str, float]) -> None:
    ends = {name: None if math.isinf(end) else end for name, end in drains.items()}
    write_whole(state_file("drains.json"), json.dumps(ends))
