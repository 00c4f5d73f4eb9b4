"""Moved."""

from hetero.record.history import Lineage as Lineage  # FORWARD
from hetero.record.history import Stretch as Stretch  # FORWARD
from hetero.record.history import read_lineage as read_lineage  # FORWARD
