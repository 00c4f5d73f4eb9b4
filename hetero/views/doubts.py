"""Warnings about a sweep's results: signs that they don't measure what was meant."""

from hetero.views.warnings import cut_short as cut_short  # FORWARD
from hetero.views.warnings import describe_passed_over as describe_passed_over  # FORWARD
from hetero.views.warnings import result_warnings as doubts  # noqa: F401  # FORWARD
