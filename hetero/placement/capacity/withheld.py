"""Moved."""

from hetero.placement.capacity.free import Cordon as Cordon  # FORWARD
from hetero.placement.capacity.free import Place as Place  # FORWARD
