"""Holds a rerun's numbers against those of the record."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from hetero.views.wording.shortening import shortened

Reports = Mapping[int, Mapping[str, Any]]
_ABSENT = "nothing"


def compare(
    then: Reports, now: Reports, tolerance: float, ignored: Collection[str]
) -> tuple[int, list[str]]:
    """How many values were compared, and a line for each metric that differs.

    Step 0 holds what the task returned.
    """
    compared = 0
    differing = dict[str, list[tuple[int, Any, Any]]]()
    for step, metrics in then.items():
        for name in (name for name in metrics if name not in ignored):
            compared += 1
            rerun = now.get(step, {}).get(name, _ABSENT)
            if not _agree(metrics[name], rerun, tolerance):
                differing.setdefault(name, []).append((step, metrics[name], rerun))
    lines = []
    for name, found in differing.items():
        step, old, new = found[0]
        where = f" at step {step}" if step else ""
        if len(found) > 1:
            where += f" and {len(found) - 1} more"
        old, new = shortened([str(old), str(new)], 60)
        lines.append(f"{name} differs{where}: was {old}, is {new}")
    return compared, lines


def _agree(old: Any, new: Any, tolerance: float) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(_agree(a, b, tolerance) for a, b in pairs)
    if isinstance(old, int | float) and isinstance(new, int | float):
        return math.isclose(old, new, rel_tol=tolerance) or (math.isnan(old) and math.isnan(new))
    return bool(old == new)
