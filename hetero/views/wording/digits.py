"""How many digits a number gets, so that different values never look the same."""

import math

# A number that takes no more than these to be exact was typed, or counted.
_TYPED = 10
_EXACT = 17


def digits_for(value: float, least: int) -> int:
    """A typed number keeps all its digits. No other is rounded until it looks like a round one."""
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
        for digits in range(first + 1, _EXACT + 1) if math.isfinite(value) else ():
            if self._owners.setdefault((name, text), value) == value:
                break
            text = f"{value:#.{digits}g}"
        return text
