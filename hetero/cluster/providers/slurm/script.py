"""Moved."""

from hetero.cluster.providers.slurm.commands import batch_script as batch_script  # FORWARD
from hetero.cluster.providers.slurm.commands import job_name as job_name  # FORWARD
