"""Hydra sweeps on Ray Tune, from one queue, over mixed devices.

The names below are the whole public Python interface: `load` reads a sweep's folder, and the others
serve a task, in a sweep and in a plain run. Importing them loads neither Ray, torch nor pandas.
"""

from hetero.analysis import load
from hetero.worker.context import Context, Stopped
from hetero.worker.reporting import get_context, report

__all__ = ["Context", "Stopped", "get_context", "load", "report"]
