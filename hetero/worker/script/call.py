"""Moved."""

from hetero.worker.script.script_state import MainCall as Call  # noqa: F401  # FORWARD
from hetero.worker.script.script_state import WantedCall as Wanted  # noqa: F401  # FORWARD
