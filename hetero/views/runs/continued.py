"""Moved."""

from hetero.views.runs.selection import check_independent as check_independent  # FORWARD
from hetero.views.runs.selection import continued_notices as continued_notices  # FORWARD
