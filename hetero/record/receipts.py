"""Moved."""

from hetero.record.result_file import ResultFile as ResultFile  # FORWARD
from hetero.record.result_file import read_result_file as read_result_file  # FORWARD
from hetero.record.result_file import remove_result_file as remove_receipt  # noqa: F401  # FORWARD
from hetero.record.result_file import write_result_file as write_result_file  # FORWARD
