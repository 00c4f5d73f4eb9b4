"""Reads the forms that an entry of `hydra.sweeper.params` can take."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hetero.config import values
from hetero.config.space.overrides import spell
from hetero.errors import UsageError


@dataclass(frozen=True)
class Param:
    """One range of one key."""

    key: str
    # The override that gives its values. None for keys that change `together`.
    line: str | None
    when: dict[str, Any] = field(default_factory=dict)
    together: tuple[dict[str, Any], ...] = ()


def read_params(params: Any, prefix: str = "") -> Iterator[list[Param]]:
    """For each key, its ranges in the order in which they are tried."""
    for name, spec in values.mapping(prefix[:-1] or "hydra.sweeper.params", params).items():
        key = prefix + name
        where = f"hydra.sweeper.params.{key}"
        if _is_range(spec):
            yield [_range(key, where, spec)]
        elif isinstance(spec, list) and any(map(_is_range, spec)):
            yield [_range(key, f"{where}[{index}]", one) for index, one in enumerate(spec)]
        elif isinstance(spec, dict):
            # `+hydra.sweeper.params.optimizer.lr=...` on the command line nests at each dot.
            yield from read_params(spec, f"{key}.")
        else:
            yield [Param(key, _line(key, spec))]


def flat(nested: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in flat(value))
        else:
            yield str(name), value


def _is_range(spec: Any) -> bool:
    if not isinstance(spec, dict):
        return False
    return "sweep" in spec or "when" in spec or isinstance(spec.get("together"), list)


def _range(key: str, where: str, spec: Any) -> Param:
    keys = values.section(where, spec, ("sweep", "together", "when"))
    when = dict(flat(values.mapping(f"{where}.when", keys.get("when"))))
    if "sweep" in keys and "together" in keys:
        raise UsageError(f"{where} has both sweep and together. Give one of them.")
    if "together" in keys:
        return Param(key, None, when, _together(f"{where}.together", keys["together"]))
    if "sweep" not in keys:
        raise UsageError(f"{where} has a condition, but no values. Add sweep: ... beside it.")
    return Param(key, _line(key, keys["sweep"]), when)


def _together(where: str, rows: Any) -> tuple[dict[str, Any], ...]:
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict) for row in rows):
        values.refuse(where, rows, "a list of mappings, such as [{width: 64, depth: 2}, ...]")
    return tuple(dict(flat(row)) for row in rows)


def _line(key: str, spec: Any) -> str:
    if key.startswith("~") and spec in (None, ""):
        return key
    return f"{key}={spec if isinstance(spec, str) else spell(spec)}"
