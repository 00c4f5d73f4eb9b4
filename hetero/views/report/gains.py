"""The reports that beat all earlier ones of their search.

Under a scheduler that pauses trials, few complete before the end, and only these show progress.
"""

import math
from collections import defaultdict

from hetero.record.scores import finite
from hetero.views.history import History

# Its time, trial, step and value.
Gain = tuple[float, int, int, float]
# For one search. A long training may improve at each of its steps.
_MOST = 200


def describe(history: History) -> list[Gain]:
    """Empty unless there is one objective."""
    objective = history.state.objective
    trials = history.state.trials
    if len(objective.metrics) != 1:
        return []
    [name], [sign] = objective.metrics, objective.loss((1.0,))
    own_gains = []
    for number, steps in history.steps.items():
        least = math.inf
        for step in steps:
            value = finite(step.metrics.get(name))
            if value is not None and sign * value < least:
                least = sign * value
                own_gains.append((step.time, number, step.number, value))
    by_search = defaultdict[int, list[Gain]](list)
    for time, number, at, value in sorted(own_gains):
        gains = by_search[trials[number].search]
        if not gains or sign * value < sign * gains[-1][3]:
            gains.append((round(time, 3), number, at, value))
    # Counted from the end, so that the latest stays.
    return [gain for some in by_search.values() for gain in some[:: -math.ceil(len(some) / _MOST)]]
