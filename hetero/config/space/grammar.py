"""Reads `params` and the command line, in Hydra's override grammar, into a search space."""

import itertools
import json
import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException

from hetero.config.settings import MAX_TRIALS
from hetero.config.space.conditions import Ranges, check_group_conditions, with_conditions
from hetero.config.space.dimensions import Dimension, Interval, Space
from hetero.config.space.overrides import bare, spell_plainly
from hetero.config.space.params import Param, read_params
from hetero.errors import UsageError

_IN_PARAMS = "hydra.sweeper.params has"


def read_space(
    params: Any,
    arguments: Sequence[str],
    *,
    seed: int = 0,
    loader: ConfigLoader | None = None,
    configured: Callable[[str], Any] = lambda key: None,
    swept: Collection[str] = (),
) -> Space:
    """The command line wins over `params`. `configured` gives a key's value if it isn't swept.

    The keys in `swept` are dimensions even with a single value.
    """
    parser = OverridesParser.create(config_loader=loader)
    listed: dict[str, list[Param]] = {}
    for ranges in read_params(params):
        line = ranges[0].line
        key = _parse(parser, line, _IN_PARAMS).get_key_element() if line else ranges[0].key
        listed[key] = ranges
        for param in ranges if loader else ():
            check_group_conditions(bare(key), param.when, loader)
    conditions = {bare(key): [param.when for param in ranges] for key, ranges in listed.items()}
    from_params = set(listed)
    typed = set[str]()
    for line in arguments:
        key = _parse(parser, line, "The command line has").get_key_element()
        for other in [other for other in from_params if other != key and bare(other) == bare(key)]:
            listed.pop(other, None)
        listed[key] = [Param(key, line, when) for when in conditions.get(bare(key), [{}])]
        typed.add(bare(key))
    _check_set_once(listed, typed)

    def entry(key: str, param: Param) -> str | Dimension:
        if param.line is None:
            return _together(param, typed, parser)
        keeps = bool(param.when) or len(listed[key]) > 1 or bare(key) in swept
        return _entry(_parse(parser, param.line, _IN_PARAMS), seed, keeps)

    entries: dict[str, str | Ranges] = {}
    for key, ranges in listed.items():
        found = [(entry(key, param), param.when) for param in ranges]
        dimensions = [(one, when) for one, when in found if isinstance(one, Dimension)]
        entries[key] = dimensions or str(found[0][0])
    return with_conditions(entries, configured)


def _parse(parser: OverridesParser, line: str, where: str) -> Override:
    try:
        return parser.parse_overrides([line])[0]
    except HydraException as error:
        raise UsageError(f"{where} '{line}', which is not an override: {error}") from None


def _check_set_once(listed: dict[str, list[Param]], typed: set[str]) -> None:
    owners = {bare(key): key for key, ranges in listed.items() if ranges[0].line}
    for name, ranges in listed.items():
        members = (bare(key) for param in ranges for row in param.together for key in row)
        for key in members:
            if owners.setdefault(key, name) != name and key not in typed:
                raise UsageError(
                    f"hydra.sweeper.params sets {key} twice: in {name}.together, and in "
                    f"{owners[key]}. Take it out of one of them."
                )


def _together(param: Param, typed: set[str], parser: OverridesParser) -> Dimension:
    """A key that the command line sets is taken out."""
    rows = [
        [f"{key}={spell_plainly(value)}" for key, value in row.items() if bare(key) not in typed]
        for row in param.together
    ]
    overrides = [_parse(parser, line, _IN_PARAMS) for row in rows for line in row]
    for override in overrides:
        _check_not_hydras(override)
    keys = tuple(dict.fromkeys(override.get_key_element() for override in overrides))
    if not keys:
        raise UsageError(f"hydra.sweeper.params.{param.key}.together has no key left to change.")
    options = list(dict.fromkeys(json.dumps(row, ensure_ascii=False) for row in rows))
    return Dimension(param.key, options, together=keys)


def _check_not_hydras(override: Override) -> None:
    if override.is_hydra_override():
        raise UsageError(
            f"'{override.input_line}' sweeps one of Hydra's own keys, which Hydra doesn't allow. "
            "Sweep a key of the app's config, and point at it with an interpolation."
        )


def _entry(override: Override, seed: int, conditional: bool) -> str | Dimension:
    key = override.get_key_element()
    line = str(override.input_line)
    if not override.is_sweep_override():
        if override.is_delete() and conditional:
            raise UsageError(f"'{line}' deletes a key, which can't have a condition.")
        if override.is_delete():
            return line
        spelled = override.get_value_element_as_str()
        return Dimension(key, [_option(spelled)]) if conditional else f"{key}={spelled}"
    _check_not_hydras(override)
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        return Dimension(key, _interval(sweep, line))
    options = _options(override, seed)
    if not options:
        raise UsageError(f"'{line}' has no values, so there would be no trial.")
    return Dimension(key, options, ordered=isinstance(sweep, RangeSweep) and not sweep.shuffle)


def _interval(sweep: IntervalSweep, line: str) -> Interval:
    low = sweep.start
    high = sweep.end
    log = "log" in sweep.tags
    assert low is not None and high is not None
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise UsageError(f"'{line}' needs finite ends, the lower one first.")
    if log and low <= 0:
        raise UsageError(f"'{line}' is on a log scale, so both of its ends must be above 0.")
    return Interval(low, high, integer=isinstance(low, int) and isinstance(high, int), log=log)


def _options(override: Override, seed: int) -> Sequence[Any]:
    sweep = override.value()
    line = override.input_line
    if isinstance(sweep, RangeSweep):
        assert sweep.start is not None and sweep.stop is not None
        if not sweep.step:
            raise UsageError(f"'{line}' has a step of 0.")
        length = (sweep.stop - sweep.start) / sweep.step
        # Hydra 1.4 applies a cast such as float() to each value, and not to the range's ends.
        plain = not sweep.shuffle and not getattr(sweep, "transformers", ())
        if plain and isinstance(whole := sweep.range(), range) and length < 1 << 62:
            return whole
        if not length <= MAX_TRIALS:
            raise UsageError(
                f"'{line}' has more than {MAX_TRIALS:,} values. Use interval() instead."
            )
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
