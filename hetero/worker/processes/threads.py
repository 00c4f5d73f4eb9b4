"""Thread counts. A fork keeps its template's pools, so setting variables isn't enough."""

import sys
from functools import cache

from threadpoolctl import ThreadpoolController

VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


@cache
def warm_up() -> ThreadpoolController:
    """Finds the loaded pools. That is slow, so the template does it once."""
    return ThreadpoolController()


def limit(count: int) -> None:
    warm_up().limit(limits=count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
