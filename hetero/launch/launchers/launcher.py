"""Moved."""

from hetero.launch.launcher import Launcher as Launcher  # FORWARD
