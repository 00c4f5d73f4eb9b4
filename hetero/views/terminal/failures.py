"""The errors of a sweep's failed trials, for its summary."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hetero.record.state import SweepState
from hetero.record.trial import FAILURES
from hetero.text import count, some_of
from hetero.views.wording.phrases import first_line, printable
from hetero.views.wording.shortening import shortened

_MOST_ERRORS = 5
_MOST_TRIALS = 5
_WIDTH = 300


def error_lines(state: SweepState, folder: Path) -> list[str]:
    """Only trials whose whole errors are the same share a line."""
    trials = defaultdict[str, list[str]](list)
    for trial in state.trials.values():
        if trial.status in FAILURES and trial.error:
            trials[trial.error].append(str(trial.number))
    errors = sorted(trials, key=lambda error: -len(trials[error]))
    shown = errors[:_MOST_ERRORS]
    rest = errors[_MOST_ERRORS:]
    lines = []
    for error in shown:
        numbers = trials[error]
        which = f"trial{'s' * (len(numbers) > 1)} {some_of(numbers, _MOST_TRIALS)}"
        lines.append(f"{len(numbers)} failed with: {first_line(error)} ({which})")
        alike = [other for other in errors if first_line(other) == first_line(error)]
        lines += [f"    {printable(line)}" for line in _own_lines(error, alike)]
    if rest:
        failed = sum(len(trials[error]) for error in rest)
        lines.append(
            f"{failed} failed with {count(len(rest), 'other error')}, which results.csv has. "
            f"For a traceback: hetero logs {shlex.quote(str(folder))} {trials[rest[0]][0]}"
        )
    return lines


def _own_lines(error: str, alike: Sequence[str]) -> list[str]:
    """The lines that tell an error from those that begin like it."""
    own = error.split("\n")
    others = [other.split("\n") for other in alike if other != error]
    lines = []
    for index, line in enumerate(own):
        theirs = [other[index] if index < len(other) else None for other in others]
        if differing := [their or "" for their in theirs if their != line]:
            lines.append(shortened([line, *differing], _WIDTH)[0].strip())
        others = [other for other, their in zip(others, theirs, strict=True) if their == line]
    return lines
