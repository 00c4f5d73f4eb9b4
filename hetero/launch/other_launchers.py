"""Reads the keys of Hydra's Ray and submitit launchers as a cluster, and refuses others."""

from dataclasses import dataclass, field, replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config import values
from hetero.config.cluster import Cluster, Limits, read_cluster
from hetero.config.settings import Settings
from hetero.config.slurm import OPTIONS
from hetero.config.space.composing import read
from hetero.errors import UsageError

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

# Of hydra-submitit-launcher.
_SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
_RENAMED = {"cpus_per_task": "cpus", "array_parallelism": "jobs"}
_SAME = ("partition", "account", "qos", "constraint", "gres", "setup")
_AS_OPTIONS = (
    *("comment", "exclude", "gpus_per_node", "gpus_per_task", "cpus_per_gpu"),
    *("mem_per_gpu", "mem_per_cpu"),
)
# What a bare number means to sbatch.
_SBATCH_UNITS = {"time": "m", "memory": "MiB"}
_GANGS = "set hydra.sweeper.resources.workers for a trial of several processes"
_LIMITS = "trials save before a job's limit, and a new job takes its place"
# Each with its default, which may stay.
_NO_MEANING = {
    "submitit_folder": ("${hydra.sweep.dir}/.submitit/%j", "logs are in the sweep's folder"),
    "name": ("${hydra.job.name}", "jobs are named after hydra.job.name"),
    "stderr_to_stdout": (False, "a trial's two streams always go to its stdout.log"),
    "nodes": (1, _GANGS),
    "tasks_per_node": (1, _GANGS),
    "signal_delay_s": (120, _LIMITS),
    "max_num_timeout": (0, _LIMITS),
    "srun_args": (None, "hetero doesn't use srun"),
    "python": (None, "jobs run the launch's own Python"),
}


@dataclass(frozen=True)
class ClusterSetup:
    """Where trials run, and the arguments that the driver passes to `ray.init`."""

    cluster: Cluster
    ray_init: dict[str, Any] = field(default_factory=dict)


def adopt_launcher(config: DictConfig, cluster: Cluster) -> ClusterSetup:
    """The cluster of a sweep, with what its launcher's keys say about it.

    The sweeper runs trials itself, so a launcher can at most tell it where.
    """
    target = "BasicLauncher"
    if config.hydra.launcher:
        target = str(config.hydra.launcher.get("_target_"))
    name = target.rpartition(".")[2]
    if name == "BasicLauncher":
        return ClusterSetup(cluster)
    if target == _SUBMITIT:
        return ClusterSetup(_adopt_submitit_keys(config, cluster))
    if name == "HeteroLauncher":
        for key in ("resources", "n_jobs", "preload"):
            if read(config, f"hydra.launcher.{key}") != Settings.KEYS[key].typed_default:
                raise UsageError(
                    f"hydra.launcher.{key} is set, but the hetero sweeper starts trials itself. "
                    f"Set hydra.sweeper.{key} instead."
                )
        if cluster == Cluster():
            cluster = read_cluster(read(config, "hydra.launcher.cluster"))
    if name in ("RayLauncher", "HeteroLauncher"):
        return adopt_ray_keys(read(config, "hydra.launcher.ray"), cluster)
    chosen = config.hydra.runtime.choices.get("hydra/launcher") or name
    raise UsageError(
        f"hydra/launcher is '{chosen}', but the hetero sweeper starts trials itself, on Ray, and "
        "can't hand them to that launcher. Add hydra/launcher=basic. To use SLURM, give a "
        "group slurm keys; to use other machines, set cluster.address."
    )


def adopt_ray_keys(raw: Any, cluster: Cluster) -> ClusterSetup:
    """Adds `ray.init` and `ray.remote` to the cluster. What `cluster` says itself wins."""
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
    return ClusterSetup(cluster, {key: init[key] for key in _DRIVER_KEYS if key in init})


def _given(
    key: str, raw: Any, known: tuple[str, ...], ignored: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The keys that are set. A 0 counts as set, and any other empty value doesn't."""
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


def _adopt_submitit_keys(config: DictConfig, cluster: Cluster) -> Cluster:
    """Reads the keys of hydra-submitit-launcher as one group, whose jobs hold one worker each."""
    if cluster.groups or cluster.address or cluster.emulate:
        raise UsageError(
            "Both hydra/launcher=submitit_slurm and hydra.sweeper.cluster say where trials run. "
            "Add hydra/launcher=basic, or take the cluster's keys out."
        )
    raw: Any = OmegaConf.to_container(config.hydra.launcher)
    for name, (default, why) in _NO_MEANING.items():
        if raw.pop(name, None) not in (default, None, []):
            raise UsageError(
                f"hydra.launcher.{name} has no meaning under the hetero sweeper: {why}. Remove it."
            )
    others = ("_target_", "timeout_min", "mem_gb", "additional_parameters")
    values.section("hydra.launcher", raw, (*_RENAMED, *_SAME, *_AS_OPTIONS, *others))
    given = {name: read(config, f"hydra.launcher.{name}") for name in raw}
    given = {name: value for name, value in given.items() if value is not None}
    slurm = _slurm(given)
    try:
        [group] = read_cluster({"groups": {"slurm": {"slurm": slurm}}}).groups
    except UsageError as error:
        raise UsageError(f"hydra.launcher, which is read as the group slurm: {error}") from None
    assert group.slurm and group.slurm.cpus
    return replace(cluster, groups=(replace(group, gpu=group.slurm.cards, cpu=group.slurm.cpus),))


def _slurm(given: dict[str, Any]) -> dict[str, Any]:
    slurm = {_RENAMED.get(name, name): given[name] for name in (*_SAME, *_RENAMED) if name in given}
    if "timeout_min" in given:
        slurm["time"] = f"{given['timeout_min']}m"
    if given.get("mem_gb"):
        slurm["memory"] = f"{given['mem_gb']}GiB"
    options = {name: given[name] for name in _AS_OPTIONS if given.get(name)}
    keys = {option: key for key, option in OPTIONS.items()}
    for name, value in (given.get("additional_parameters") or {}).items():
        own = keys.get(name.replace("_", "-"))
        if not own:
            options[name] = value
        elif own in _SBATCH_UNITS and str(value).isdigit():
            slurm[own] = f"{value}{_SBATCH_UNITS[own]}"
        else:
            slurm[own] = value
    return {**slurm, "options": options}
