"""Registers the plugins' keys and their defaults, which are declared in `hetero/config`.

Every Hydra app runs this module, and none should pay for hetero, or import a `hetero` of its own
by accident. So the defaults are taken from the text of the declarations, which is not run.

They are plain mappings, not dataclasses, so that hetero itself gets to check a value, and to say
what to write in place of a key that it doesn't have.
"""

import ast
import importlib.util
import re
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore


def _declarations() -> str:
    """The source of the sections that Hydra has to know."""
    # hetero lies beside hydra_plugins when installed, and one folder further up in a clone.
    for root in Path(__file__).resolve().parents[2:4]:
        files = [root / "hetero" / "config" / name for name in ("settings.py", "cluster.py")]
        if all(file.is_file() for file in files):
            return "\n".join(file.read_text(encoding="utf-8") for file in files)
    raise ImportError(f"{__file__} is hetero's Hydra plugin, but hetero isn't installed beside it.")


def _defaults(source: str, section: str) -> dict[str, Any]:
    """The first argument of each `setting(...)` in that class, by the name of its field."""
    text = re.search(rf"^class {section}\(Section\):\n(?:(?: .*)?\n)*", source, re.MULTILINE)
    assert text, f"hetero/config has no section {section}"
    [declared] = ast.parse(text[0]).body
    defaults = {}
    for statement in ast.iter_child_nodes(declared):
        match statement:
            case ast.AnnAssign(
                target=ast.Name(name), value=ast.Call(ast.Name("setting"), arguments)
            ) | ast.Assign([ast.Name(name)], ast.Call(ast.Name("setting"), arguments)):
                default = arguments[0]
                if isinstance(default, ast.Name):
                    defaults[name] = _defaults(source, default.id)
                else:
                    defaults[name] = ast.literal_eval(default)
    return defaults


_DEFAULTS = _defaults(_declarations(), "Settings")

SWEEPER: dict[str, Any] = {
    "defaults": [
        "_self_",
        # An app's own settings for this sweeper, which no other sweeper then trips over.
        {"optional from_conf@_here_": "hetero"},
        # So that `override hydra/sweeper/sampler: tpe` from an Optuna sweeper config composes.
        {"sampler": None},
    ],
    "_target_": "hydra_plugins.hetero_plugin.sweeper.HeteroSweeper",
    "_recursive_": False,
    **_DEFAULTS,
}

LAUNCHER: dict[str, Any] = {
    "_target_": "hydra_plugins.hetero_plugin.launcher.HeteroLauncher",
    **{name: _DEFAULTS[name] for name in ("cluster", "resources", "n_jobs", "preload")},
    "ray": {"init": {"address": None}, "remote": {}},
}

_SAMPLERS = {
    "grid": {"name": "grid"},
    "random": {"name": "random", "seed": None},
    "tpe": {"name": "tpe", "seed": None, "n_startup_trials": None, "multivariate": None},
    "cmaes": {"_target_": "optuna.samplers.CmaEsSampler", "seed": None},
    "nsgaii": {"_target_": "optuna.samplers.NSGAIISampler", "seed": None, "population_size": None},
}

_store = ConfigStore.instance()
_store.store(group="hydra/sweeper", name="hetero", node=SWEEPER, provider="hetero")
_store.store(group="hydra/launcher", name="hetero", node=LAUNCHER, provider="hetero")
# The Optuna sweeper owns this group, and breaks if its entries are replaced. They work here too.
if importlib.util.find_spec("hydra_plugins.hydra_optuna_sweeper") is None:
    for _name, _sampler in _SAMPLERS.items():
        _store.store(group="hydra/sweeper/sampler", name=_name, node=_sampler, provider="hetero")
