"""Which of the last trials starts first: the longest, so that short ones fill the sweep's end."""

import math
from collections.abc import Sequence

from hetero.placement.decisions import Longer
from hetero.placement.estimates.progress import Tracker
from hetero.placement.estimates.shapes import Shape

# The choice matters once so many trials are left to start for each place that is in use.
_LAST_ROUNDS = 5
# Each draw takes the loop's time, and so does each trial that a start chooses from.
MOST_TO_CHOOSE_FROM = 32
# A trial goes before an older one only if it is expected to take so many times as long, and the
# difference is more than the noise of starting.
_LEAST_RATIO = 1.25
_LEAST_GAIN_SECONDS = 1.0


def order_matters(tracker: Tracker, to_start: int, places: int) -> bool:
    """Near the end of a sweep whose swept values are measured to tell a trial's time."""
    if places < 2 or to_start > _LAST_ROUNDS * places:
        return False
    return tracker.speeds.cost_range >= _LEAST_RATIO


def longest(tracker: Tracker, trials: Sequence[int], shape: Shape) -> Longer | None:
    """The trial that should go before the first of these. None of them has run yet."""
    speeds = tracker.speeds
    first = tracker.of(trials[0])
    steps = tracker.steps_left(first)
    step = speeds.seconds(first, shape)
    if not steps or not step:
        return None
    ratios = {n: speeds.cost_ratio(tracker.of(n).kind, first.kind) for n in trials[1:]}
    sure = [n for n, ratio in ratios.items() if ratio.mean > ratio.deviation]
    if not sure:
        return None
    trial = max(sure, key=lambda n: ratios[n].mean)
    times = math.exp(min(ratios[trial].mean, 50))
    if times < _LEAST_RATIO or (times - 1) * steps * step < _LEAST_GAIN_SECONDS:
        return None
    why = f"it goes before trial {trials[0]}, since it should take {times:.1f} times as long"
    return Longer(trial, why)
