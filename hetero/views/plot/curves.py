"""`--x step`, `--x seconds` and `--x METRIC`: a metric in the course of training."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetero.errors import UsageError
from hetero.record.ranking import counts
from hetero.record.scores import NO_FINITE_VALUE, Sample, finite
from hetero.text import some_of
from hetero.views.plot.chart import (
    Chart,
    Groups,
    Numbers,
    Series,
    XAxis,
    left_out,
    mean_and_std,
    require_values,
    split_by,
    spread,
    where,
)
from hetero.views.plot.options import SECONDS, STEP
from hetero.views.runs.protocol import caveats, cut_by_max_t, protocol
from hetero.views.runs.selection import Selection
from hetero.views.runs.sweeps import Run, Sweeps


class _Curve(NamedTuple):
    steps: Numbers
    x: Numbers
    y: Numbers


def curves_chart(groups: Groups, x: str, y: str) -> Chart:
    _require_steps(groups.sweeps, y)
    selections = {place: groups.select(runs) for place, runs in groups.members.items()}
    curves = {}
    samples = {}
    for place, selection in selections.items():
        curves[place], samples[place] = _counted(selection, x, y)
    series = {place: _series(found) for place, found in curves.items() if found}
    require_values(y, samples.values())

    names = groups.names
    name = groups.place_name
    title = names.of(x)
    if title == x == SECONDS:
        title = "running time (s)"
    sizes = [len(sample.values) for sample in samples.values()]
    sentences = [f"{names.of(y)} against {title}: {spread(sizes, 'line')}.", *split_by(groups)]
    sentences += protocol(selections.values(), "line") + cut_by_max_t(selections.values())
    if x == SECONDS and max(sizes) > 1:
        sentences.append("Each step is drawn at the mean time that its runs took to reach it.")
    elif any(map(_differ_in_x, curves.values())):
        sentences.append(f"Each step is drawn at the mean {title} that its runs had there.")
    unrepeated = {name(at): len(samples[at].values) for at in series if selections[at].unrepeated}
    if unrepeated:
        one = "One run" if max(unrepeated.values()) == 1 else "At least one run is"
        sentences.append(f"{one} of the search, not repeated on fresh seeds{where(unrepeated)}.")
    sentences += left_out([(name(place), sample) for place, sample in samples.items()])
    uneven = [name(place) for place, one in series.items() if one.strays]
    if uneven:
        sentences.append(
            "A mean covers only the steps at which all of its runs have a value; "
            f"elsewhere, thin lines show single runs{where(uneven)}."
        )
    broken = [name(place) for place, one in series.items() if np.isnan(one.mean).any()]
    if broken:
        sentences.append(f"A line is missing where a run's value is not finite{where(broken)}.")
    considered = (run for one in selections.values() for run in one.considered)
    sentences += caveats(groups.sweeps, considered)
    return Chart("curves", groups, XAxis(title, counts=x == STEP), names.of(y), series, sentences)


def _require_steps(sweeps: Sweeps, y: str) -> None:
    stepped = sweeps.step_metrics()
    if y in stepped:
        return
    closing = any(y in history.scores.closing for history in sweeps.histories)
    what = "is a closing metric, with one value for each run" if closing else "is in no step"
    others = f" The metrics with a curve are: {some_of(stepped, 30)}." if stepped else ""
    raise UsageError(
        f"'{y}' {what}, so it has no curve. Draw it with --x KEY, --x trials or "
        f"--x device_time, or use hetero table. {sweeps.describe_keys()}{others}"
    )


def _counted(selection: Selection, x: str, y: str) -> tuple[list[_Curve], Sample]:
    """The curves of the completed runs, as in a table, and a sample that counts all runs."""
    completed = [_curve(run, x, y) for run in selection.runs if counts(run.trial)]
    found = [curve for curve in completed if np.isfinite(curve.y).any()]
    missing = selection.sample(y).missing
    # A table asks for a finite value at one step, and a curve at any.
    missing[NO_FINITE_VALUE] = len(completed) - len(found)
    missing = +missing  # without the reasons whose count is 0
    return found, Sample([curve.y[-1] for curve in found], missing)


def _curve(run: Run, x: str, y: str) -> _Curve:
    """A report that lacks the metric `x` has that of the one before, as where each logs its own."""
    points = []
    place = None
    for step in run.sweep.steps.get(run.trial.number, ()):
        if x in (STEP, SECONDS):
            place = step.number if x == STEP else step.seconds
        elif x in step.metrics:
            place = finite(step.metrics[x])
        if y in step.metrics and place is not None:
            value = finite(step.metrics[y])
            points.append((step.number, place, math.nan if value is None else value))
    return _Curve(*np.array(points, dtype=float).reshape(-1, 3).T)


def _differ_in_x(found: Sequence[_Curve]) -> bool:
    """Whether any two of the curves have one step at two places."""
    places = {pair for curve in found for pair in zip(curve.steps, curve.x, strict=True)}
    return len(places) > len({step for step, _ in places})


def _series(found: Sequence[_Curve]) -> Series:
    """The mean over the steps that all curves have, and the curves' parts outside it."""
    shared = functools.reduce(np.intersect1d, (curve.steps for curve in found))
    indices = [(curve, np.searchsorted(curve.steps, shared)) for curve in found]
    x = np.mean([curve.x[index] for curve, index in indices], axis=0)
    mean, std = mean_and_std(np.array([curve.y[index] for curve, index in indices]))
    strays = (_stray(curve, shared[~np.isnan(mean)]) for curve in found)
    return Series(x, mean, std, [(x, y) for x, y in strays if np.isfinite(y).any()])


def _stray(curve: _Curve, averaged: Numbers) -> tuple[Numbers, Numbers]:
    """The parts of a curve that are in no mean, each joined to its neighbouring steps."""
    alone = ~np.isin(curve.steps, averaged) & np.isfinite(curve.y)
    shown = alone.copy()
    shown[1:] |= alone[:-1]
    shown[:-1] |= alone[1:]
    return curve.x, np.where(shown, curve.y, np.nan)
