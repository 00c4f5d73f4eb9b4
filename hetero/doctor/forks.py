"""Moved."""

from hetero.doctor.trials import Trial as Trial  # FORWARD
from hetero.doctor.trials import forks_of as forks_of  # FORWARD
