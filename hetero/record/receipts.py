"""Moved."""

from hetero.record.result_file import ResultFile as ResultFile  # FORWARD
from hetero.record.result_file import read_result_file as read_result_file  # FORWARD
from hetero.record.result_file import remove_receipt as remove_receipt  # FORWARD
from hetero.record.result_file import write_result_file as write_result_file  # FORWARD
