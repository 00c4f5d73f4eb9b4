"""Reads what a swept key was given, from the spelling that a sweep's identity stores.

That spelling is a part of the folder's format, since a resume compares it. The views ask here, so
that nothing else depends on it.
"""

import ast
import re
from dataclasses import dataclass
from typing import Any

from hetero.record.events import Fields
from hetero.record.scores import finite


@dataclass(frozen=True)
class RecordedDimension:
    """The values of one key, or of several that change together."""

    # Such as `log interval(0.001,1)`, `range(1,9)` or `1,2,4`. A conditional key has a variant for
    # each condition: `1,2 when model in ['a']; 3,4 when model in ['b']`.
    spelling: str

    @classmethod
    def in_identity(cls, identity: Fields, key: str) -> "RecordedDimension":
        """It has no values if the key wasn't given."""
        return cls(str(identity.get(f"override {key}", "")))

    @property
    def is_interval(self) -> bool:
        return "interval(" in self.spelling

    @property
    def is_log(self) -> bool:
        return self.spelling.startswith("log ")

    @property
    def has_log_interval(self) -> bool:
        """Whether any of its variants is one."""
        return "log interval(" in self.spelling

    @property
    def keys_together(self) -> list[str]:
        """A `together` dimension is stored as lists of quoted overrides. These are their keys."""
        return re.findall(r'"[+~]*([^"=]+)=', self.spelling)

    def variant_for(self, params: Fields) -> "RecordedDimension":
        """A key may have other values for each method. These are the ones of such a point."""
        given = {key.lstrip("+~"): str(value) for key, value in params.items()}
        for variant in self.spelling.split("; "):
            values, *conditions = variant.split(" when ")
            if all(_holds(condition, given) for condition in conditions):
                return RecordedDimension(values)
        return RecordedDimension("")

    def numbers(self, most: int) -> list[float]:
        """Rising: the ends of an interval, or the values. Empty unless all are numbers.

        A range gives only its first `most` values, and its last.
        """
        call = re.fullmatch(r"(?:log )?(interval|range)\((.*)\)", self.spelling)
        values = _literal(f"[{call[2] if call else self.spelling}]")
        if call and call[1] == "range":
            steps = range(*values)
            values = [*steps[:most], *steps[-1:]]
        numbers = set()
        for value in values:
            number = finite(value)
            if number is None or isinstance(value, bool):
                return []
            numbers.add(number or 0.0)  # and not -0.0
        return sorted(numbers)


def _holds(condition: str, given: dict[str, str]) -> bool:
    key, _, allowed = condition.partition(" in ")
    return given.get(key.lstrip("+~"), "") in map(str, _literal(allowed))


def _literal(text: str) -> list[Any]:
    try:
        return list(ast.literal_eval(text))
    except (SyntaxError, TypeError, ValueError):
        return []
