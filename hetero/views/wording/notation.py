"""Numbers, times and swept values, written so that different values never look the same."""

import bisect
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from hetero.record.scores import finite
from hetero.record.trial import NUMBER

# A number that takes no more than these to be exact was typed, or counted.
_TYPED = 10
_EXACT = 17
# Means that differ by less than this part do so by the order of their sums.
_NOISE = 1e-12

_READS_AS_NO_TEXT = re.compile(
    r'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|true|false|null|nan|-?inf|["\[{].*|'
)
_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def spell(value: Any, digits: int | None = None) -> str:
    """Writes a value as in an override. Without `digits`, a float that was typed isn't rounded."""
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


def spell_exactly(value: Any) -> str:
    """Writes a value as no other is written. Text is quoted only if it reads like another kind."""
    if isinstance(value, str) and value == value.strip() and not _READS_AS_NO_TEXT.fullmatch(value):
        return value
    return identity(value)


def equal_numbers(values: Collection[Any]) -> set[float]:
    """The numbers that come in several kinds, as 1, 1.0 and true do, and that `==` would merge."""
    if len(set(map(type, values))) < 2:  # the usual case, and far quicker to tell
        return set()
    distinct = {(type(value), value) for value in values if isinstance(value, NUMBER)}
    kinds = Counter(value for _, value in distinct)
    return {value for value, amount in kinds.items() if amount > 1}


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


def mean_and_spread(
    mean: float, std: float | None, places: int | None = None, more: int = 0
) -> str:
    """`more` adds digits, whether the mean is written with `places` or with an exponent."""
    places = max(0, decimals(mean, std) if places is None else places)
    if _needs_exponent(mean, std, places):
        text = spell(mean, 4 + more)
        return text if std is None else f"{text} ± {spell(std, 2)}"
    return " ± ".join(f"{part:.{places + more}f}" for part in (mean, std) if part is not None)


def _needs_exponent(mean: float, std: float | None, places: int) -> bool:
    return places > 7 or max(abs(mean), std or 0) >= 1e7


def mean_apart(mean: float, std: float | None, places: int, *rivals: Sequence[float]) -> str:
    """`mean_and_spread`, with the digits that tell the mean from all in these rising lists."""
    noise = _NOISE * abs(mean)
    others: list[float] = []
    for rising in rivals:
        below = bisect.bisect_left(rising, mean - noise)
        above = bisect.bisect_right(rising, mean + noise)
        others += [*rising[max(0, below - 1) : below], *rising[above : above + 1]]
    if not std:
        # With no spread beside it, an accuracy of 0.99997 that reads 1.0000 passes for perfect.
        whole = math.copysign(10.0 ** min(_exponent(mean) + 1, 7), mean)
        if not are_equal(mean, whole):
            others.append(whole)
    shown = 3 - _exponent(mean) if _needs_exponent(mean, std, places) else max(0, places)
    more = 0
    while more < _EXACT and _looks_like(mean, others, shown + more):
        more += 1
    return mean_and_spread(mean, std, places, more)


def _looks_like(mean: float, others: list[float], places: int) -> bool:
    try:
        own = round(mean, places)
        return any(round(other, places) == own for other in others)
    except OverflowError:  # rounded beyond the largest float
        return True


def are_equal(mean: float, other: float) -> bool:
    return math.isclose(mean, other, rel_tol=_NOISE)


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 10 else 3}g} s" if seconds >= 0.01 else "0 s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def digits_for(value: float, least: int) -> int:
    """The digits to show: all of a typed number, and enough that no other looks round."""
    if not math.isfinite(value) or float(f"{value:.{_TYPED}g}") == value:
        return max(least, _significant(value, _TYPED))
    # In a momentum of 0.999412, what tells comes after the nines.
    mantissa = f"{abs(value):.{_TYPED}e}".replace(".", "")
    nines = len(mantissa) - len(mantissa.lstrip("9"))
    for digits in range(max(least, nines + 2), _TYPED + 1):
        if _significant(value, digits) > least // 2:
            return digits
    return least


def _significant(value: float, digits: int) -> int:
    """The digits that are left of so many, without the zeros at the end."""
    mantissa = f"{abs(value):.{digits - 1}e}".partition("e")[0]
    return len(mantissa.replace(".", "").rstrip("0"))


class Digits:
    """Writes the numbers of one output. One that looks like an earlier one gets more digits."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, str], float] = {}

    def write(self, name: str, value: float, least: int) -> str:
        """Only values of the same key or metric are kept apart."""
        first = digits_for(value, least)
        text = f"{value:.{first}g}"
        if not math.isfinite(value):
            return text
        for digits in range(first + 1, _EXACT + 1):
            if self._owners.setdefault((name, text), value) == value:
                break
            text = f"{value:#.{digits}g}"
        return text
