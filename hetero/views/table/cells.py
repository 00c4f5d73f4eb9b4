"""Moved."""

from hetero.views.table.layout import tabulate as tabulate  # FORWARD
