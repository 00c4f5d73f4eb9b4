"""`--x trials` and `--x device_time`: the best value so far, as a mean over a line's searches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hetero.errors import UsageError
from hetero.record.scores import NO_FINITE_VALUE, Sample
from hetero.record.statuses import Status
from hetero.views.plot.chart import (
    Chart,
    Groups,
    Series,
    SeriesKey,
    XAxis,
    left_out,
    mean_and_std,
    require_values,
    split_by,
    spread,
    tally,
    where,
)
from hetero.views.plot.incumbents import (
    DeviceTime,
    IncumbentTrace,
    comparison_groups,
    is_searched,
    lacks_runs,
    trace_incumbents,
)
from hetero.views.plot.options import TRIALS
from hetero.views.runs.protocol import caveats, cut_by_max_t, protocol, scoring_step
from hetero.views.runs.selection import Selection, check_independent
from hetero.views.runs.sweeps import Run, Sweeps
from hetero.views.wording.names import superlative


def best_so_far_chart(groups: Groups, x: str, y: str, how: str) -> Chart:
    """The chart of `y` at each search's best point so far. `how` is the word after `--select`."""
    sweeps = groups.sweeps
    names = groups.names
    for runs in groups.members.values():
        check_independent(runs)
    compared = {place: comparison_groups(sweeps, runs) for place, runs in groups.members.items()}
    _check(sweeps, x, how, max(map(len, compared.values())))
    objective = y if y in sweeps.objectives else sweeps.objectives[0]
    clock = None if x == TRIALS else DeviceTime(list(filter(is_searched, sweeps.runs)))
    traces = {
        place: [trace_incumbents(runs, objective, y, clock) for runs in some]
        for place, some in compared.items()
    }
    all_traces = [trace for some in traces.values() for trace in some]
    if not any(trace.has_values for trace in all_traces):
        _refuse_empty(all_traces, y)

    noun = "point" if any(_repeats(run) > 1 for run in sweeps.runs) else "trial"
    if clock:
        title, unit = clock.unit(max(trace.total for trace in all_traces))
    else:
        title = f"{noun}s"
        unit = 1
    if names.of(x) != x:
        title = names.of(x)
    series = {
        place: _series([trace for trace in some if trace.has_values], unit)
        for place, some in traces.items()
        if any(trace.has_values for trace in some)
    }
    sentences = _caption(groups, traces, objective, y, noun, "device time" if clock else title)
    if clock:
        sentences += clock.sentences()
    considered = (run for trace in all_traces for run in trace.runs)
    sentences += scoring_step(sweeps, [y]) + caveats(sweeps, considered)
    y_title = _best(groups, y) if y == objective else f"{names.of(y)} of best {noun}"
    return Chart("stairs", groups, XAxis(title, counts=not clock), y_title, series, sentences)


def _best(groups: Groups, objective: str) -> str:
    direction = groups.sweeps.directions[groups.sweeps.objectives.index(objective)]
    return f"{superlative(direction)} {groups.names.of(objective)} so far"


def _check(sweeps: Sweeps, x: str, how: str, most_searches: int) -> None:
    if not sweeps.objectives:
        several = len(sweeps.histories) > 1
        lack = "sweeps have unlike objectives, or none" if several else "sweep has none"
        raise UsageError(
            f"--x {x} follows the best trial by the objective, but the {lack}. "
            "Use --x step or --x KEY."
        )
    if how == "mean" or (how == "best" and most_searches > 1):
        raise UsageError(
            f"--select {how} doesn't go with --x {x}, which follows the best trial of each "
            "search, and takes the mean of a line's searches. Leave --select out."
        )


def _refuse_empty(traces: Sequence[IncumbentTrace], y: str) -> None:
    runs = [run for trace in traces for run in trace.runs]
    require_values(y, [Selection(runs, [], [], []).sample(y)])
    raise UsageError(
        f"There is nothing to draw: no trial that was the best so far has a finite {y}."
    )


def _series(traces: Sequence[IncumbentTrace], unit: int) -> Series:
    """The mean of the traces, as stairs.

    It starts where all searches have an incumbent. One that has ended keeps its last.
    """
    start = max(one.costs[0] for one in traces)
    end = max(one.total for one in traces)
    x = np.unique(np.concatenate([[end], *(trace.costs for trace in traces)]))
    x = x[x >= start]
    rows = [one.values[np.searchsorted(one.costs, x, side="right") - 1] for one in traces]
    return Series(x / unit, *mean_and_std(np.array(rows)))


