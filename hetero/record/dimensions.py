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

# After the start of a very long spelling.
_DIGEST = re.compile(r" \([0-9a-f]{12}\)$")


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

    def describe(self, key: str, pinned: Fields) -> str:
        """The key's values in words, for the search whose points all have the `pinned` values."""
        given = {name.lstrip("+~"): str(value) for name, value in pinned.items()}
        parts = []
        for variant in self.spelling.split("; "):
            values, *conditions = _DIGEST.sub("", variant).split(" when ")
            settled = [one for one in conditions if one.partition(" ")[0].lstrip("+~") in given]
            if not all(_holds(condition, given) for condition in settled):
                continue
            others = [_in_words(one) for one in conditions if one not in settled]
            parts.append(
                " if ".join(filter(None, [_values_in_words(values, key), " and ".join(others)]))
            )
            if not others:
                break
        return "; ".join(parts)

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


def _values_in_words(values: str, key: str) -> str:
    call = re.fullmatch(r"(log )?(interval|range)\((.*)\)", values)
    if call and call[2] == "interval":
        low, high = call[3].split(",")
        kinds = (
            ["whole numbers"]
            if low.lstrip("-").isdecimal() and high.lstrip("-").isdecimal()
            else []
        )
        scale = "log-uniform" if call[1] else "uniform"
        return ", ".join([f"{low} to {high}".replace("e-0", "e-"), *kinds, scale])
    if call:
        steps = range(*_literal(f"[{call[3]}]"))
        return f"{steps[0]} to {steps[-1]}" + (
            f" in steps of {steps.step}" if steps.step != 1 else ""
        )
    rows = _literal(f"[{values}]")
    if key in RecordedDimension(values).keys_together and rows:
        lines = (line.partition("=") for row in rows for line in row)
        own = dict.fromkeys(text for name, _, text in lines if name.lstrip("+~") == key)
        others = dict.fromkeys(RecordedDimension(values).keys_together).keys() - {key}
        return ", ".join(own) + (f", together with {', '.join(sorted(others))}" if others else "")
    return values.replace(",", ", ")


def _in_words(condition: str) -> str:
    key, _, allowed = condition.partition(" in ")
    return f"{key.replace('|', '/')} is {' or '.join(map(str, _literal(allowed))) or allowed}"


def _holds(condition: str, given: dict[str, str]) -> bool:
    key, _, allowed = condition.partition(" in ")
    return given.get(key.lstrip("+~"), "") in map(str, _literal(allowed))


def _literal(text: str) -> list[Any]:
    try:
        return list(ast.literal_eval(text))
    except (SyntaxError, TypeError, ValueError):
        return []
