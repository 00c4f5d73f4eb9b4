"""Moved."""

from hetero.launch import extend as extension  # noqa: F401  # FORWARD
