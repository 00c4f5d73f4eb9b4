"""`--x KEY`: a metric against a key. Each mark is a cell of `hetero table`."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hetero.errors import UsageError
from hetero.record.scores import Sample, finite
from hetero.text import count
from hetero.views.plot.chart import (
    Chart,
    ChartStyle,
    Groups,
    Series,
    SeriesKey,
    XAxis,
    left_out,
    require_values,
    split_by,
    spread,
    tally,
)
from hetero.views.plot.options import PlotOptions
from hetero.views.runs.protocol import caveats, cut_by_max_t, protocol, scoring_step
from hetero.views.runs.selection import Selection
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.names import Names
from hetero.views.wording.notation import equal_numbers, identity

_MOST_CATEGORIES = 36


@dataclass(frozen=True)
class KeyAxis:
    """The axis of a key, and where each run lies on it."""

    axis: XAxis
    # Without the runs that have no place, since the key was inactive in them.
    places: dict[Run, float]
    labels: dict[Run, str]
    is_number: bool
    # Whether a sampler drew the values, so that few points share one.
    is_drawn: bool = False


def key_axis(sweeps: Sweeps, key: str, names: Names, log: bool) -> KeyAxis:
    """Choose a linear axis, a logarithmic one or one of names, and place the runs on it."""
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
        shown = [label for (label,) in ordered if label in used]
        order = {label: n for n, label in enumerate(shown)}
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
    if equal_numbers(values.values()):
        if log:
            raise UsageError(
                f"--log-x has one place for values such as 1 and 1.0, but {key} has both. "
                "Leave it out."
            )
        return categories(sweeps.runs, is_number=False)
    distinct = sorted(set(numbers.values()))
    dimensions = [history.dimension(key) for history in sweeps.histories]
    is_interval = any(dimension.is_interval for dimension in dimensions)
    is_drawn = is_interval or _is_drawn(list(numbers), key, len(distinct))
    if is_interval:
        log |= distinct[0] > 0 and any(dimension.has_log_interval for dimension in dimensions)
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
    """Whether a sampler has drawn the key's values, so that few points share one."""
    points = [run for run in runs if run.trial.repeat_of in (None, run.trial.number)]
    sampled = any(
        sweep.state.launch.sampler not in (None, "grid")
        and key in sweep.keys
        and key not in sweep.search_keys
        for sweep in {run.sweep for run in runs}
    )
    return sampled and 2 * n_values > len(points)


def _spans_decades(ordered: Sequence[float]) -> bool:
    """Whether the values grow by factors, as over decades or from 32 to 256.

    A linear axis would have half of them in its first quarter.
    """
    if len(ordered) < 2 or ordered[0] <= 0:
        return False
    low = ordered[0]
    high = ordered[-1]
    return high >= 8 * low and statistics.median_low(ordered) < low + (high - low) / 4


class _Mark(NamedTuple):
    x: float
    label: str
    selection: Selection
    sample: Sample


def marks_chart(groups: Groups, key: str, y: str, options: PlotOptions) -> Chart:
    sweeps = groups.sweeps
    names = groups.names
    along = key_axis(sweeps, key, names, options.log_x)
    each_point = along.is_drawn and options.select == "auto"
    found = {
        place: _marks(groups, runs, along, y, each_point) for place, runs in groups.members.items()
    }
    every = [mark for some in found.values() for mark in some]
    require_values(y, (mark.sample for mark in every))

    sizes = [len(mark.sample.values) for mark in every]
    sentences = [f"{names.of(y)} against {names.of(key)}: {spread(sizes, 'mark')}."]
    selections = [mark.selection for mark in every]
    sentences += split_by(groups) + protocol(selections, "mark") + cut_by_max_t(selections)
    if each_point:
        sentences += _other_keys(groups, key)
    hollow = max((len(one.sample.values) for one in every if one.selection.unrepeated), default=0)
    if hollow:
        what = "is one run of the search" if hollow == 1 else "has a search's own run"
        sentences.append(f"A hollow mark {what}, not repeated on fresh seeds.")
    sentences += _missing(groups, key, found)
    inactive = len(sweeps.runs) - len(along.places)
    if inactive:
        sentences.append(f"Not shown: {count(inactive, 'run')} without {names.of(key)}.")
    if along.is_number and along.axis.categories:
        sentences.append(f"The values of {names.of(key)} are evenly spaced, not to scale.")
    considered = (run for mark in every for run in mark.selection.considered)
    sentences += scoring_step(sweeps, [y]) + caveats(sweeps, considered)

    series = {place: _series(some) for place, some in found.items() if some}
    style: ChartStyle = "marks"
    if along.is_number:
        style = "scatter" if along.is_drawn else "joined marks"
    return Chart(style, groups, along.axis, names.of(y), series, sentences)


def _marks(
    groups: Groups, runs: Sequence[Run], along: KeyAxis, y: str, each_point: bool
) -> list[_Mark]:
    """The marks of one series, from left to right.

    With `each_point`, points that drew the same value by chance are not averaged.
    """
    members = defaultdict(list)
    for run in runs:
        if run in along.places:
            point = (run.sweep, identity(run.trial.params)) if each_point else None
            members[along.places[run], point].append(run)
    found = []
    for (x, _), some in members.items():
        selection = groups.select(some)
        found.append(_Mark(x, along.labels[some[0]], selection, selection.sample(y)))
    return sorted(found, key=lambda mark: mark.x)


def _series(some: Sequence[_Mark]) -> Series:
    return Series(
        np.array([mark.x for mark in some], dtype=float),
        np.array([mark.sample.mean for mark in some], dtype=float),
        np.array([mark.sample.std for mark in some], dtype=float),
        unrepeated=[index for index, mark in enumerate(some) if mark.selection.unrepeated],
    )


def _other_keys(groups: Groups, key: str) -> list[str]:
    varying = (other for runs in groups.members.values() for other in groups.sweeps.varying(runs))
    others = [other for other in dict.fromkeys(varying) if other != key]
    differ = f", and they also differ in {', '.join(others)}" if others else ""
    return [f"Each mark is a point that the sampler drew{differ}."]


def _missing(groups: Groups, key: str, found: dict[SeriesKey, list[_Mark]]) -> list[str]:
    partial = []
    empty = Sample()
    for place, some in found.items():
        for mark in some:
            if mark.sample.values:
                parts = [groups.place_name(place), groups.names.standing_alone(key, mark.label)]
                partial.append((", ".join(filter(None, parts)), mark.sample))
            else:
                empty.missing.update(mark.sample.missing)
    sentences = left_out(partial)
    if empty.missing:
        sentences.append(
            f"Crosses above a panel are marks whose runs gave no value: {tally(empty.missing)}."
        )
    return sentences
