"""Moved."""

from hetero.record.hardware import Allocations as Allocations  # FORWARD
