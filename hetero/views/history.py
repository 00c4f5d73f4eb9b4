"""Moved."""

from hetero.record.history import History as History  # FORWARD
from hetero.record.history import HistoryReader as HistoryReader  # FORWARD
from hetero.record.history import Keep as Keep  # FORWARD
from hetero.record.history import PastAttempt as PastAttempt  # FORWARD
from hetero.record.history import Step as Step  # FORWARD
from hetero.record.history import read_history as read_history  # FORWARD
