"""Moved."""

from hetero.record.files import DERIVED as DERIVED  # FORWARD
from hetero.record.files import claim_derived as claim_derived  # FORWARD
from hetero.record.files import write_derived as write_derived  # FORWARD
