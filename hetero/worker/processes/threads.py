"""Moved."""

from hetero.worker.processes.inherited import THREAD_VARIABLES as VARIABLES  # noqa: F401  # FORWARD
from hetero.worker.processes.inherited import find_thread_pools as warm_up  # noqa: F401  # FORWARD
from hetero.worker.processes.inherited import limit_threads as limit  # noqa: F401  # FORWARD
