"""Moved."""

from hetero.placement.rules.starts import MOST_TO_CHOOSE_FROM as MOST_TO_CHOOSE_FROM  # FORWARD
