"""Where the plugin shells enter hetero."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from hydra import __version__ as hydra_version
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from hetero.errors import Refusal, exit_on_refusal

_PLUGINS = ("hydra/sweeper", "hydra/launcher")


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    with exit_on_refusal():
        if sys.platform == "win32":
            raise Refusal("Sweeps need fork(), which Windows lacks. Run the command under WSL 2.")
        _check_encoding()
        yield


def _check_encoding() -> None:
    """Ray takes the command and the working directory as UTF-8, and crashes on other bytes."""
    for text in (*sys.orig_argv, os.getcwd()):
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Refusal(
                f"{os.fsencode(text)!r} is not text in this locale's encoding "
                f"({sys.getfilesystemencoding()}). Write it in UTF-8, and set LC_ALL=C.UTF-8."
            ) from None


def sweep(config: DictConfig, context: HydraContext, task: Any, arguments: list[str]) -> None:
    try:
        with refusing():
            from hetero.driver.sweep import run_sweep

            status = run_sweep(config, context, task, arguments)
        if status:
            raise SystemExit(status)
    except SystemExit:
        # Hydra 1.3 tells its callbacks only of a sweep that returns.
        if hydra_version.startswith("1.3."):
            name = config.hydra.job.config_name
            context.callbacks.on_multirun_end(config=config, config_name=name)
        raise


def refuse_if_chosen(loader: Any, name: str | None, overrides: list[str], error: Exception) -> None:
    """Hydra failed before it reached a sweeper. If that would have been hetero, refuse."""
    from hetero.space.composing import explain

    chosen = [line for line in overrides if line.lstrip("+").startswith(_PLUGINS)]
    groups = [line for line in overrides if "." not in line.partition("=")[0]]
    config = None
    for fewer in (groups, chosen):
        with contextlib.suppress(Exception):
            config = config or loader.load_configuration(name, fewer, RunMode.MULTIRUN)
    if config:
        ours = any(
            "hetero_plugin" in str(config.hydra[kind].get("_target_"))
            for kind in ("sweeper", "launcher")
        )
    else:
        named = any(line.endswith("=hetero") for line in chosen)
        ours = named or (not chosen and _names_hetero(loader, name))
    if ours:
        with exit_on_refusal():
            raise Refusal(f"The config doesn't compose.\n{explain(error, config)}")


def _names_hetero(loader: Any, name: str | None) -> bool:
    """Where nothing composes, as with a broken file, go by the primary config's own text."""
    with contextlib.suppress(Exception):
        primary = loader.repository.load_config(name)
        return any(
            getattr(entry, "group", None) in _PLUGINS and entry.value == "hetero"
            for entry in primary.defaults_list
        )
    return False
