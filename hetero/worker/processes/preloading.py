"""Imports a template's modules, and sees to it that forks of it can still use a card."""

import importlib
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hetero.cards.cuda import has_started, loaded_driver
from hetero.internals.torch import forks_cannot_start_cuda, noting_card_counts
from hetero.worker.script.program import project_files

# Before the name of a module that hetero has chosen. If it can't be preloaded, trials import it.
IF_SAFE = "?"
# For a template that has started anew: its modules, and `left_to_trials`.
_VARIABLE = "HETERO_PRELOAD"

# A rank has these modules of the project without importing them.
project_files_loaded: list[str] = []
# The modules that the user has named, and that look at the cards when they are imported.
left_to_trials: list[str] = []


def after_new_start() -> list[str] | None:
    """The modules to preload, if this process has replaced a template that had them already."""
    if _VARIABLE not in os.environ:
        return None
    modules, left = json.loads(os.environ.pop(_VARIABLE))
    left_to_trials.extend(left)
    return list(modules)


def preload(names: Sequence[str]) -> str | None:
    """Imports the modules, or says why they can't be preloaded.

    One that only looks at the cards is left to the trials. It would hold an answer that isn't of
    their own cards, and after `torch.cuda.is_available()` no fork can start CUDA.
    """
    if sys.platform != "linux":
        return None  # macOS's system libraries, once loaded, crash a fork
    for name in names:
        module = name.removeprefix(IF_SAFE)
        is_required = name == module
        with noting_card_counts() as counts:
            problem = _import(module)
        if problem and is_required:
            return f"'{module}' {problem}"
        if problem or counts or _has_touched_the_driver():
            if is_required:
                left_to_trials.append(module)
            _start_anew([other for other in names if other != name])
    template = sys.modules["__main__"].__file__
    project_files_loaded.extend(file for file in project_files() if file != template)
    return None


def _import(module: str) -> str | None:
    """Gives what is wrong with the module, if anything."""
    try:
        importlib.import_module(module)
    except Exception as error:
        return f"can't be imported ({type(error).__name__}: {error})"
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return "starts CUDA when it is imported, which no fork survives"
    return None


def _has_touched_the_driver() -> bool:
    """Torch's own mark also tells of a start that found no card, as under an empty mask."""
    driver = loaded_driver()
    return driver is not None and (has_started(driver) or forks_cannot_start_cuda())


def _start_anew(names: Sequence[str]) -> NoReturn:
    """No import can be taken back."""
    state = json.dumps([names, left_to_trials])
    os.execve(sys.executable, sys.orig_argv, {**os.environ, _VARIABLE: state})
