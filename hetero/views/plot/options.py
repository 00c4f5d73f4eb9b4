"""What a figure is to show, as the command's options say it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hetero.errors import UsageError, suggestion
from hetero.text import some_of
from hetero.views.runs.sweeps import Sweeps

STEP = "step"
SECONDS = "seconds"
TRIALS = "trials"
DEVICE_TIME = "device_time"
AXES = (STEP, SECONDS, TRIALS, DEVICE_TIME)
_SPELLINGS = {
    "steps": STEP,
    "second": SECONDS,
    "trial": TRIALS,
    "n_trials": TRIALS,
    "time": DEVICE_TIME,
    "devicetime": DEVICE_TIME,
    "device_seconds": DEVICE_TIME,
}
_PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4, "pt": 72.27}
_LEAST_INCHES = 1
_MOST_INCHES = 30


@dataclass(frozen=True)
class PlotOptions:
    """The options of `hetero plot`, checked as far as they can be without a sweep."""

    # By default the objective.
    y: str | None = None
    x: str = STEP
    color: Sequence[str] = ()
    facet: Sequence[str] = ()
    select: str = "auto"
    labels: Sequence[str] = ()
    size: str | None = None
    log_x: bool = False
    log_y: bool = False
    y_range: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            inches(self.size)
        if self.y_range:
            low, high = self.y_range
            if not (low < high and math.isfinite(high - low)):
                raise UsageError(
                    f"--y-range is {low:g} {high:g}, but takes LOW, then a greater HIGH."
                )
            if self.log_y and low <= 0:
                raise UsageError(f"--y-range starts at {low:g}, but --log-y needs a start above 0.")


@dataclass(frozen=True)
class XChoice:
    """What `--x` names: one of `AXES`, a key, or a metric."""

    name: str
    is_key: bool = False
    is_metric: bool = False


def read_x(sweeps: Sweeps, given: str) -> XChoice:
    """Work out what `--x` names.

    A key goes before a metric, and both before another spelling of an axis.
    `+step` is a key that is named as an axis.
    """
    if given in AXES:
        return XChoice(given)
    try:
        return XChoice(sweeps.key("--x", given), is_key=True)
    except UsageError:
        word = given.lower().replace("-", "_").replace(" ", "_")
    stepped = sweeps.step_metrics()
    if given in stepped:
        return XChoice(given, is_metric=True)
    if word in AXES or word in _SPELLINGS:
        return XChoice(_SPELLINGS.get(word, word))
    hint = suggestion(given, [*AXES, *sweeps.keys, *stepped])
    if word in ("epoch", "epochs", "iteration", "iterations"):
        hint = f" If each report is one of those, say --label step={given}."
    raise UsageError(
        f"--x is '{given}', but takes {', '.join(AXES)}, a swept key or a metric of the steps. "
        f"{sweeps.describe_keys()} The metrics are: {some_of(stepped, 30) or 'none'}.{hint}"
    )


def inches(size: str) -> tuple[float, float]:
    """The width and the height that `--size` gives, in inches."""
    number = r"(\d+\.?\d*|\.\d+)"
    found = re.fullmatch(rf"{number}[x,]{number}(in|cm|mm|pt)?", size.lower().replace(" ", ""))
    if not found:
        raise UsageError(
            f"--size is '{size}', but takes WIDTHxHEIGHT in inches, such as 5.5x2, "
            "or with cm, mm or pt at the end, such as 14x5cm."
        )
    per_inch = _PER_INCH[found[3] or "in"]
    width = float(found[1]) / per_inch
    height = float(found[2]) / per_inch
    if min(width, height) < _LEAST_INCHES or max(width, height) > _MOST_INCHES:
        raise UsageError(
            f"--size is {width:.3g} by {height:.3g} inches, but each side must be from "
            f"{_LEAST_INCHES} to {_MOST_INCHES}."
        )
    return width, height
