"""Tells which step's weights a loop loads from a file of its own, such as `best.pt`.

Such a file is binary, and is first written just before or just after the first score. That shows
which score each later write belongs to.
"""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hetero.internals.cpython import OpenStandIn, replace_open
from hetero.internals.torch import before_saving
from hetero.record.files import write_whole
from hetero.worker.script import imports

# A task may fill a cache with many more before its first step.
_MOST_FILES = 100


class _WeightFile(NamedTuple):
    is_written_first: bool
    # That of the step whose weights it has. None until that step has reported.
    score: float | None


class WeightFiles(OpenStandIn):
    """Stands in for `open` in rank 0. `on_load` gets each such file that is read, with its score.

    `is_restored` says whether an earlier attempt has made the first score.
    """

    def __init__(self, is_restored: bool, on_load: Callable[[str, float], None]) -> None:
        super().__init__()
        self._on_load = on_load
        self._files: dict[str, _WeightFile] = {}
        self._scores = 2 if is_restored else 0
        self._latest: float | None = None
        self._is_paused = False
        replace_open(self)
        imports.when_imported(
            "torch.serialization", functools.partial(before_saving, action=self._on_write)
        )

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if isinstance(file, str | os.PathLike):
            if mode in ("wb", "w+b", "wb+"):
                self._on_write(file)
            elif mode == "rb" and self._files and not self._is_paused:
                found = self._files.get(os.path.abspath(file))
                if found and found.score is not None:
                    self._on_load(os.fspath(file), found.score)
        return self._open(file, mode, *arguments, **options)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For `hetero.report`, whose checkpoints are no such files."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def on_score(self, score: float) -> None:
        self._scores += 1
        self._latest = score
        for path, file in list(self._files.items()):
            if file.score is None:
                self._files[path] = file._replace(score=score)

    def save(self, record: Path) -> None:
        """Keeps what is known, for an attempt that goes on from this step."""
        if self._files:
            # A full disk shows at the next checkpoint.
            with self.paused(), contextlib.suppress(OSError):
                write_whole(record, json.dumps(self._files))

    def restore(self, record: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            saved = json.loads(record.read_text())
            self._files = {path: _WeightFile(*fields) for path, fields in saved.items()}

    def _on_write(self, file: Any) -> None:
        path = os.path.abspath(file)
        known = self._files.pop(path, None)
        if known or (self._scores < 2 and not self._is_paused and isinstance(path, str)):
            is_first = known.is_written_first if known else not self._scores
            self._files[path] = _WeightFile(is_first, None if is_first else self._latest)
        if len(self._files) > _MOST_FILES:
            self._files.pop(next(iter(self._files)), None)
