"""Reads the keys of hydra-submitit-launcher as one group, whose jobs hold one worker each."""

from dataclasses import replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config import values
from hetero.config.cluster import read_cluster
from hetero.config.schema import Cluster
from hetero.config.slurm import OPTIONS
from hetero.config.space.composing import read
from hetero.errors import UsageError

TARGET = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
_RENAMED = {"cpus_per_task": "cpus", "array_parallelism": "jobs"}
_SAME = ("partition", "account", "qos", "constraint", "gres", "setup")
_AS_OPTIONS = (
    *("comment", "exclude", "gpus_per_node", "gpus_per_task", "cpus_per_gpu"),
    *("mem_per_gpu", "mem_per_cpu"),
)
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


def adopt_submitit_keys(config: DictConfig, cluster: Cluster) -> Cluster:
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
    except UsageError as refusal:
        raise UsageError(f"hydra.launcher, which is read as the group slurm: {refusal}") from None
    assert group.slurm and group.slurm.cpus
    return replace(cluster, groups=(replace(group, gpu=group.slurm.cards, cpu=group.slurm.cpus),))


def _slurm(given: dict[str, Any]) -> dict[str, Any]:
    slurm = {_RENAMED.get(name, name): given[name] for name in (*_SAME, *_RENAMED) if name in given}
    slurm |= {"time": f"{given['timeout_min']}m"} if "timeout_min" in given else {}
    slurm |= {"memory": f"{given['mem_gb']}GiB"} if given.get("mem_gb") else {}
    options = {name: given[name] for name in _AS_OPTIONS if given.get(name)}
    keys = {option: key for key, option in OPTIONS.items()}
    for name, value in (given.get("additional_parameters") or {}).items():
        own = keys.get(name.replace("_", "-"))
        # For sbatch, bare numbers are minutes and megabytes.
        unit = {"time": "m", "memory": "MiB"}.get(own or "", "") * str(value).isdigit()
        (slurm if own else options)[own or name] = f"{value}{unit}" if unit else value
    return {**slurm, "options": options}
