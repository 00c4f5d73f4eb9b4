"""`--x KEY`: a metric against a key. Each mark is a cell of `hetero table`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hetero.record.scores import Sample
from hetero.text import count
from hetero.views.plot.captions import left_out, require_values, split_by, spread, tally
from hetero.views.plot.chart import Chart, Series
from hetero.views.plot.groups import Groups, Place
from hetero.views.plot.key_axis import KeyAxis, key_axis
from hetero.views.plot.options import PlotOptions
from hetero.views.runs.protocol import caveats, protocol, scoring_step
from hetero.views.runs.selection import Selection
from hetero.views.runs.sweeps import Run
from hetero.views.wording.notation import identity


class _Mark(NamedTuple):
    x: float
    label: str
    selection: Selection
    sample: Sample


def marks(groups: Groups, key: str, y: str, options: PlotOptions) -> Chart:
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
    sentences += split_by(groups) + protocol([mark.selection for mark in every], "mark")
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
    style: Literal["scatter", "joined marks", "marks"] = "marks"
    if along.is_number:
        style = "scatter" if along.is_drawn else "joined marks"
    return Chart(style, groups, along.axis, names.of(y), series, sentences)


def _marks(
    groups: Groups, runs: Sequence[Run], along: KeyAxis, y: str, each_point: bool
) -> list[_Mark]:
    """With `each_point`, points that drew the same value by chance are not averaged."""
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
    differ = f", and they also differ in {', '.join(others)}" * bool(others)
    return [f"Each mark is a point that the sampler drew{differ}."]


def _missing(groups: Groups, key: str, found: dict[Place, list[_Mark]]) -> list[str]:
    partial = []
    empty = Sample()
    for place, some in found.items():
        for mark in some:
            if mark.sample.values:
                parts = [groups.place_name(place), groups.value_name(key, mark.label)]
                partial.append((", ".join(filter(None, parts)), mark.sample))
            else:
                empty.missing.update(mark.sample.missing)
    sentences = left_out(partial)
    if empty.missing:
        sentences.append(
            f"Crosses above a panel are marks whose runs gave no value: {tally(empty.missing)}."
        )
    return sentences
