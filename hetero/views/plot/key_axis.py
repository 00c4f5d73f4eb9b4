"""The axis of a key: where each run lies on it, and whether it is linear, log or of names."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from hetero.errors import UsageError
from hetero.record.scores import finite
from hetero.views.plot.chart import XAxis
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.labels import Names

_MOST_CATEGORIES = 36


@dataclass(frozen=True)
class KeyAxis:
    axis: XAxis
    # Without the runs that have no place, since the key was inactive in them.
    places: dict[Run, float]
    labels: dict[Run, str]
    is_number: bool
    # Whether a sampler drew the values, so that few points share one.
    is_drawn: bool = False


def key_axis(sweeps: Sweeps, key: str, names: Names, log: bool) -> KeyAxis:
    label_of, ordered = sweeps.arrange([key])
    labels = {run: label for run, (label,) in label_of.items()}
    values = {run: value for run in sweeps.runs for value in sweeps.value(run, key)}
    numbers = {
        run: float(value)
        for run, value in values.items()
        if finite(value) is not None and not isinstance(value, bool)
    }

    def categories(runs: Sequence[Run], is_number: bool) -> KeyAxis:
        used = {labels[run] for run in runs}
        order = {label: n for n, label in enumerate(one for (one,) in ordered if one in used)}
        if len(order) > _MOST_CATEGORIES:
            raise UsageError(
                f"--x {key} has {len(order)} values that are not all numbers, but an axis can "
                f"name {_MOST_CATEGORIES} at most. Use hetero table --rows {key}."
            )
        ticks = {float(n): names.of_value(key, label) for label, n in order.items()}
        axis = XAxis(names.of(key), ticks=ticks, categories=True)
        return KeyAxis(axis, {run: order[labels[run]] for run in runs}, labels, is_number)

    if not numbers or len(numbers) < len(values):
        if log:
            raise UsageError(f"--log-x needs numbers, but the values of {key} are names.")
        return categories(sweeps.runs, is_number=False)
    distinct = sorted(set(numbers.values()))
    asked = [history.as_asked(key) for history in sweeps.histories]
    is_interval = any("interval(" in text for text in asked)
    is_drawn = is_interval or _is_drawn(list(numbers), key, len(distinct))
    if is_interval:
        log |= distinct[0] > 0 and any("log interval(" in text for text in asked)
    elif distinct[0] == 0 and len(distinct) <= _MOST_CATEGORIES and not is_drawn and not log:
        # As for a weight decay of 0, 1e-4 and 1e-2: a log axis has no place for the 0.
        if _spans_decades(distinct[1:]):
            return categories(list(numbers), is_number=True)
    else:
        log |= _spans_decades(distinct)
    ticks = {place: names.of_value(key, labels[run]) for run, place in numbers.items()}
    counts = all(place.is_integer() for place in distinct)
    axis = XAxis(names.of(key), log, counts, ticks={} if is_drawn else ticks)
    return KeyAxis(axis, numbers, labels, is_number=True, is_drawn=is_drawn)


def _is_drawn(runs: Sequence[Run], key: str, n_values: int) -> bool:
    points = [run for run in runs if run.trial.repeat_of in (None, run.trial.number)]
    sampled = any(
        sweep.state.launch.sampler not in (None, "grid")
        and key in sweep.keys
        and key not in sweep.search_keys
        for sweep in {run.sweep for run in runs}
    )
    return sampled and 2 * n_values > len(points)


def _spans_decades(ordered: Sequence[float]) -> bool:
    """Or doubles, as 32 to 256 does: a linear axis would have half of them in its first quarter."""
    if len(ordered) < 2 or ordered[0] <= 0:
        return False
    low = ordered[0]
    high = ordered[-1]
    return high >= 8 * low and statistics.median_low(ordered) < low + (high - low) / 4
