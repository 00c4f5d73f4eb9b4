"""Moved."""

from hetero.worker.descendant_client import ancestor as ancestor  # FORWARD
