"""Hydra sweeps on Ray Tune, from one queue, over mixed devices.

The names below are the whole public Python interface of a task. They work in a sweep and in a
plain run, and importing them loads neither Ray nor torch.
"""

from hetero.worker.context import Context, get_context
from hetero.worker.reporting import Stopped, report

__all__ = ["Context", "Stopped", "get_context", "report"]
