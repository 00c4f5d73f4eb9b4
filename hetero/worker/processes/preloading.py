"""Imports a template's modules, and sees to it that forks of it can still use a card."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from hetero.worker.script.program import project_files

# Before the name of a module that hetero has chosen. If it can't be preloaded, trials import it.
IF_SAFE = "?"
# The modules of a template that has started anew.
_VARIABLE = "HETERO_PRELOAD"
# After one of these a fork can't start CUDA, or holds an answer that isn't of its own cards.
_CUDA_CALLS = ("is_available", "device_count", "_lazy_init")

# A rank has these modules of the project without importing them.
project_files_loaded: list[str] = []


def after_new_start() -> list[str] | None:
    """The modules to preload, if this process has replaced a template that had them already."""
    return os.environ.pop(_VARIABLE).split() if _VARIABLE in os.environ else None


def preload(modules: Sequence[str]) -> str | None:
    """Imports the modules, or says why they can't be preloaded."""
    if sys.platform != "linux":
        return None  # macOS's system libraries, once loaded, crash a fork
    required = [name for name in modules if not name.startswith(IF_SAFE)]
    for module in required:
        try:
            importlib.import_module(module)
        except Exception as error:
            return f"'{module}' can't be imported ({type(error).__name__}: {error})"
    template = sys.modules["__main__"].__file__
    project_files_loaded.extend(file for file in project_files() if file != template)
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return "one of them starts CUDA when it is imported, which no fork survives"
    optional = [name.removeprefix(IF_SAFE) for name in modules if name not in required]
    if not all(map(_imports_safely, optional)):
        # No import can be taken back.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, _VARIABLE: " ".join(required)})
    return None


def _imports_safely(module: str) -> bool:
    """Whether it can be imported without a look at the cards. bitsandbytes, for one, takes that."""
    from unittest.mock import patch  # slow to load, and few sweeps get here

    import torch

    calls = []

    def noting(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def noted() -> Any:
            calls.append(function)
            return function()

        return noted

    stand_ins: dict[str, Any] = {name: noting(getattr(torch.cuda, name)) for name in _CUDA_CALLS}
    with patch.multiple(torch.cuda, **stand_ins):
        try:
            importlib.import_module(module)
        except Exception:
            return False
    return not calls
