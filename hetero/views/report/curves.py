"""Learning curves, thinned to what a chart can show, and the reports that led their search."""

import math
from collections.abc import Iterable, Sequence

from hetero.record.history import History, Step
from hetero.record.ranking import best_so_far
from hetero.record.scores import finite, is_number
from hetero.record.trial import TrialState

_MOST_STEPS = 400
_FEWEST_STEPS = 32
# For all curves of report.html together, which bounds the size of the file.
_MOST_POINTS = 400_000
# A value is None where it isn't finite.
_Point = tuple[int, float | None]
# The values, and then their steps unless those count from 1.
Curve = list[Sequence[float | None]]
# A report that led: its time, trial, step and value.
Gain = tuple[float, int, int, float]
# For one search. A long training may improve at each of its steps.
_MOST_GAINS = 200


def of_trials(history: History, name: str, trials: Iterable[int]) -> dict[int, Curve]:
    curves = {trial: _curve(history.steps.get(trial, ()), name, _MOST_STEPS) for trial in trials}
    return {trial: curve for trial, curve in curves.items() if curve}


def for_report(history: History, names: list[str], ranked: list[int]) -> dict[str, object]:
    """The curves of the best trials, as far as report.html has room."""
    share = _MOST_POINTS // max(1, len(ranked) * len(names))
    most = min(_MOST_STEPS, max(_FEWEST_STEPS, share))
    room = _MOST_POINTS
    found: list[dict[int, Curve]] = [{} for _ in names]
    for place, trial in enumerate(ranked):
        if room <= 0:
            return {"by_metric": found, "only_best": place}
        for curves, name in zip(found, names, strict=True):
            curve = _curve(history.steps.get(trial, ()), name, most)
            if curve:
                curves[trial] = curve
                room -= len(curve[0])
    return {"by_metric": found, "only_best": None}


def _curve(steps: Sequence[Step], name: str, most: int) -> Curve:
    points = [(s.number, finite(s.metrics[name])) for s in steps if is_number(s.metrics.get(name))]
    if not points:
        return []
    numbers, values = zip(*_thin(points, most), strict=True)
    rounded = [None if value is None else float(f"{value:.7g}") for value in values]
    return [rounded] if numbers == tuple(range(1, len(numbers) + 1)) else [rounded, numbers]


def _thin(points: list[_Point], most: int) -> list[_Point]:
    """Each run of steps keeps its first, lowest and highest value, so that spikes and gaps show.

    The runs are a power of two long, so that the seeds of a point keep the same first steps.
    """
    if len(points) <= most:
        return points
    size = 2 ** math.ceil(math.log2(3 * len(points) / most))
    kept = dict(points[-1:])
    for first in range(0, len(points), size):
        run = sorted(points[first : first + size], key=lambda p: math.inf if p[1] is None else p[1])
        kept.update([points[first], run[0], run[-1]])
    return sorted(kept.items())


def gains(history: History) -> list[Gain]:
    """The reports that beat all earlier ones of their search. Empty without a single objective.

    Under a scheduler that pauses trials, few complete before the end, and only these show progress.
    """
    objective = history.state.objective
    if len(objective.metrics) != 1:
        return []
    [name] = objective.metrics
    [sign] = objective.loss((1.0,))
    searches = (_contenders(history, ranking.trials, name, sign) for ranking in history.rankings)
    found = []
    for reports in sorted(filter(None, searches)):
        leaders = best_so_far((report, sign * report[3]) for report in reports)
        # Counted from the end, so that the latest stays.
        stride = math.ceil(len(leaders) / _MOST_GAINS)
        for time, number, step, value in leaders[::-stride]:
            found.append((round(time, 3), number, step, value))
    return found


def _contenders(history: History, trials: list[TrialState], name: str, sign: float) -> list[Gain]:
    """The trials' reports in the order of time, without most of those that can't have led."""
    reports = []
    least = math.inf
    least_at = math.inf
    for trial in trials:
        for step in history.steps.get(trial.number, ()):
            value = finite(step.metrics.get(name))
            if value is None or (step.time > least_at and sign * value >= least):
                continue
            reports.append((step.time, trial.number, step.number, value))
            if sign * value < least:
                least = sign * value
                least_at = step.time
    return sorted(reports)
