"""Moved."""

from hetero.config.space.study import request_of as request_of  # FORWARD
from hetero.config.space.study import settings_of as settings_of  # FORWARD
