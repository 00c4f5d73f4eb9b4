"""Moved."""

from hetero.cli.node import show_nodes as show_nodes  # FORWARD
