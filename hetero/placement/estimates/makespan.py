"""How long a sweep would take, from the speeds that an earlier one measured."""

import heapq
from collections.abc import Iterable, Mapping
from typing import Any

from hetero.config.schema import Request
from hetero.placement.capacity.ledger import Ledger


def estimate_makespan(
    ledger: Ledger,
    request: Request,
    n_trials: int,
    steps: float,
    measurements: Iterable[Mapping[str, Any]],
) -> float | None:
    """Seconds for trials that all run to their end and stay where they start.

    Only groups measured with `request.workers` take part. None if no such group holds a trial.
    """
    rows = list(measurements)
    start = next((row["restart_seconds"] or 0 for row in rows if "restart_seconds" in row), 0)
    timed = []
    for group in ledger.groups_for(request):
        like = [
            r for r in rows if (r.get("group"), r.get("workers")) == (group.name, request.workers)
        ]
        if like:
            nearest = min(like, key=lambda row: abs(row["cpu"] - group.cpu))
            timed.append((start + steps * nearest["seconds_per_step"], group))
    filled = ledger.emptied()
    slots: list[tuple[float, float]] = []
    for seconds, group in sorted(timed, key=lambda found: found[0]):
        while len(slots) < n_trials and (placement := filled.plan(group, request)):
            filled.take(placement)
            slots.append((seconds, seconds))
    if not slots:
        return None
    # Each trial takes the slot in which it would end first.
    end = 0.0
    for _ in range(n_trials):
        end, seconds = slots[0]
        heapq.heapreplace(slots, (end + seconds, seconds))
    return end
