"""Moved."""

from hetero.search.interface import FixedSearch as FixedSearch  # FORWARD
