"""Writes a group's batch script."""

import math
import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hetero.config.cluster import Group
from hetero.config.slurm import OPTIONS
from hetero.placement.capacity.nodes import pool_of

FOLDER = "slurm"
# For what a job runs beside its workers: Ray, the agent and the template.
_NODE_MEMORY = 2 << 30
# sbatch refuses --mem beside either.
_MEMORY_OPTIONS = {"mem-per-cpu", "mem-per-gpu"}


@dataclass(frozen=True)
class BatchScript:
    """What is given to sbatch for one job."""

    # They are on the command line too, where they win over SBATCH_* variables.
    options: tuple[str, ...]
    text: str


def job_name(app: str, launch: str) -> str:
    return f"{re.sub('[^A-Za-z0-9_.]+', '-', app)[:30]}-hetero-{launch[:8]}"


def batch_script(
    group: Group, name: str, sweep: Path, cwd: str, head: str, excluded: Collection[str] = ()
) -> BatchScript:
    """A group's batch script. Only `setup` is shell; all else from the config stays text."""
    options = _options(group, name, sweep, excluded)
    node = [sys.executable, "-m", "hetero.cluster.providers.slurm.node", head, pool_of(group)]
    assert group.slurm
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_quoted(option)}" for option in options),
        "export HETERO_JOB_BEGAN=$(date +%s)",
        f"cd {shlex.quote(cwd)}",
        *group.slurm.setup,
        # Not from the project's folder, where a `random.py` would shadow the library's.
        "cd /",
        f"exec {shlex.join([*node, group.accelerator_type or 'GPU'])}",
    ]
    return BatchScript(options, "\n".join(lines) + "\n")


def _options(group: Group, name: str, sweep: Path, excluded: Collection[str]) -> tuple[str, ...]:
    slurm = group.slurm
    assert slurm
    keys = {key: getattr(slurm, key) for key in OPTIONS}
    memory = slurm.memory or _memory_for_workers(group)
    keys["memory"] = memory and f"{memory >> 20}M"
    keys["time"] = slurm.time and math.ceil(slurm.time / 60)
    others = dict(slurm.options)
    if "cpus-per-gpu" in others:
        del keys["cpus"]  # sbatch refuses the two together
    if excluded:
        others["exclude"] = ",".join(filter(None, [others.get("exclude"), *sorted(excluded)]))
    log = str(sweep / FOLDER).replace("%", "%%") + "/%j.log"
    own = {"job-name": name, "nodes": 1, "ntasks": 1, "output": log, "export": "ALL"}
    given = {OPTIONS[key]: value for key, value in keys.items() if value}
    named = {**given, **others, **own, "no-requeue": None}
    return tuple(f"--{k}" if value is None else f"--{k}={value}" for k, value in named.items())


def _memory_for_workers(group: Group) -> int | None:
    """What a job needs if the group says what a worker takes. None leaves it to the site."""
    assert group.slurm
    if not group.memory or _MEMORY_OPTIONS & dict(group.slurm.options).keys():
        return None
    workers = min(group.workers_per_node, group.slots or group.workers_per_node)
    return workers * group.memory + _NODE_MEMORY


def _quoted(option: str) -> str:
    """Quotes for sbatch, which reads these lines itself. To the shell they are comments."""
    name, equals, value = option.partition("=")
    if re.fullmatch(r"[\w@%+=:,./-]*", value):
        return option
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", " ").replace("\r", " ")
    return f'{name}{equals}"{escaped}"'
