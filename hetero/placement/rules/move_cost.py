"""Whether a restart in another shape is worth its cost."""

import math
from statistics import NormalDist

from hetero.placement.estimates.speeds import Ratio

# What a move saves must be this many times what it costs, since both are estimates.
_MARGIN = 2
_LEAST_GAIN_SECONDS = 0.5
# A shape that is more likely slower than faster may put only this part of the time left at risk.
_LONG_SHOT = 0.01
# The steps that it takes to see that a move was a mistake.
_STEPS_TO_TELL = 2
_NORMAL = NormalDist()


def pays(ratio: Ratio, seconds_left: float, restart: float) -> bool:
    """`seconds_left` is what the steps after the checkpoint would take without the move."""
    saved = seconds_left * (1 - math.exp(ratio.mean))
    return ratio.surely_faster and repays(saved, restart)


def repays(saved: float, cost: float) -> bool:
    return saved > max(_MARGIN * cost, _LEAST_GAIN_SECONDS)


def pays_to_return(ratio: Ratio, seconds_left: float, restart: float) -> bool:
    """Taking a move back needs less proof: the place that was left gets no more measurements."""
    cautious = Ratio(ratio.mean, ratio.deviation / 2)
    return pays(cautious, seconds_left, restart)


def worth_a_try(ratio: Ratio, seconds_left: float, step: float, restart: float) -> bool:
    """Whether the chance that an unmeasured shape is faster outweighs going there and back."""
    mean, deviation = ratio
    if not ratio.maybe_faster or not deviation:
        return False
    # Partial expectations of a log-normal ratio, below 1 and above it.
    faster = _NORMAL.cdf(-mean / deviation)
    expected = math.exp(min(mean + deviation**2 / 2, 50))
    below = expected * _NORMAL.cdf(-mean / deviation - deviation)
    gain = (faster - below) * (seconds_left - _STEPS_TO_TELL * step)
    loss = (expected - below - (1 - faster)) * _STEPS_TO_TELL * step + (2 - faster) * restart
    if mean > 0 and loss > _LONG_SHOT * seconds_left:
        return False
    return gain > max(2 * _MARGIN * loss, _LEAST_GAIN_SECONDS)
