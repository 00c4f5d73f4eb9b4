"""A short cut past the filter, for files that are sure to be no other trial's.

Asking the supervisor takes longer than reading a small file, and a data set has millions.
"""

import math
import os
from collections import Counter
from typing import Any

from hetero.internals.cpython import OpenStandIn
from hetero.worker.shared_files import probes, seccomp
from hetero.worker.shared_files.tracker import WatchSpec
from hetero.worker.shared_files.write_log import a_moment_ago, unwritten_before

_READ_MODES = ("r", "rb", "rt")
# So many files with one suffix are a data set, and no table that trials update in turn.
_DATA_SET_FILES = 100


class QuickOpen(OpenStandIn):
    """Stands in for `open` under the filter."""

    def __init__(self, spec: WatchSpec) -> None:
        super().__init__()
        self._spec = spec
        self._unwritten_before = unwritten_before(spec.write_log)
        # An older file can't be one that this trial has written.
        self._trial_began = -math.inf if spec.is_restored else a_moment_ago()
        self._suffixes = Counter[str]()

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        path = os.fspath(file) if isinstance(file, os.PathLike) else file
        has_opener = len(arguments) > 5 or "opener" in options
        if isinstance(path, str) and not has_opener and self._may_pass(path, mode):
            options["opener"] = _open_unwatched
        return self._open(file, mode, *arguments, **options)

    def _may_pass(self, path: str, mode: str) -> bool:
        if self._spec.is_private(path):
            return True
        if mode not in _READ_MODES:
            return False
        changed_at = probes.changed_at(path)
        if changed_at < self._unwritten_before:
            return True
        if changed_at >= self._trial_began:
            return False
        suffix = os.path.splitext(path)[1]
        self._suffixes[suffix] += 1
        return self._suffixes[suffix] > _DATA_SET_FILES


def _open_unwatched(path: str, flags: int) -> int:
    return os.open(path, flags | seccomp.UNWATCHED, 0o666)
