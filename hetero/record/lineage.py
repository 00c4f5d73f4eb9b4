"""Moved."""

from hetero.record.history import Lineage as Lineage  # FORWARD
from hetero.record.history import Segment as Stretch  # noqa: F401  # FORWARD
from hetero.record.history import read_lineage as read_lineage  # FORWARD
