"""Refuses entries of `params` in other tools' spellings, and gives the one in Hydra's grammar.

Taken as they stand, a YAML list is one value, and W&B's `values` or `min` is a key of the config.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from hetero.config.space.grammar import is_range
from hetero.errors import UsageError
from hetero.record.overrides import bare, spell, spell_plainly

# Gives the values that the sweep's configs have for a key, before `params` sets it.
Held = Callable[[str], Sequence[Any]]

# The keys with which W&B, Tune and Hydra's Optuna sweeper describe one parameter.
_LISTS = ("values", "choices", "grid_search")
_ENDS = (("min", "max"), ("low", "high"))
_RIDERS = ("distribution", "type", "log", "q", "step", "mu", "sigma", "probabilities")
_FOREIGN = {*_LISTS, *_ENDS[0], *_ENDS[1], *_RIDERS, "value", "parameters"}


def check_spellings(params: Any, held: Held, typed: Collection[str], prefix: str = "") -> None:
    """The keys in `typed` are on the command line, which replaces their entries."""
    for name, spec in (params or {}).items():
        key = f"{prefix}{name}"
        ranges = spec if isinstance(spec, list) else [spec]
        if any(map(is_range, ranges)):
            for one in ranges:
                if bare(key) not in typed:
                    _check_entry(key, one.get("sweep"), held, "sweep")
        elif isinstance(spec, dict):
            _check_entry(key, spec, held, key)
            check_spellings(spec, held, typed, f"{key}.")
        elif bare(key) not in typed:
            _check_entry(key, spec, held, key)


def _check_entry(key: str, spec: Any, held: Held, written_as: str) -> None:
    if isinstance(spec, list) and _lists_values(spec, held(bare(key))):
        raise UsageError(
            f"hydra.sweeper.params gives {key} the YAML list {spell(spec)}, which would be its one "
            "value in every trial. To try each of them, write\n"
            f"  {written_as}: {_quoted(_listed(spec))}\n"
            f"If the list is meant as one value, put it in quotes: {_quoted(spell(spec))}"
        )
    if not isinstance(spec, dict) or not _FOREIGN.issuperset(spec):
        return
    advice = _advice(spec, written_as)
    if advice and not all(held(f"{bare(key)}.{name}") for name in spec):
        text = (
            f"hydra.sweeper.params.{key} has {', '.join(spec)}, as in another tool's search space, "
            f"but params is written in Hydra's override grammar. {advice}"
        )
        if key.startswith("+"):
            text += f"\nTo add a key of that name, write it with a dot: {key}.{next(iter(spec))}"
        raise UsageError(text)


def _lists_values(spec: list[Any], held: Sequence[Any]) -> bool:
    """Whether the list may have been meant as the values to try, and not as one value."""
    lists = [value for value in held if isinstance(value, list)]
    if lists:
        items = [item for value in lists for item in value]
        is_flat = bool(items) and not any(isinstance(item, list) for item in items)
        return is_flat and bool(spec) and all(isinstance(item, list) for item in spec)
    if any(isinstance(value, dict) for value in held):
        return False  # a config group that takes a list of options
    holds_a_scalar = any(value is not None for value in held)
    return len(spec) > 1 or (holds_a_scalar and bool(spec))


def _advice(spec: dict[str, Any], written_as: str) -> str | None:
    """What to write in its place. None if it describes no parameter after all."""
    spelled = _in_hydras_grammar(spec)
    if spelled is not None:
        return f"Write\n  {written_as}: {_quoted(spelled)}"
    if isinstance(spec.get("parameters"), dict):
        return "Leave out that level, and write each entry as a list such as 1,2 or an interval()."
    if "distribution" in spec:
        return "It has lists such as 1,2, range(), interval() and tag(log,interval())."
    return None


def _in_hydras_grammar(spec: dict[str, Any]) -> str | None:
    for name in _LISTS:
        if isinstance(spec.get(name), list):
            return _listed(spec[name])
    if "value" in spec and not (isinstance(spec["value"], str) and "," in spec["value"]):
        return spell_plainly(spec["value"])
    for names in _ENDS:
        low, high = map(spec.get, names)
        if isinstance(low, int | float) and isinstance(high, int | float):
            return _between(low, high, spec)
    return None


def _between(low: float, high: float, spec: dict[str, Any]) -> str | None:
    kind = str(spec.get("distribution") or spec.get("type") or "")
    if "inv_" in kind or "normal" in kind:
        return None
    if kind.endswith("log_uniform"):  # W&B takes these ends as exponents
        low, high = (float(f"{math.exp(end):.3g}") for end in (low, high))
    is_log = "log" in kind or spec.get("log")
    step = spec.get("q") or spec.get("step")
    if isinstance(step, int | float) and not is_log:
        return f"range({low},{high + step:g},{step})"
    text = f"interval({low},{high})"
    has_whole_ends = isinstance(low, int) and isinstance(high, int)
    if kind.startswith(("int", "q_")) or (not kind and has_whole_ends):
        text = f"int({text})"
    return f"tag(log,{text})" if is_log else text


def _listed(values: list[Any]) -> str:
    return ",".join(map(spell_plainly, values))


def _quoted(text: str) -> str:
    """The text as a YAML value."""
    if text[:1] in '[{"' or ": " in text or " #" in text:
        return "'" + text.replace("'", "''") + "'"
    return text
