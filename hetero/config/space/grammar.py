"""Reads `params` and the command line, in Hydra's override grammar, into a search space.

Each entry of `params` becomes `Param`s, the command line replaces some, their overrides become
dimensions, and last each `when` becomes a condition on a point.
"""

import itertools
import json
import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException

from hetero.config import values
from hetero.config.settings import MAX_TRIALS
from hetero.config.space.dimensions import Condition, Dimension, Interval, Space, plain
from hetero.config.space.twins import Twins, is_twin, narrowed, twins_in
from hetero.errors import UsageError, suggestion
from hetero.record.overrides import among, bare, parse, spell, spell_plainly

_IN_PARAMS = "hydra.sweeper.params has"
# A key's ranges, each with its `when`.
Ranges = Sequence[tuple[Dimension, dict[str, Any]]]


@dataclass(frozen=True)
class Param:
    """One range of one key."""

    key: str
    # The override that gives its values. None for keys that change `together`.
    line: str | None
    when: dict[str, Any] = field(default_factory=dict)
    together: tuple[dict[str, Any], ...] = ()


def read_space(
    params: Any,
    arguments: Sequence[str],
    *,
    seed: int = 0,
    loader: ConfigLoader | None = None,
    configured: Callable[[str], Any] = lambda key: None,
    swept: Collection[str] = (),
    has_twins: bool = True,
) -> Space:
    """The space that `params` and the command line's `arguments` describe. The latter win.

    `configured` gives a key's value if it isn't swept. The keys in `swept` are dimensions even with
    a single value. Without `has_twins`, 1 and 1.0 are told apart no more than before format 3.
    """
    parser = OverridesParser.create(config_loader=loader)
    listed: dict[str, list[Param]] = {}
    for ranges in _read_params(params):
        line = ranges[0].line
        key = _parse(parser, line, _IN_PARAMS).get_key_element() if line else ranges[0].key
        listed[key] = ranges
        if loader:
            for param in ranges:
                _check_group_conditions(bare(key), param.when, loader)
    conditions = {bare(key): [param.when for param in ranges] for key, ranges in listed.items()}
    from_params = set(listed)
    typed = set[str]()
    for line in arguments:
        key = _parse(parser, line, "The command line has").get_key_element()
        for other in from_params:
            if other != key and bare(other) == bare(key):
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
    twins = _twins(entries) if has_twins else {}
    for key, ranges_of_key in entries.items():
        if bare(key) in twins and not isinstance(ranges_of_key, str):
            entries[key] = [(_floats_as_text(one, twins), when) for one, when in ranges_of_key]
    return _with_conditions(entries, configured, twins)


def _twins(entries: dict[str, str | Ranges]) -> Twins:
    dimensions = (
        one for entry in entries.values() if not isinstance(entry, str) for one, _ in entry
    )
    return twins_in(
        plain(dimension.params(option))
        for dimension in dimensions
        if isinstance(dimension.values, list)
        for option in dimension.values
    )


def _floats_as_text(dimension: Dimension, twins: Twins) -> Dimension:
    """Samplers, conditions and Tune compare a point's values with ==, to which 1.0 is 1."""
    if not isinstance(dimension.values, list):
        return dimension
    key = bare(dimension.key)
    options = [
        str(option) if isinstance(option, float) and is_twin(twins, key, option) else option
        for option in dimension.values
    ]
    return replace(dimension, values=options)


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
    """The dimension of keys that change together, without those that the command line sets."""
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
        whole = sweep.range() if plain else None
        if isinstance(whole, range) and length < 1 << 62:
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
            number = kind(text)
            if str(number) == text and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
    return text


def _read_params(params: Any, prefix: str = "") -> Iterator[list[Param]]:
    """For each key, its ranges in the order in which they are tried."""
    for name, spec in values.mapping(prefix[:-1] or "hydra.sweeper.params", params).items():
        key = prefix + name
        where = f"hydra.sweeper.params.{key}"
        if is_range(spec):
            yield [_range(key, where, spec)]
        elif isinstance(spec, list) and any(map(is_range, spec)):
            yield [_range(key, f"{where}[{index}]", one) for index, one in enumerate(spec)]
        elif isinstance(spec, dict):
            # `+hydra.sweeper.params.optimizer.lr=...` on the command line nests at each dot.
            yield from _read_params(spec, f"{key}.")
        else:
            yield [Param(key, _line(key, spec))]


