"""Moved."""

from hetero.views.table.layout import caption as caption  # FORWARD
