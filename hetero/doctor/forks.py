"""Moved."""

from hetero.doctor.trials import CheckTrial as Trial  # noqa: F401  # FORWARD
from hetero.doctor.trials import trial_runner as forks_of  # noqa: F401  # FORWARD
