"""Moved."""

from hetero.worker.processes.inherited import import_variables as import_variables  # FORWARD
