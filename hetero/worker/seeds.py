"""Moved."""

from hetero.worker.processes.inherited import rng_seed as rng_seed  # FORWARD
from hetero.worker.processes.inherited import seed_generators as seed_generators  # FORWARD
