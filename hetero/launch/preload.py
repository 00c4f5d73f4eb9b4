"""What `preload: auto` comes to for the script that launches a sweep."""

import os
import re
import sys
from collections.abc import Sequence

import psutil

from hetero.own_code import is_installed
from hetero.worker.processes.preloading import IF_SAFE

_ALWAYS = ("numpy", "torch", "torch._dynamo")
# It brings the models' base classes, the tokenizers, accelerate and PEFT.
_TRANSFORMERS = "transformers.trainer"
# The variables that those, and the client of the model hub, read when they are imported.
_READ_AT_IMPORT = re.compile(
    r"(HF|HUGGINGFACE|TRANSFORMERS|ACCELERATE|PEFT|TQDM|XLA|NPU|SAGEMAKER|SM_HP)_\w+"
    r"|USE_(TORCH\w*|HUB_KERNELS)|DISABLE_(TELEMETRY|KERNEL_MAPPING)|DO_NOT_TRACK|EAGER_IMPORT"
    r"|HOME|XDG_CACHE_HOME|WANDB_MODE"
)


def modules_to_preload(names: Sequence[str]) -> tuple[str, ...]:
    """The setting, with modules in the place of `auto`. Call it once the script's top has run."""
    modules: list[str] = []
    for name in names:
        modules += _ALWAYS if name == "auto" else [name]
    if "auto" in names and _imports_transformers() and not _top_sets_its_variables():
        modules.append(IF_SAFE + _TRANSFORMERS)
    return tuple(modules)


def _imports_transformers() -> bool:
    """A copy of it that lies in the project has to come from the code snapshot."""
    return is_installed(getattr(sys.modules.get("transformers"), "__file__", None) or "")


def _top_sets_its_variables() -> bool:
    at_start = psutil.Process().environ()
    names = filter(_READ_AT_IMPORT.fullmatch, {*at_start, *os.environ})
    return any(at_start.get(name) != os.environ.get(name) for name in names)
