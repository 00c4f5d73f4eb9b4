"""Finds a sweep's secrets in its overrides and configs, and masks them in its events.

The record keeps the real values that a later launch needs. Every view gets masked events.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from hetero.record.events import AttemptStopped, Created, Ended, Event, Launched
from hetero.record.files import MULTIRUN, write_whole
from hetero.record.state import SweepState
from hetero.secrets import Secrets, is_secret

FINGERPRINTS = ".secrets.json"
JOB_CONFIG = ".hydra/config.yaml"
# By kind of event, the fields with what a task or a library has said. No launch needs them whole.
MESSAGES = {
    "launched": ("warnings",),
    "ended": ("error", "remark"),
    "stopped": ("error", "reason"),
    "steered": ("notes",),
    "warned": ("text",),
    **dict.fromkeys(("halting", "restarts_forbidden", "left_out", "job"), ("reason",)),
}
METRICS = {"reported": ("metrics",), "closed": ("metrics",), "inherited": ("reports",)}
# The fields with what the user has given.
INPUTS = {
    "launched": (
        *("arguments", "command", "rerun", "searches", "priors", "identity", "restated"),
        *("study_name", "steering"),
    ),
    "steered": ("overrides", "searches", "steering"),
    **dict.fromkeys(("created", "cloned"), ("point", "params", "overrides")),
}
_FROM_ENVIRONMENT = re.compile(r"""\$\{oc\.env:\s*["']?(\w+)["']?\s*(?:,\s*["']?([^}"']*))?""")
_FROM_KEY = re.compile(r"\$\{([\w.]+)\}")
# Hydra's own texts, and what it derives from the overrides.
_NO_INPUT = re.compile(r"hydra\.(help|hydra_help|runtime|overrides|job\.override_dirname)\b")
_PIECE_BYTES = 1 << 20
_OVERLAP_BYTES = 1 << 13
_WITH_ERROR = (Ended, AttemptStopped)
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_Event = TypeVar("_Event", bound=Event)


def masked(event: _Event, secrets: Secrets, *tables: dict[str, Any]) -> _Event:
    """The event, with the fields masked that the tables name."""
    changes: dict[str, Any] = {}
    for table in tables:
        for name in table.get(event.kind, ()):
            value = getattr(event, name)
            if value:
                is_error = name == "error"  # which a rank cuts to length
                shown = secrets.mask(value, is_cut=True) if is_error else secrets.mask_all(value)
                if shown != value:
                    changes[name] = shown
    return replace(event, **changes) if changes else event


def learn_overrides(secrets: Secrets, lines: Iterable[str]) -> None:
    for line in lines:
        key, _, text = line.partition("=")
        key = key.lstrip("+~")
        if text.isidentifier() or re.fullmatch(r"[\d.e+-]*", text):
            secrets.learn(key, text)
        else:
            learn_config(secrets, {key: _values(text)})


def _values(text: str) -> Any:
    """What an override gives: one value, or a list of those that it sweeps over."""
    if not re.search(r"""[,(\[{'"\\]""", text):
        return text
    # Late, since the grammar is slow to load, and most readers never get here.
    from hydra.core.override_parser.types import ChoiceSweep
    from hydra.errors import HydraException

    from hetero.record.overrides import parse, value_of

    try:
        override = parse(f"key={text}")
        value = override.value()
        if isinstance(value, ChoiceSweep):
            return list(map(value_of, override.sweep_string_iterator()))
    except HydraException:
        return text
    return value


def learn_config(secrets: Secrets, config: Any) -> None:
    """`config` is unresolved, in plain lists and dicts."""
    texts: list[tuple[str, str]] = []
    _collect(config, "", texts)
    by_key = dict(texts)
    for key, text in texts:
        name = key.removeprefix("hydra.sweeper.params.")
        if name != key:
            learn_overrides(secrets, [f"{name}={text}"])
        elif not _NO_INPUT.match(key):
            _learn_value(secrets, key, text, by_key)


def learn_file(secrets: Secrets, file: Path) -> None:
    """From a config that Hydra has saved, if it can be read."""
    with suppress(OSError, ValueError, yaml.YAMLError, RecursionError):
        if file.is_file():
            learn_config(secrets, yaml.load(file.read_bytes(), _Loader))


def _collect(node: Any, key: str, texts: list[tuple[str, str]]) -> None:
    """A list's items go by the list's name."""
    if isinstance(node, str):
        texts.append((key, node))
    elif isinstance(node, dict):
        for name, inner in node.items():
            _collect(inner, f"{key}.{name}" if key else str(name), texts)
    elif isinstance(node, list):
        for inner in node:
            _collect(inner, key, texts)


def _learn_value(secrets: Secrets, key: str, text: str, by_key: dict[str, str]) -> None:
    secrets.learn(key, text)
    if "${" not in text:
        return
    if re.search(r"://[^\s/@]*:\$\{[^@]*@", text):
        password = re.sub(r".*://(?:\$\{[^}]*\}|[^:])*:(.*)@.*", r"\1", text)
        _learn_value(secrets, f"{key}.password", password, by_key)
    for variable, default in _FROM_ENVIRONMENT.findall(text):
        for value in (os.environ.get(variable, ""), default):
            secrets.learn(variable, value)
            if text.startswith("${") and is_secret(key, value):
                secrets.learn(key, value)
    source = _FROM_KEY.fullmatch(text)
    if source and source[1] in by_key:
        others = {name: value for name, value in by_key.items() if name != source[1]}
        _learn_value(secrets, key, by_key[source[1]], others)


def file_has_secret(file: Path, secrets: Secrets) -> bool:
    with file.open("rb") as opened:
        text = b""
        while piece := opened.read(_PIECE_BYTES):
            text = text[-_OVERLAP_BYTES:] + piece
            if secrets.are_in(text.decode(errors="surrogateescape")):
                return True
    return False


def read_secrets(folder: Path) -> Secrets:
    """Those that the folder has fingerprints of, and those of this process's environment."""
    try:
        return Secrets(json.loads((folder / FINGERPRINTS).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):  # none were kept, or not for this user
        return Secrets()


def write_secrets(folder: Path, secrets: Secrets) -> None:
    write_whole(folder / FINGERPRINTS, json.dumps(secrets.saved()) + "\n", private=True)


class EventMasker:
    """Masks a journal's events for a reader, with the secrets that the folder tells of."""

    def __init__(self, folder: Path, state: SweepState) -> None:
        """`state` is the reader's, and has had the events before the one that is masked."""
        self.secrets = Secrets()
        self._folder = folder
        self._state = state
        self._saved_at: int | None = None
        self._kinds: set[str] = set()

    def refresh(self) -> None:
        """A running sweep's driver may have met more secrets."""
        with suppress(OSError):
            saved_at = (self._folder / FINGERPRINTS).stat().st_mtime_ns
            if saved_at != self._saved_at:
                self._saved_at = saved_at
                self.secrets = read_secrets(self._folder)

    def mask(self, event: Event) -> Event:
        if event.kind not in MESSAGES and not self.secrets.in_use:
            return event
        if isinstance(event, Launched):
            self._learn_launch(event)
        elif isinstance(event, Created):
            learn_overrides(self.secrets, event.overrides)
        elif isinstance(event, _WITH_ERROR) and event.error:
            self._learn_trial(event.trial)
        if self.secrets.in_use:
            return masked(event, self.secrets, MESSAGES, METRICS, INPUTS)
        return masked(event, self.secrets, MESSAGES)

    def _learn_launch(self, event: Launched) -> None:
        """Folders of formats 1 and 2 have no fingerprints, and a copy may lack them."""
        given = (word for word in (*(event.arguments or ()), *event.rerun) if "=" in word)
        learn_overrides(self.secrets, given)
        if not self._state.has_launched:
            learn_file(self.secrets, self._folder / MULTIRUN)

    def _learn_trial(self, number: int) -> None:
        """Those formats have errors as they were raised. Only a swept name brings other configs."""
        trial = self._state.trials[number]
        kind = repr([value for value in trial.params.values() if isinstance(value, str)])
        if self._state.launch.format < 3 and kind not in self._kinds:
            self._kinds.add(kind)
            learn_file(self.secrets, self._folder / trial.folder / JOB_CONFIG)
