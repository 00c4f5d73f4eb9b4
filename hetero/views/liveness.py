"""Moved."""

from hetero.record.reader import driver_is_running as driver_is_running  # FORWARD
