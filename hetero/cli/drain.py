"""Moved."""

from hetero.cli.node import drain as drain  # FORWARD
from hetero.cli.node import undrain as undrain  # FORWARD
