"""A group's batch script. Only `setup` is shell; all else from the config stays text."""

import math
import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hetero.config.schema import Group
from hetero.config.slurm import OPTIONS
from hetero.placement.capacity.nodes import pool_of

FOLDER = "slurm"


@dataclass(frozen=True)
class Script:
    # They are on the command line too, where they win over SBATCH_* variables.
    options: tuple[str, ...]
    text: str


def job_name(app: str, launch: str) -> str:
    return f"{re.sub('[^A-Za-z0-9_.]+', '-', app)[:30]}-hetero-{launch[:8]}"


def batch_script(
    group: Group, name: str, sweep: Path, cwd: str, head: str, excluded: Collection[str] = ()
) -> Script:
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
    return Script(options, "\n".join(lines) + "\n")


def _options(group: Group, name: str, sweep: Path, excluded: Collection[str]) -> tuple[str, ...]:
    slurm = group.slurm
    assert slurm
    keys = {key: getattr(slurm, key) for key in OPTIONS}
    keys["memory"] = slurm.memory and f"{slurm.memory >> 20}M"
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


def _quoted(option: str) -> str:
    """For sbatch, which reads these lines itself. To the shell they are comments."""
    name, equals, value = option.partition("=")
    if re.fullmatch(r"[\w@%+=:,./-]*", value):
        return option
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", " ").replace("\r", " ")
    return f'{name}{equals}"{escaped}"'
