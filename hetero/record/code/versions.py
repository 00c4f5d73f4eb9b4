"""Moved."""

from hetero.record.code.snapshot import differing_files as differing_files  # FORWARD
from hetero.record.code.snapshot import fingerprints as fingerprints  # FORWARD
