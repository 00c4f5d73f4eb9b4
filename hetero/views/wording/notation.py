"""Numbers, times and swept values, written for people."""

import json
import math
from collections.abc import Iterable
from typing import Any

from hetero.record.scores import finite
from hetero.views.wording.digits import digits_for

_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def spell(value: Any, digits: int | None = None) -> str:
    """As an override would have it. Without `digits`, only a float that nobody typed is rounded."""
    if isinstance(value, float):
        digits = digits or digits_for(value, 4)
        text = f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"
        return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def identity(value: Any) -> str:
    """A key that works for lists, and keeps 1, true and '1' apart."""
    if isinstance(value, list):
        return f"[{', '.join(map(identity, value))}]"
    if isinstance(value, dict):
        value = json.loads(json.dumps(value))  # so that its keys are all text
    return repr(value) if type(value) is float and math.isfinite(value) else _as_json(value)


def levels(values: Iterable[Any], as_given: bool) -> dict[str, str]:
    """A distinct label for each distinct value, by its `identity`. Numbers come first, rising."""
    distinct = {identity(value): value for value in values}

    def place(key: str) -> tuple[bool, float, str]:
        number = finite(distinct[key])
        return number is None, number or 0.0, "" if as_given else key

    order = sorted(distinct, key=place)
    for least in (4, 6, 9):
        labels = {key: _spell_with(distinct[key], least) for key in order}
        if len(set(labels.values())) == len(order):
            return labels
    return {key: key for key in order}


def _spell_with(value: Any, least: int) -> str:
    return spell(value, digits_for(value, least) if isinstance(value, float) else None)


def decimals(mean: float, std: float | None, digits: int = 2) -> int:
    """The places that show `digits` digits of the spread, and at least as many of the mean."""
    size = _exponent(mean)
    if not std:
        return 2 * digits - 1 - size
    # A spread in the seventh digit is rounding noise.
    return min(max(digits - 1 - _exponent(std), digits - 1 - size if mean else 0), 5 - size)


def mean_and_spread(mean: float, std: float | None, places: int | None = None) -> str:
    places = max(0, decimals(mean, std) if places is None else places)
    if places > 7 or max(abs(mean), std or 0) >= 1e7:
        return spell(mean, 4) if std is None else f"{spell(mean, 4)} ± {spell(std, 2)}"
    return " ± ".join(f"{part:.{places}f}" for part in (mean, std) if part is not None)


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 10 else 3}g} s" if seconds >= 0.01 else "0 s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min" + f" {rest} s" * bool(rest)
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h" + f" {minutes} min" * bool(minutes)


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