def _caption(
    groups: Groups,
    traces: dict[SeriesKey, list[IncumbentTrace]],
    objective: str,
    y: str,
    noun: str,
    x: str,
) -> list[str]:
    sweeps = groups.sweeps
    names = groups.names
    name = groups.place_name
    samples = {place: _sample(some) for place, some in traces.items()}
    sizes = [len(sample.values) for sample in samples.values()]
    best = _best(groups, objective)
    what = f"The {best}" if y == objective else f"{names.of(y)} of the {noun} with the {best},"
    sentences = [f"{what} against {x}: {spread(sizes, 'line', 'search', 'searches')}."]
    sentences += split_by(groups)
    selections = [_selection(sweeps, some) for some in traces.values()]
    if objective != sweeps.objectives[0]:  # the protocol would name the first
        selections = [replace(selection, chosen_over=[]) for selection in selections]
    sentences += protocol(selections, "line") + cut_by_max_t(selections)
    sentences += _explain_rules(sweeps, list(traces.values()))
    sentences += left_out([(name(place), one) for place, one in samples.items()], "searches")
    broken = [
        name(place)
        for place, some in traces.items()
        if any(trace.has_values and np.isnan(trace.values).any() for trace in some)
    ]
    if broken:
        sentences.append(f"A line is missing while a best {noun} has no value{where(broken)}.")
    partial = [
        name(place)
        for place, some in traces.items()
        if any(lacks_runs(point, y) for trace in some for point in trace.incumbents)
    ]
    if partial and noun == "point":
        sentences.append(f"At times the best point lacks some of its runs{where(partial)}.")
    return sentences


def _explain_rules(sweeps: Sweeps, lines: Sequence[Sequence[IncumbentTrace]]) -> list[str]:
    """A sentence for each rule of counting that has made a difference to these lines."""
    traces = [trace for line in lines for trace in line]
    sentences = []
    repeats = sorted({_repeats(run) for run in sweeps.runs})
    if repeats != [1]:
        sentences.append(f"A point's value is the mean of {' or '.join(map(str, repeats))} runs.")
    if any(history.state.launch.repeat_top for history in sweeps.histories):
        sentences.append(
            "Repeats on fresh seeds are left out, so a line ends at the search's own best run, "
            "which was picked for being good."
        )
    statuses = Counter(run.trial.status for trace in traces for run in trace.runs)
    lost = {
        status.replace("_", " "): number
        for status, number in statuses.items()
        if status and status != Status.COMPLETED
    }
    if lost:
        sentences.append(f"Trials that did not complete count as cost only: {tally(lost)}.")
    searches = {(trace.runs[0].sweep, trace.runs[0].trial.search) for trace in traces}
    if len(traces) > len(searches):
        sentences.append("Lines share a search, and each counts only its own trials.")
    counted = [[trace for trace in line if trace.has_values] for line in lines]
    if any(len({trace.costs[0] for trace in line}) > 1 for line in counted):
        sentences.append("A line starts once each of its searches has a completed trial.")
    if any(len({trace.total for trace in line}) > 1 for line in counted):
        sentences.append("A search that ends before the others of its line keeps its last value.")
    return sentences


def _repeats(run: Run) -> int:
    """How many runs a point has in the search itself."""
    launch = run.sweep.state.launch
    return 1 if launch.repeat_top else launch.repeats


def _sample(traces: Sequence[IncumbentTrace]) -> Sample:
    """The last value of each search, and why the others have none."""
    values = [trace.values[-1] for trace in traces if trace.has_values]
    reasons = (
        NO_FINITE_VALUE if trace.incumbents else "without a completed trial"
        for trace in traces
        if not trace.has_values
    )
    return Sample(values, Counter(reasons))


def _selection(sweeps: Sweeps, traces: Sequence[IncumbentTrace]) -> Selection:
    """The last incumbents' runs, as the caption's protocol needs them."""
    compared = [trace.runs for trace in traces]
    chosen_over = list(dict.fromkeys(key for runs in compared for key in sweeps.varying(runs)))
    differing = sweeps.varying([trace.runs[0] for trace in traces if trace.has_values])
    last = [run for trace in traces if trace.has_values for run in trace.incumbents[-1]]
    return Selection(
        last, compared, chosen_over, [key for key in differing if key not in chosen_over]
    )
