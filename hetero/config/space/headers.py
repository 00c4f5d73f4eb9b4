"""Moved."""

from hetero.config.space.composing import ignored_header as ignored_header  # FORWARD
