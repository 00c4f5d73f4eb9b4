"""How long the sweep has left, if its work were spread evenly over the room that is in use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hetero.placement.estimates.forecasts import EndForecast
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel, TrialProgress
from hetero.placement.estimates.speeds import Shape


class Horizon(NamedTuple):
    """Seconds for all the work that is left, and for that of the trials yet to start."""

    sweep: float
    queue: float


def horizon_of(
    progress: ProgressModel,
    running: Mapping[int, PlacedTrial],
    ends: Sequence[tuple[float, EndForecast]],
    to_start: int,
) -> Horizon:
    """Work is counted in the steps of a typical trial."""
    typical = TrialProgress()
    rates = dict[Shape, float]()
    rate = work = 0.0
    for end, forecast in ends:
        shape = running[forecast.trial].shape
        if shape not in rates:
            rates[shape] = 1 / (progress.speeds.seconds(typical, shape) or 1)
        rate += rates[shape]
        work += rates[shape] * end
    if not rate:
        return Horizon(0, 0)
    queued = to_start * (progress.steps_left(typical) or 0)
    return Horizon((work + queued) / rate, queued / rate)
