"""Writes a group's batch script, and calls Slurm's own commands."""

import contextlib
import ipaddress
import math
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hetero.cluster.network import addresses, main_address
from hetero.config.cluster import Group
from hetero.config.slurm import OPTIONS
from hetero.errors import UsageError
from hetero.placement.capacity.nodes import pool_of

FOLDER = "slurm"
_SECONDS = 120
# Those of a job that the driver may itself be in, and defaults that would hide jobs or prompt.
_NOT_PASSED_ON = re.compile(
    r"SLURM(?!_CONF|_JWT|_CLUSTERS)|SRUN_|SQUEUE_|SCANCEL_|SBATCH_(ARRAY_INX|WAIT|ERROR|SIGNAL)$"
    r"|RAY_(?!TMPDIR)|(CUDA|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$"
)
# By what sbatch says, the keys to look at.
_KEYS = {
    "account": "account",
    "qos": "qos",
    "time limit|walltime|maxwall": "time",
    "partition": "partition",
    "gres|generic resource": "gres",
    "feature": "constraint",
    "memory": "memory",
    "cpu|processors": "cpus",
    "node configuration": "gres, cpus, memory or constraint",
}
_TOO_MANY_JOBS = re.compile("MaxSubmitJob")
_NO_CONTROLLER = re.compile("configuration source|contact slurm controller")
_ELSEWHERE = "Run the command on a login node, or choose a cluster without slurm."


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
    """Quotes for sbatch, which reads these lines itself. To the shell they are comments."""
    name, equals, value = option.partition("=")
    if re.fullmatch(r"[\w@%+=:,./-]*", value):
        return option
    escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", " ").replace("\r", " ")
    return f'{name}{equals}"{escaped}"'


class CommandError(Exception):
    """One of Slurm's commands has failed. Its text is what the command has said."""


class NoAnswerError(CommandError):
    """The command can't be run, or hasn't ended in time."""


def job_environment(driver: Mapping[str, str]) -> dict[str, str]:
    """The driver's variables that jobs and Slurm's commands get."""
    return {name: value for name, value in driver.items() if not _NOT_PASSED_ON.match(name)}


def check(group: Group, script: BatchScript) -> None:
    """Asks whether Slurm would take the job, and submits nothing."""
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
        raise UsageError(
            f"cluster.groups.{group.name} has slurm, but sbatch, squeue and scancel aren't all on "
            f"this machine's PATH. {_ELSEWHERE}"
        )
    try:
        _run(["sbatch", "--test-only", *script.options], script.text)
    except CommandError as error:
        if not _TOO_MANY_JOBS.search(str(error)):
            raise UsageError(describe_refusal(group, error)) from None


def describe_refusal(group: Group, error: BaseException) -> str:
    """Why a job wasn't submitted, and which key to change. sbatch says it only in words."""
    said = str(error)
    if isinstance(error, NoAnswerError) or _NO_CONTROLLER.search(said):
        return f"Slurm can't be reached for the jobs of group {group.name}: {said}\n{_ELSEWHERE}"
    found = (key for words, key in _KEYS.items() if re.search(words, said, re.IGNORECASE))
    key = "jobs" if _TOO_MANY_JOBS.search(said) else next(found, "options")
    return (
        f"sbatch refuses the jobs of group {group.name}: {said}\n"
        f"Change cluster.groups.{group.name}.slurm.{key}."
    )


def submit(script: BatchScript, environment: Mapping[str, str], ids: Path, hold: int) -> str:
    """Submits a job, and gives its id.

    sbatch adds the id to `ids` itself, and keeps `hold` open, in case the driver dies now.
    """
    with ids.open("a+") as file:
        before = file.tell()
        _run(["sbatch", "--parsable", *script.options], script.text, environment, file, (hold,))
        file.seek(before)
        said = file.read()
    if not _ids_in(said):
        raise CommandError(f"it gave no job's id, but {said!r}")
    return _ids_in(said)[-1]


def submitted(ids: Path) -> list[str]:
    return _ids_in(ids.read_text()) if ids.exists() else []


def queue(name: str) -> dict[str, tuple[str, str]]:
    """By id, the state and the reason of this user's jobs of that name."""
    listed = _run(["squeue", "--noheader", "--states=all", "--format=%i|%T|%r", *_own(name)])
    rows = (line.split("|", 2) for line in listed.splitlines())
    return {row[0].strip(): (row[1], row[2].strip()) for row in rows if len(row) == 3}


def cancel(name: str, ids: Sequence[str]) -> None:
    """Cancels jobs by id. With the name, an id that has since gone to another job is spared."""
    if not ids:
        return
    try:
        _run(["scancel", "--quiet", *_own(name), *ids])
    except CommandError as error:
        if str(error):  # it fails without a word if one of the jobs has already ended
            raise


def seconds_left(job: str) -> float:
    left = _run(["squeue", "--noheader", f"--jobs={job}", "--format=%L"]).strip()
    if not re.fullmatch(r"(\d+-)?(\d+:)?\d+:\d+", left):
        return math.inf
    parts = reversed(re.split("[-:]", left))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def head_address(groups: Iterable[Group]) -> str:
    """The address at which compute nodes reach this machine.

    A login node has several. The one that leads to the controller is the cluster's own.
    """
    own = addresses()
    for group in groups:
        if group.slurm and group.slurm.head:
            address = own.get(group.slurm.head, group.slurm.head)
            if address not in own.values():
                has = ", ".join(f"{name} ({found})" for name, found in own.items())
                key = f"cluster.groups.{group.name}.slurm.head"
                raise UsageError(f"{key} is {address}, but this machine has: {has}.")
            return address
    with contextlib.suppress(CommandError, OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        config = _run(["scontrol", "show", "config"])
        for name, address in re.findall(r"SlurmctldHost\[0\]\s*=\s*([^\s(]+)\(?([^\s)]*)", config):
            probe.connect((address or name, 1))  # only looks the route up, and sends nothing
            if not ipaddress.ip_address(probe.getsockname()[0]).is_loopback:
                return str(probe.getsockname()[0])
    return main_address()


def _own(name: str) -> list[str]:
    return [f"--user={os.getuid()}", f"--name={name}"]


def _ids_in(text: str) -> list[str]:
    return re.findall(r"(?m)^(\d+)(?:;.*)?$", text)


def _run(
    command: list[str],
    text: str = "",
    environment: Mapping[str, str] | None = None,
    output: IO[str] | None = None,
    keep_open: tuple[int, ...] = (),
) -> str:
    """Runs a command in a session of its own, so that Ctrl-C doesn't break it off half-way."""
    try:
        done = subprocess.run(
            command,
            input=text,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment or job_environment(os.environ),
            errors="replace",
            timeout=_SECONDS,
            pass_fds=keep_open,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswerError(f"{command[0]} doesn't answer ({type(error).__name__})") from None
    if done.returncode:
        lines = (re.sub(r"^s\w+: (error: )?", "", line) for line in done.stderr.splitlines())
        raise CommandError("; ".join(filter(None, lines)))
    return done.stdout or ""
