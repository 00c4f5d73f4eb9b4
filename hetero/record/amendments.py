"""Moved."""

from hetero.record.state import events_that_count as events_that_count  # FORWARD
