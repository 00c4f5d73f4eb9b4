"""Moved."""

from hetero.worker.script.arrival import MainCall as Call  # noqa: F401  # FORWARD
from hetero.worker.script.arrival import WantedCall as Wanted  # noqa: F401  # FORWARD
