"""Single overrides: reading them with Hydra's parser, and spelling values as them."""

import json
import re
import shlex
from functools import cache, lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException


# A look-up among the rows of `together` reads every override of every row, so all must fit.
@lru_cache(maxsize=65_536)
def parse(line: str) -> Override:
    return _parser().parse_override(line)


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def bare(key: str) -> str:
    """The key without the `+` or `~` that adds or deletes it."""
    return key.lstrip("+~")


def key_of(line: str) -> str:
    """The key that an override sets, adds or deletes."""
    return bare(line.partition("=")[0])


def value_of(option: Any) -> Any:
    """A dimension's value as the config gets it."""
    return parse(f"key={option}").value() if isinstance(option, str) else option


def value_or_text(text: str) -> Any:
    """What a user means by a value on the command line. A variant's name is no value of Hydra's."""
    try:
        return value_of(text)
    except HydraException:
        return text


def spell(value: Any) -> str:
    """A YAML value in the override grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{spell(item)}" for name, item in value.items()) + "}"
    if isinstance(value, str):
        return QuotedString(value, Quote.double).with_quotes()
    return str(value) if isinstance(value, float) else json.dumps(value)


def spell_plainly(value: Any) -> str:
    """As `spell`, but without quotes around a name that doesn't need them."""
    is_name = isinstance(value, str) and re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII)
    return value if is_name and value_of(value) == value else spell(value)


def pasteable(key: str, names: list[str]) -> str:
    """The override that sets the key to one name or a list of them, quoted for a shell."""
    return shlex.quote(f"{key}={names[0]}" if len(names) == 1 else f"{key}=[{','.join(names)}]")


def among(value: Any, wanted: list[Any]) -> bool:
    """Whether the value is one of `wanted`, or is spelled like one.

    YAML reads `3090` as a number, where a config group has it as a name.
    """
    return any(value == one or str(value) == str(one) for one in wanted)
