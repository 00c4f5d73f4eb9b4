"""The steps at which freeze_thaw compares trials, and the budgets of `budget_key`."""

import math

from hetero.config.schema import Settings

# By default freeze_thaw first looks at a trial after this share of max_t.
FIRST_SHARE = 0.04
GROWTH = 2


def rungs_of(settings: Settings) -> tuple[int, ...]:
    """The last is `max_t`."""
    options = settings.scheduler.options
    max_t = settings.max_t
    assert max_t
    if settings.scheduler.name == "freeze_thaw":
        first = options.get("grace_period") or max(1, round(FIRST_SHARE * max_t))
        return (*_growing(first, GROWTH, 0.9 * max_t), max_t)
    # Tune's own classes have 4 as their default.
    usual = 4 if settings.scheduler.target else 3
    first = options.get("grace_period", 1)
    factor = options.get("reduction_factor", usual)
    return (*_growing(max(1, first), factor, max_t), max_t)


def _growing(first: float, factor: float, below: float) -> list[int]:
    rungs = []
    step = first
    while step < below and math.ceil(step) < below:
        rungs.append(math.ceil(step))
        step = max(step * factor, rungs[-1] + 1)
    return rungs
