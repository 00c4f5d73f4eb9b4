"""Single config values, in the spellings that people type. Each reader takes the value's key."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import partial
from typing import Any, NoReturn, TypeVar

from hetero.errors import UsageError, suggestion

T = TypeVar("T")

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def refuse(key: str, value: Any, rule: str) -> NoReturn:
    """Raises the usual error for a bad value. `rule` completes "but must be ..."."""
    raise UsageError(f"{key} is {value!r}, but must be {rule}.")


def optional(read: Callable[..., T], key: str, value: Any, **limits: Any) -> T | None:
    """Reads a value that may be null, also as Python users spell that. Null gives None."""
    if value is None or (isinstance(value, str) and value.strip() in ("", "None", "none", "null")):
        return None
    return read(key, value, **limits)


def or_null(read: Callable[..., T], **limits: Any) -> Callable[[str, Any], T | None]:
    """`read` with its limits, as a reader that also takes null in any spelling."""
    return partial(optional, read, **limits)


def number(key: str, value: Any, *, least: float = 0, above: bool = False) -> float:
    """A finite number or a fraction, as an int if it is whole. `above` excludes `least`."""
    rule = f"a number {'above' if above else 'of at least'} {least:g}"
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        refuse(key, value, rule)
    try:
        spelled = re.sub(r"\s*/\s*", "/", str(value))
        read = float(Fraction(spelled) if "/" in spelled else spelled)
    except (ValueError, ZeroDivisionError, OverflowError):
        refuse(key, value, rule + ", written like 2, 0.5 or 1/3")
    if not math.isfinite(read) or read < least or (above and read == least):
        refuse(key, value, rule)
    return int(read) if read.is_integer() else read


def whole(key: str, value: Any, *, least: int = 0) -> int:
    rule = f"a whole number of at least {least}"
    try:
        read = value if type(value) is int else number(key, value, least=least)
    except UsageError:
        refuse(key, value, rule)
    if not isinstance(read, int) or read < least:
        refuse(key, value, rule)
    return read


def flag(key: str, value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        refuse(key, value, "true or false")
    return spelled in ("true", "yes", "on", "1")


def text(key: str, value: Any) -> str:
    """A name. YAML reads `3090` as a number, but it names a card."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        refuse(key, value, "a name")
    return str(value).strip()


def names(key: str, value: Any) -> tuple[str, ...]:
    """A list of names, or a single one."""
    return tuple(text(key, item) for item in (value if isinstance(value, list) else [value]))


def any_names(key: str, value: Any) -> tuple[str, ...]:
    """As `names`, but null means none."""
    return optional(names, key, value) or ()


def one_of(*choices: str) -> Callable[[str, Any], str]:
    """A reader of one of these words, in any case."""
    return partial(choice, choices=choices)


def choice(key: str, value: Any, choices: Collection[str]) -> str:
    spelled = str(value).strip().lower()
    if spelled not in choices:
        raise UsageError(
            f"{key} is {value!r}, but must be one of: {', '.join(choices)}."
            f"{suggestion(spelled, choices)}"
        )
    return spelled


def duration(key: str, value: Any, *, above: bool = True) -> float:
    """A time in seconds. `above` excludes 0."""
    rule = "a time, such as 90 (seconds), 90s, 20m, 12h or 1h30m"
    spelled = str(value).strip().lower()
    parts = re.findall(rf"{_NUMBER}\s*([a-z]+)\s*", spelled)
    if re.fullmatch(_NUMBER, spelled):
        seconds = float(spelled)
    elif re.fullmatch(r"\d+:\d\d:\d\d", spelled):
        hours, minutes, rest = map(int, spelled.split(":"))
        seconds = hours * 3600 + minutes * 60 + rest
    elif re.fullmatch(rf"({_NUMBER}\s*[a-z]+\s*)+", spelled) and all(
        unit in _SECONDS for _, unit in parts
    ):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    else:
        refuse(key, value, rule)
    if above and seconds == 0:
        refuse(key, value, "above 0, or null for no limit")
    return seconds


def size(key: str, value: Any, other: str = "") -> int:
    """A size in bytes. GB means GiB, as it does on a card's box.

    `other` adds the key's further spellings to the message.
    """
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    amount = 0.0
    if match:
        amount = float(match[1]) * _BYTES[match[2]]
    # A bare 12 was meant as GiB or MiB, and nobody can tell which.
    if amount < 1 << 20:
        refuse(key, value, f"a size of at least 1MiB with its unit, such as 12GiB or 512MiB{other}")
    return int(amount)


def mapping(key: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        refuse(key, value, "a mapping of keys to values")
    return {str(name).strip(): item for name, item in value.items()}


def section(
    key: str, value: Any, known: Collection[str], instead: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """A mapping with only `known` keys, in any case. `instead` has advice for other keys."""
    read: dict[str, Any] = {}
    for name, item in mapping(key, value).items():
        lower = name.lower()
        if instead and lower in instead:
            raise UsageError(f"{key}.{name} is not supported: {instead[lower]}.")
        if lower not in known:
            raise UsageError(
                f"{key} has no key '{name}'.{suggestion(name, known)}\n"
                f"Its keys are: {', '.join(known) or 'none'}."
            )
        if lower in read and read[lower] is not None and item is not None:
            raise UsageError(
                f"{key} has '{lower}' twice, in different case. Write it in lower case."
            )
        if read.get(lower) is None:
            read[lower] = item
    return read
