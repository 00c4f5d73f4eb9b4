"""The page's filter as conditions for `where`, to narrow a running search to it."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from hetero.errors import UsageError
from hetero.record.reader import SweepReader
from hetero.record.scores import is_number
from hetero.views.report.page import cell_among


def conditions_of(folder: Path, clauses: str) -> list[str]:
    """One for each key, whose clauses are alternatives.

    `clauses` is a JSON list of [key, values] and [key, low, high], as the page has those.
    """
    reader = SweepReader(folder)
    reader.read()
    state = reader.state
    tried = {
        key.lstrip("+~"): [t.params[key] for t in state.trials.values() if key in t.params]
        for key in state.launch.keys
    }
    by_key = defaultdict(list)
    try:
        for key, *asked in json.loads(clauses):
            by_key[key].append(_condition(key, tried[key], *asked))
    except (ValueError, TypeError, KeyError):
        raise UsageError("The filter can't be read. Set it anew.") from None
    return [" or ".join(alternatives) for alternatives in by_key.values()]


def _condition(key: str, tried: list[Any], *asked: Any) -> str:
    name = key.replace("/", ".")
    if not re.fullmatch(r"[\w.]+", name):
        raise UsageError(f"A condition can't name the key {key}, so take it out of the filter.")
    if isinstance(asked[0], list):
        return _among(name, tried, asked[0])
    low, high = asked
    parts = [name]
    if low is not None:
        parts.insert(0, repr(low))
    if high is not None:
        parts.append(repr(high))
    in_range = " <= ".join(parts)
    others = _listed([value for value in tried if not is_number(value)])
    return f"{name} not in [{others}] and {in_range}" if others else in_range


def _among(name: str, tried: list[Any], cells: list[Any]) -> str:
    cell = cell_among(tried)
    values = _listed([value for value in tried if cell(value) in cells])
    if not values:
        raise UsageError(
            f"The filter leaves {name} no value. No condition can ask for an unset key."
        )
    return f"{name} in [{values}]"


def _listed(values: list[Any]) -> str:
    return ", ".join(dict.fromkeys(map(repr, values)))
