"""Moved."""

from hetero.placement.capacity.free import Cordon as Cordon  # FORWARD
from hetero.placement.capacity.free import Location as Place  # noqa: F401  # FORWARD
