"""Reads `params` and the command line, in Hydra's override grammar, into a search space."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from hetero.errors import Refusal, suggestion
from hetero.settings import values
from hetero.settings.sweeper import MAX_TRIALS
from hetero.space.dimensions import Dimension, Interval, Point, Space


def read_space(
    params: Any,
    arguments: Sequence[str],
    *,
    seed: int = 0,
    loader: ConfigLoader | None = None,
    configured: Callable[[str], Any] = lambda key: None,
) -> Space:
    """The command line wins over `params`. `configured` gives a key's value if it isn't swept."""
    parser = OverridesParser.create(config_loader=loader)
    chosen: dict[str, Override] = {}
    conditions: dict[str, dict[str, Any]] = {}
    for line, when in _lines(values.mapping("hydra.sweeper.params", params), ""):
        override = _parse(parser, line, "hydra.sweeper.params has")
        chosen[override.get_key_element()] = override
        conditions[_bare(override.get_key_element())] = when
    for key, when in conditions.items() if loader else ():
        _check_group_conditions(key, when, loader)
    from_params = set(chosen)
    for line in arguments:
        override = _parse(parser, line, "The command line has")
        key = override.get_key_element()
        for other in [
            other for other in from_params if other != key and _bare(other) == _bare(key)
        ]:
            chosen.pop(other, None)
        chosen[key] = override
    entries = {
        key: _entry(override, seed, conditional=bool(conditions.get(_bare(key))))
        for key, override in chosen.items()
    }
    return _with_conditions(entries, conditions, configured)


def params_of(space: Space, point: Point) -> dict[str, Any]:
    """The point's swept keys with their values as the config gets them."""
    return {
        entry.key: value_of(point[entry.name])
        for entry in space.entries
        if isinstance(entry, Dimension) and entry.name in point
    }


def value_of(option: Any) -> Any:
    return parse(f"key={option}").value() if isinstance(option, str) else option


@lru_cache(maxsize=4096)
def parse(line: str) -> Override:
    return _parser().parse_override(line)


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _parse(parser: OverridesParser, line: str, where: str) -> Override:
    try:
        return parser.parse_overrides([line])[0]
    except HydraException as error:
        raise Refusal(f"{where} '{line}', which is not an override: {error}") from None


def _check_group_conditions(key: str, when: dict[str, Any], loader: Any) -> None:
    """A mistyped option would look like a condition that this sweep happens never to meet."""
    for name, wanted in when.items():
        options = loader.get_group_options(_bare(name).partition("@")[0])
        for option in wanted if isinstance(wanted, list) else [wanted]:
            if options and option is not None and str(option) not in options:
                raise Refusal(
                    f"The condition of {key} wants {name} to be '{option}', but that config group "
                    f"has: {', '.join(options)}.{suggestion(str(option), options)}"
                )


def _bare(key: str) -> str:
    return key.lstrip("+~")


