"""The errors of a sweep's failed trials, for its summary."""

from hetero.views.terminal.summary import error_lines as error_lines  # FORWARD
