"""Finds the copies of a row. A model that has trained on one has seen the others."""

import logging

import numpy as np

from hetero.integrations.restoring import remark
from hetero.worker.script.top import running_top

log = logging.getLogger("hetero.training")

_OFTEN = 5
_FEW_ROWS = 50
_FEW_VALUES = 10


def first_copies(inputs: np.ndarray) -> np.ndarray:
    """For each row, the number of the first one with the same inputs, whatever its label.

    Rows that are equal because few are possible count as samples of their own.
    """
    rows = inputs.reshape(len(inputs), -1)
    own = np.arange(len(rows))
    seen: dict[int, int] = {}
    # Adding 0 makes one value of 0.0 and -0.0.
    first = np.array([seen.setdefault(hash((row + 0).tobytes()), n) for n, row in enumerate(rows)])
    if len(seen) == len(rows) or _recur_by_nature(rows[first == own], len(rows)):
        return own
    if running_top().is_of_old_sweep:
        remark(
            f"{len(rows) - len(seen)} rows are copies of others. This sweep began by splitting "
            "them apart and goes on so, which makes its scores too good. A new sweep keeps them "
            "together."
        )
        return own
    log.info("%d rows are copies of others, and stay in the same set.", len(rows) - len(seen))
    return first


def _recur_by_nature(distinct: np.ndarray, total: int) -> bool:
    """As in a table of a few categories, where holding out a row would hold out a category."""
    if len(distinct) == 1:
        return True
    values = []
    grid = 1
    for column in distinct.T:
        values.append(len(np.unique(column)))
        grid *= values[-1]
        fill_their_grid = 4 * len(distinct) >= grid
        if not fill_their_grid and len(distinct) > _FEW_ROWS:
            return False
    if fill_their_grid and 2 * max(values) <= len(distinct):
        return True
    # One column may be a measurement, and indicators leave most of their grid empty.
    are_few = len(distinct) <= _FEW_ROWS and max(values) <= min(_FEW_VALUES, len(distinct) - 1)
    return total >= _OFTEN * len(distinct) and (fill_their_grid or are_few)
