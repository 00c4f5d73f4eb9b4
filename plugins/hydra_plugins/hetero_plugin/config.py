"""The plugins' keys and their defaults.

They are plain mappings, not dataclasses, so that hetero itself gets to check a value, and to say
what to write in place of a key that it doesn't have.
"""

import importlib.util
from typing import Any

from hydra.core.config_store import ConfigStore

_CLUSTER = {"address": None, "emulate": None, "groups": None, "busy_cards": "last"}
_RESOURCES = {
    "workers": 1,
    "max_workers": None,
    "cpu": None,
    "max_cpu": None,
    "gpu_memory": None,
    "groups": None,
    "runner": "ranks",
}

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
    "engine": "queue",
    "params": None,
    "for_each": [],
    "where": [],
    "enqueue": [],
    "warm_start": None,
    "metric": None,
    "direction": "minimize",
    "score": "last",
    "n_trials": None,
    "n_jobs": None,
    "seed": 0,
    "repeats": 1,
    "repeat_top": None,
    "sampler": "auto",
    "scheduler": "fifo",
    "cluster": _CLUSTER,
    "resources": _RESOURCES,
    "move": True,
    "retries": 0,
    "trial_timeout": None,
    "time_budget": None,
    "max_failure_rate": 0,
    "checkpoint_every": "5m",
    "keep_checkpoints": 3,
    "preload": "auto",
    "trackers": None,
    "dry_run": False,
    "speeds_from": None,
    "study_name": None,
    "storage": None,
}

LAUNCHER: dict[str, Any] = {
    "_target_": "hydra_plugins.hetero_plugin.launcher.HeteroLauncher",
    "cluster": _CLUSTER,
    "resources": _RESOURCES,
    "n_jobs": None,
    "preload": "auto",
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