def flat(nested: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, by their dotted keys."""
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in flat(value))
        else:
            yield str(name), value


def is_range(spec: Any) -> bool:
    if not isinstance(spec, dict):
        return False
    return "sweep" in spec or "when" in spec or isinstance(spec.get("together"), list)


def _range(key: str, where: str, spec: Any) -> Param:
    keys = values.section(where, spec, ("sweep", "together", "when"))
    when = dict(flat(values.mapping(f"{where}.when", keys.get("when"))))
    if "sweep" in keys and "together" in keys:
        raise UsageError(f"{where} has both sweep and together. Give one of them.")
    if "together" in keys:
        return Param(key, None, when, _rows(f"{where}.together", keys["together"]))
    if "sweep" not in keys:
        raise UsageError(f"{where} has a condition, but no values. Add sweep: ... beside it.")
    return Param(key, _line(key, keys["sweep"]), when)


def _rows(where: str, rows: Any) -> tuple[dict[str, Any], ...]:
    if not isinstance(rows, list) or not rows or not all(isinstance(row, dict) for row in rows):
        values.refuse(where, rows, "a list of mappings, such as [{width: 64, depth: 2}, ...]")
    return tuple(dict(flat(row)) for row in rows)


def _line(key: str, spec: Any) -> str:
    if key.startswith("~") and spec in (None, ""):
        return key
    return f"{key}={spec if isinstance(spec, str) else spell(spec)}"


def _with_conditions(
    entries: dict[str, str | Ranges], configured: Callable[[str], Any], twins: Twins
) -> Space:
    """The space of `entries`, which are by key. `configured` gives any other key's value."""
    resolver = _ConditionResolver(entries, configured, twins)
    final: list[str | Dimension] = []
    for key, entry in entries.items():
        if isinstance(entry, str):
            final.append(entry)
        else:
            final += resolver.settle(key, ())
    ordered = (dimension for ranges in resolver.settled.values() for dimension in ranges)
    return Space(tuple(final), tuple(ordered), twins=twins)


def _check_group_conditions(key: str, when: dict[str, Any], loader: Any) -> None:
    """Refuses a mistyped option, which would look like a condition that is never met."""
    for name, wanted in when.items():
        options = loader.get_group_options(bare(name).partition("@")[0])
        for option in wanted if isinstance(wanted, list) else [wanted]:
            if options and option is not None and str(option) not in options:
                raise UsageError(
                    f"The condition of {key} wants {name} to be '{option}', but that config group "
                    f"has: {', '.join(options)}.{suggestion(str(option), options)}"
                )


class _ConditionResolver:
    """Turns each `when` into a condition on a point, or settles it where its key isn't swept."""

    def __init__(
        self, entries: dict[str, str | Ranges], configured: Callable[[str], Any], twins: Twins
    ) -> None:
        self._entries = entries
        self._twins = twins
        self._configured = configured
        # By each key that is set, also as one of several: the entry that sets it.
        self._owners: dict[str, str] = {}
        for key, entry in entries.items():
            self._owners[bare(key)] = key
            if not isinstance(entry, str):
                for dimension, _ in entry:
                    self._owners.update(dict.fromkeys(map(bare, dimension.together), key))
        # By key, after those that it depends on: its ranges that can be active.
        self.settled: dict[str, list[Dimension]] = {}

    def settle(self, key: str, path: tuple[str, ...]) -> list[Dimension]:
        if bare(key) in path:
            circle = " -> ".join((*path, bare(key)))
            raise UsageError(f"The conditions in params form a circle: {circle}.")
        if key not in self.settled:
            ranges = self._entries[key]
            found = list[Dimension]()
            assert not isinstance(ranges, str)
            for dimension, when in ranges:
                condition = self._condition(bare(key), when, (*path, bare(key)))
                earlier = tuple(other.when for other in found)
                if condition is not None and all(earlier):
                    found.append(replace(dimension, when=condition, unless=earlier))
            numbered = [replace(entry, variant=n) for n, entry in enumerate(found, 1)]
            self.settled[key] = numbered if len(found) > 1 else found
        return self.settled[key]

    def _condition(self, key: str, when: dict[str, Any], path: tuple[str, ...]) -> Condition | None:
        """`when` as a condition on the swept keys. None if it can never hold."""
        parts = []
        possible = True
        for name, wanted in when.items():
            wanted = wanted if isinstance(wanted, list) else [wanted]
            wanted = [narrowed(self._twins, bare(name), value) for value in wanted]
            owner = self._owners.get(bare(name))
            if owner is None:
                self._check_not_inside(key, name)
                possible &= among(self._configured(name), wanted)
                continue
            entry = self._entries[owner]
            if isinstance(entry, str):
                possible &= among(parse(entry).value(), wanted)
            else:
                ranges = self.settle(owner, path)
                allowed = [found for one in ranges for found in _allowed(key, one, name, wanted)]
                possible &= bool(allowed)
                parts.append((entry[0][0].name, tuple(dict.fromkeys(allowed))))
        return tuple(parts) if possible else None

    def _check_not_inside(self, key: str, name: str) -> None:
        """Refuses a condition on a key under a swept one, which has no single value to check."""
        for outer, owner in self._owners.items():
            package = outer.rpartition("@")[2].replace("/", ".")
            if not isinstance(self._entries[owner], str) and name.startswith(f"{package}."):
                raise UsageError(
                    f"The condition of {key} is on {name}, which changes with the swept {outer}. "
                    f"Put the condition on {outer} itself."
                )


def _allowed(key: str, parent: Dimension, name: str, wanted: list[Any]) -> list[Any]:
    if isinstance(parent.values, Interval) or len(parent.values) > 10_000:
        raise UsageError(
            f"The condition of {key} is on {parent.key}, which is not a short list of values. "
            "A condition can only name a choice."
        )
    if bare(name) not in map(bare, parent.keys):
        raise UsageError(
            f"The condition of {key} is on {name}, which only names keys that change together. "
            f"Put it on one of them: {', '.join(parent.keys)}."
        )
    return [
        option
        for option in parent.values
        for own, value in parent.params(option).items()
        if bare(own) == bare(name) and among(value, wanted)
    ]
