"""Moved."""

from hetero.node.pool import NodePool as NodePool  # FORWARD
from hetero.node.transport import NodeHandle as NodeHandle  # FORWARD
