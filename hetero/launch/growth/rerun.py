"""Moved."""

from hetero.launch.rerun import Rerun as Rerun  # FORWARD
from hetero.launch.rerun import select as select  # FORWARD
