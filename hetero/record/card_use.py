"""Moved."""

from hetero.record.hardware import CardUse as CardUse  # FORWARD
from hetero.record.hardware import add_load as add_load  # FORWARD
