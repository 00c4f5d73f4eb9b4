"""On a node in a SLURM job: whether Slurm is ending it. The job's own process leaves a mark."""

import os

# It names the mark's file.
VARIABLE = "HETERO_JOB_ENDING"


def is_in_a_job() -> bool:
    return VARIABLE in os.environ


def has_come() -> bool:
    return is_in_a_job() and os.path.exists(os.environ[VARIABLE])
