"""Moved."""

from hetero.node.pool import NodeHandle as NodeHandle  # FORWARD
from hetero.node.pool import NodePool as NodePool  # FORWARD
