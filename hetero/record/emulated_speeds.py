"""Moved."""

from hetero.record.hardware import NodeSpeed as NodeSpeed  # FORWARD
from hetero.record.hardware import speeds_of as speeds_of  # FORWARD
from hetero.record.hardware import stretch_notice as stretch_notice  # FORWARD
