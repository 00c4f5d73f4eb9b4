"""Moved."""

from hetero.config.methods import build as build  # FORWARD
