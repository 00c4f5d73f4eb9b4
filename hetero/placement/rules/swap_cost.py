"""Whether two trials should swap places, by the search's opinion or for the sweep's end."""

from typing import NamedTuple

from hetero.placement.rules.move_cost import repays

# A swap must bring the later of the two ends forward by this part, since both are estimates.
_LEAST_PART = 0.08


class Side(NamedTuple):
    """One trial of a swap. Times count from the checkpoint at which the slow side leaves."""

    # Until it ends, if it stays.
    end: float
    # Its step time in its new place, over that in its present one.
    ratio: float
    restart: float
    # It has stopped for this swap already, so a smaller gain is enough to go through with it.
    has_left: bool = False


def pays_for_promise(slow: Side, fast: Side, wait: float) -> bool:
    """The slow side gains clearly more than both restarts and its wait for the fast side."""
    return repays(slow.end * (1 - slow.ratio), slow.restart + fast.restart + wait)


def end_if_sooner(slow: Side, fast: Side, wait: float, queue_seconds: float) -> float | None:
    """When the later of the two would end after a swap, if that is clearly sooner than without."""
    before = _later_end(fast.end, slow.end, slow.ratio, queue_seconds)
    promoted = wait + slow.restart + slow.end * slow.ratio
    demoted = wait + fast.restart + max(0, fast.end - wait) * fast.ratio
    after = _later_end(promoted, demoted, 1 / fast.ratio, queue_seconds)
    saved = before - after
    least = 0 if slow.has_left else _LEAST_PART * before
    worth = saved > least and repays(saved, slow.restart + fast.restart)
    return after if worth else None


def _later_end(on_fast: float, on_slow: float, ratio: float, queue_seconds: float) -> float:
    """The trial in the slow place inherits the fast one, once no trial is left to start there."""
    frees = max(on_fast, queue_seconds)
    if on_slow > frees:
        return frees + (on_slow - frees) * ratio
    return max(on_fast, on_slow)
