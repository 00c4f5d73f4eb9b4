"""Which launcher a sweep can live with, and the keys of hydra-ray-launcher."""

from dataclasses import dataclass, field, replace
from typing import Any

from omegaconf import DictConfig

from hetero.config import values
from hetero.config.cluster import read_cluster
from hetero.config.schema import Cluster, Limits
from hetero.config.space.composing import read
from hetero.errors import UsageError
from hetero.launch.launchers import submitit_launcher
from hydra_plugins.hetero_plugin.config import LAUNCHER

# The arguments of `ray.init` that describe the machine. hetero starts that itself.
_MACHINE_KEYS = ("num_cpus", "num_gpus", "resources", "labels")
_DRIVER_KEYS = ("namespace", "log_to_driver", "logging_level", "configure_logging")
# They are about parts of Ray that trials here don't use.
_WITHOUT_EFFECT = (
    "object_store_memory",
    "include_dashboard",
    "dashboard_host",
    "dashboard_port",
    "ignore_reinit_error",
    "_temp_dir",
)
_INSTEAD = {
    "runtime_env": "trials run in the driver's Python environment with its variables and a copy "
    "of its code; set variables with hydra.job.env_set",
    "local_mode": "run without -m to debug in one process",
    "max_retries": "use hydra.sweeper.retries; a lost node's trials always go again",
}


@dataclass(frozen=True)
class Adopted:
    cluster: Cluster
    init: dict[str, Any] = field(default_factory=dict)


def adopt_launcher(config: DictConfig, cluster: Cluster) -> Adopted:
    """The sweeper runs trials itself. A launcher can at most tell it where."""
    target = (
        str(config.hydra.launcher.get("_target_")) if config.hydra.launcher else "BasicLauncher"
    )
    name = target.rpartition(".")[2]
    if name == "BasicLauncher":
        return Adopted(cluster)
    if target == submitit_launcher.TARGET:
        return Adopted(submitit_launcher.adopt_submitit_keys(config, cluster))
    if name == "HeteroLauncher":
        for key in ("resources", "n_jobs", "preload"):
            if read(config, f"hydra.launcher.{key}") != LAUNCHER[key]:
                raise UsageError(
                    f"hydra.launcher.{key} is set, but the hetero sweeper starts trials itself. "
                    f"Set hydra.sweeper.{key} instead."
                )
    if name == "HeteroLauncher" and cluster == Cluster():
        cluster = read_cluster(read(config, "hydra.launcher.cluster"))
    if name in ("RayLauncher", "HeteroLauncher"):
        return adopt_ray_keys(read(config, "hydra.launcher.ray"), cluster)
    chosen = config.hydra.runtime.choices.get("hydra/launcher") or name
    raise UsageError(
        f"hydra/launcher is '{chosen}', but the hetero sweeper starts trials itself, on Ray, and "
        "can't hand them to that launcher. Add hydra/launcher=basic. To use SLURM, give a "
        "group slurm keys; to use other machines, set cluster.address."
    )


def adopt_ray_keys(raw: Any, cluster: Cluster) -> Adopted:
    """What `cluster` says itself wins over `ray.init` and `ray.remote`."""
    keys = values.section("hydra.launcher.ray", raw, ("init", "remote"))
    init = _given(
        "hydra.launcher.ray.init",
        keys.get("init"),
        ("address", *_MACHINE_KEYS, *_DRIVER_KEYS, *_WITHOUT_EFFECT),
    )
    remote = _given(
        "hydra.launcher.ray.remote",
        keys.get("remote"),
        ("num_cpus", "num_gpus", "memory", "resources", "accelerator_type", "label_selector"),
        ignored=("max_calls",),
    )
    address = None if init.get("address") == "local" else init.get("address")
    if not cluster.address and not cluster.emulate:
        cluster = replace(cluster, address=read_cluster({"address": address}).address)
        if not address and any(key in init for key in _MACHINE_KEYS):
            cluster = replace(cluster, limits=_limits(init))
    if remote and not cluster.groups:
        names = {"num_cpus": "cpu", "num_gpus": "gpu", "label_selector": "labels"}
        group = {names.get(key, key): value for key, value in remote.items()}
        group["cpu"] = group.get("cpu", 1) or 0.01
        cluster = replace(cluster, groups=read_cluster({"groups": {"ray": group}}).groups)
    return Adopted(cluster, {key: init[key] for key in _DRIVER_KEYS if key in init})


def _given(
    key: str, raw: Any, known: tuple[str, ...], ignored: tuple[str, ...] = ()
) -> dict[str, Any]:
    given = {k: v for k, v in values.mapping(key, raw).items() if v or type(v) is int}
    found = values.section(key, given, known + ignored, _INSTEAD)
    return {name: value for name, value in found.items() if name not in ignored}


def _limits(init: dict[str, Any]) -> Limits:
    key = "hydra.launcher.ray.init"
    extras = {"cpu": 1, "labels": init.get("labels"), "resources": init.get("resources")}
    [machine] = read_cluster({"emulate": [extras]}).emulate
    return Limits(
        cpu=values.optional(values.whole, f"{key}.num_cpus", init.get("num_cpus"), least=1),
        gpus=values.optional(values.whole, f"{key}.num_gpus", init.get("num_gpus")),
        labels=machine.labels,
        resources=machine.resources,
    )
