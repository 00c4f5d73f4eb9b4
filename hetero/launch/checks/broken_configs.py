"""Refuses a config that Hydra has failed on before it reached hetero, if hetero was meant."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig

from hetero.config.space.composing import explain
from hetero.errors import UsageError, exit_on_usage_error
from hetero.internals.hydra import file_being_read, source_folder

_KINDS = ("sweeper", "launcher")
_PLUGINS = tuple(f"hydra/{kind}" for kind in _KINDS)
_CHOOSES_HETERO = re.compile(r"hydra/(sweeper|launcher)\s*:\s*['\"]?hetero\b")


def refuse_if_chosen(loader: Any, name: str | None, overrides: list[str], error: Exception) -> None:
    """Exits with hetero's message if the config or the command chooses hetero. Else it returns."""
    chosen = [line for line in overrides if line.lstrip("+").startswith(_PLUGINS)]
    config = _nearest_config(loader, name, overrides, chosen)
    broken = file_being_read(error)
    named = any(line.endswith("=hetero") for line in chosen)
    if config and any(_is_chosen(config, kind) for kind in _KINDS):
        ours = True
    elif chosen or (config is not None and not broken):
        ours = named
    else:
        ours = any(_CHOOSES_HETERO.search(_text(file)) for file in _suspects(loader, name, broken))
    if ours:
        with exit_on_usage_error():
            pinned = config and _pinned_target(loader, config)
            raise UsageError(pinned or f"The config doesn't compose.\n{explain(error, config)}")


def _nearest_config(
    loader: Any, name: str | None, overrides: list[str], chosen: list[str]
) -> DictConfig | None:
    """The config with as many of the chosen config groups as will compose."""
    groups = [line for line in overrides if "." not in line.partition("=")[0]]
    but_one = ([line for line in groups if line != left] for left in groups if left not in chosen)
    for fewer in (groups, *but_one, chosen):
        with contextlib.suppress(Exception):
            config: DictConfig = loader.load_configuration(name, fewer, RunMode.MULTIRUN)
            return config
    return None


def _is_chosen(config: DictConfig, kind: str) -> bool:
    chosen = config.hydra.runtime.choices.get(f"hydra/{kind}") == "hetero"
    return chosen or "hetero_plugin" in _target(config, kind)


def _target(config: DictConfig, kind: str) -> str:
    return str((config.hydra.get(kind) or {}).get("_target_"))


def _pinned_target(loader: Any, config: DictConfig) -> str | None:
    """The message for a config that chooses hetero, but sets another plugin's `_target_`."""
    for kind in _KINDS:
        target = _target(config, kind)
        if _is_chosen(config, kind) and "hetero_plugin" not in target:
            lines = [
                f"{file}, line {number}"
                for folder in _folders(loader)
                for file in sorted(Path(folder).glob("**/*.yaml"))
                if ".hydra" not in file.parts and file.name != "multirun.yaml"
                for number, line in enumerate(_text(file).splitlines(), 1)
                if target in line.partition("#")[0]
            ]
            where = " or ".join(lines[:3]) or "the config or the command"
            return (
                f"hydra/{kind} is hetero, but hydra.{kind}._target_ is still {target}. "
                f"Remove that _target_ from {where}."
            )
    return None


def _suspects(loader: Any, name: str | None, broken: str | None) -> Iterator[Path]:
    """The files whose text may say which sweeper is meant, where nothing that composes does."""
    primary = f"{(name or '').removesuffix('.yaml')}.yaml"
    yield from (Path(folder, primary) for folder in _folders(loader))
    if broken:
        yield Path(broken)


def _folders(loader: Any) -> list[str]:
    entries = (entry for entry in loader.get_search_path().get_path() if entry.provider != "hydra")
    paths = (entry.path if "://" in entry.path else f"file://{entry.path}" for entry in entries)
    found = (source_folder(path.partition("://")[0], path) for path in paths)
    return [folder for folder in found if folder]


def _text(file: Path) -> str:
    """The file's ASCII characters, also if it is saved as UTF-16."""
    with contextlib.suppress(OSError):
        return file.read_bytes().replace(b"\0", b"").decode("latin-1")
    return ""
