"""The value of a key that a sweep kept fixed, as the configs in its job folders have it."""

from pathlib import Path
from typing import Any

import yaml

from hetero.record.trial import TrialState


class FixedKeys:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # For each kind of trial: the options of its config groups, and its config.
        self._configs: dict[str, tuple[dict[str, Any], Any]] = {}

    def value(self, trial: TrialState, key: str) -> list[Any]:
        """In a list that is empty if the trial had no such key."""
        given = [line.partition("=") for line in trial.overrides]
        for name, _, text in reversed(given):
            if name.lstrip("+") == key:
                from hetero.config.space.overrides import value_of

                return [value_of(text)]
        choices, found = self._saved(trial)
        if key in choices:
            return [choices[key]]
        for part in key.split("."):
            if not isinstance(found, dict) or part not in found:
                return []
            found = found[part]
        return [found]

    def _saved(self, trial: TrialState) -> tuple[dict[str, Any], Any]:
        """Only a swept name can choose other files, so one trial stands for many."""
        kind = repr([trial.code, *(v for v in trial.params.values() if isinstance(v, str))])
        if kind not in self._configs:
            saved = self._folder / trial.folder / ".hydra"
            try:
                hydra, config = (
                    yaml.safe_load((saved / name).read_bytes())
                    for name in ("hydra.yaml", "config.yaml")
                )
            except (OSError, yaml.YAMLError):
                return {}, None
            self._configs[kind] = hydra["hydra"]["runtime"]["choices"], config
        return self._configs[kind]
