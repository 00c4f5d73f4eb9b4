"""Moved."""

from hetero.config.settings import MAX_TRIALS as MAX_TRIALS  # FORWARD
from hetero.config.settings import read_n_jobs as read_n_jobs  # FORWARD
from hetero.config.settings import read_preload as read_preload  # FORWARD
from hetero.config.settings import read_settings as read_settings  # FORWARD