def _lines(params: dict[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, spec in params.items():
        key, when = prefix + name, {}
        if isinstance(spec, dict) and ("sweep" in spec or "when" in spec):
            where = f"hydra.sweeper.params.{key}"
            keys = values.section(where, spec, ("sweep", "when"))
            if "sweep" not in keys:
                raise Refusal(f"{where} has a condition, but no values. Add sweep: ... beside it.")
            spec, when = (
                keys["sweep"],
                dict(_flat(values.mapping(f"{where}.when", keys.get("when")))),
            )
        elif isinstance(spec, dict):
            # `+hydra.sweeper.params.optimizer.lr=...` on the command line nests at each dot.
            yield from _lines(values.mapping(key, spec), f"{key}.")
            continue
        if key.startswith("~") and spec in (None, ""):
            yield key, when
        else:
            yield f"{key}={spec if isinstance(spec, str) else _spell(spec)}", when


def _flat(nested: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in _flat(value))
        else:
            yield name, value


def _spell(value: Any) -> str:
    """A YAML value in the override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_spell(item)}" for name, item in value.items()) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.double).with_quotes()
    return str(value) if isinstance(value, float) else json.dumps(value)


def _entry(override: Override, seed: int, conditional: bool) -> str | Dimension:
    key, line = override.get_key_element(), str(override.input_line)
    if not override.is_sweep_override():
        if override.is_delete() and conditional:
            raise Refusal(f"'{line}' deletes a key, which can't have a condition.")
        if override.is_delete():
            return line
        spelled = override.get_value_element_as_str()
        return Dimension(key, [_option(spelled)]) if conditional else f"{key}={spelled}"
    if override.is_hydra_override():
        raise Refusal(
            f"'{line}' sweeps one of Hydra's own keys, which Hydra doesn't allow. Sweep a key of "
            "the app's config, and point at it with an interpolation."
        )
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        return Dimension(key, _interval(sweep, line))
    options = _options(override, seed)
    if not options:
        raise Refusal(f"'{line}' has no values, so there would be no trial.")
    return Dimension(key, options, ordered=isinstance(sweep, RangeSweep) and not sweep.shuffle)


def _interval(sweep: IntervalSweep, line: str) -> Interval:
    low, high, log = sweep.start, sweep.end, "log" in sweep.tags
    assert low is not None and high is not None
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise Refusal(f"'{line}' needs finite ends, the lower one first.")
    if log and low <= 0:
        raise Refusal(f"'{line}' is on a log scale, so both of its ends must be above 0.")
    return Interval(low, high, integer=isinstance(low, int) and isinstance(high, int), log=log)


def _options(override: Override, seed: int) -> Sequence[Any]:
    sweep, line = override.value(), override.input_line
    if isinstance(sweep, RangeSweep):
        assert sweep.start is not None and sweep.stop is not None
        if not sweep.step:
            raise Refusal(f"'{line}' has a step of 0.")
        length = (sweep.stop - sweep.start) / sweep.step
        # Hydra 1.4 applies a cast such as float() to each value, and not to the range's ends.
        plain = not sweep.shuffle and not getattr(sweep, "transformers", ())
        if plain and isinstance(whole := sweep.range(), range) and length < 1 << 62:
            return whole
        if not length <= MAX_TRIALS:
            raise Refusal(f"'{line}' has more than {MAX_TRIALS:,} values. Use interval() instead.")
    # Hydra's shuffle() draws on the global generator, unseeded.
    state = random.getstate()
    random.seed(f"{seed} {override.get_key_element()}")
    try:
        spelled = list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    finally:
        random.setstate(state)
    return [_option(text) for text in spelled]


def _option(text: str) -> Any:
    """Numbers as numbers, for samplers; all else as the override spells it."""
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
    return text


def _with_conditions(
    entries: dict[str, str | Dimension],
    conditions: dict[str, dict[str, Any]],
    configured: Callable[[str], Any],
) -> Space:
    by_bare = {_bare(key): entry for key, entry in entries.items()}
    settled: dict[str, Dimension | None] = {}

    def settle(dimension: Dimension, path: tuple[str, ...]) -> Dimension | None:
        """The dimension with its conditions; None if it can never be active."""
        key = _bare(dimension.key)
        if key in path:
            raise Refusal(f"The conditions in params form a circle: {' -> '.join((*path, key))}.")
        if dimension.key not in settled:
            when, possible = [], True
            for name, wanted in conditions.get(key, {}).items():
                wanted = wanted if isinstance(wanted, list) else [wanted]
                parent = by_bare.get(_bare(name))
                if isinstance(parent, Dimension):
                    allowed = _allowed(key, parent, wanted)
                    possible &= settle(parent, (*path, key)) is not None and bool(allowed)
                    when.append((parent.name, allowed))
                else:
                    if parent is None:
                        _check_not_inside(key, name, by_bare)
                    possible &= _among(
                        parse(parent).value() if parent else configured(name), wanted
                    )
            settled[dimension.key] = replace(dimension, when=tuple(when)) if possible else None
        return settled[dimension.key]

    final = [e if isinstance(e, str) else settle(e, ()) for e in entries.values()]
    return Space(tuple(filter(None, final)), tuple(filter(None, settled.values())))


def _check_not_inside(key: str, name: str, entries: dict[str, str | Dimension]) -> None:
    """A key under a swept one has no single value that a condition could be checked against."""
    for outer, entry in entries.items():
        package = outer.rpartition("@")[2].replace("/", ".")
        if isinstance(entry, Dimension) and name.startswith(f"{package}."):
            raise Refusal(
                f"The condition of {key} is on {name}, which changes with the swept {outer}. "
                f"Put the condition on {outer} itself."
            )


def _allowed(key: str, parent: Dimension, wanted: list[Any]) -> tuple[Any, ...]:
    if isinstance(parent.values, Interval) or len(parent.values) > 10_000:
        raise Refusal(
            f"The condition of {key} is on {parent.key}, which is not a short list of values. "
            "A condition can only name a choice."
        )
    return tuple(option for option in parent.values if _among(value_of(option), wanted))


def _among(value: Any, wanted: list[Any]) -> bool:
    return any(value == one or str(value) == str(one) for one in wanted)
