"""Calls Slurm's own commands, and reads their output."""

import contextlib
import ipaddress
import math
import os
import re
import socket
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from hetero.cluster.network import addresses, main_address
from hetero.cluster.providers.slurm.script import BatchScript
from hetero.cluster.providers.slurm.supply import JobStatus
from hetero.config.cluster import Group
from hetero.errors import UsageError

_SECONDS = 120
# Those of a job that the driver may itself be in, and defaults that would hide jobs or prompt.
_NOT_PASSED_ON = re.compile(
    r"SLURM(?!_CONF|_JWT|_CLUSTERS)|SRUN_|SQUEUE_|SCANCEL_|SINFO_"
    r"|SBATCH_(ARRAY_INX|WAIT|ERROR|SIGNAL)$"
    r"|RAY_(?!TMPDIR)|(CUDA|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$"
)
# Most sites take a job that is longer than they allow, and keep it pending for ever.
_TOO_LONG = ("PartitionTimeLimit", "MaxWallDurationPerJobLimit")
# As sinfo calls them. Any other word or sign is of a node that takes no job for now.
_IN_SERVICE = {"idle", "planned", "mixed", "mixed-", "allocated", "allocated+", "completing"}


class CommandError(Exception):
    """One of Slurm's commands has failed. Its text is what the command has said."""


class NoAnswerError(CommandError):
    """The command can't be run, or hasn't ended in time."""


def job_environment(driver: Mapping[str, str]) -> dict[str, str]:
    """The driver's variables that jobs and Slurm's commands get."""
    return {name: value for name, value in driver.items() if not _NOT_PASSED_ON.match(name)}


def try_out(script: BatchScript) -> None:
    """Asks whether Slurm could run the job on the nodes that are in service. Submits nothing."""
    _run(["sbatch", "--test-only", *script.options], script.text)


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


def queue(name: str) -> dict[str, JobStatus]:
    """This user's jobs of that name, by id."""
    # Without --all, only root would see the jobs in a hidden partition.
    options = ["--noheader", "--all", "--states=all", "--format=%i|%T|%P|%l|%r"]
    rows = (line.split("|", 4) for line in _run(["squeue", *options, *_own(name)]).splitlines())
    found = {}
    for job, state, partitions, limit, reason in (row for row in rows if len(row) == 5):
        reason = reason.strip()
        is_too_long = reason.endswith(_TOO_LONG) and _fits_none(partitions, _seconds(limit))
        found[job.strip()] = JobStatus(state, "" if reason == "None" else reason, is_too_long)
    return found


def _fits_none(partitions: str, seconds: float) -> bool:
    """Whether a job that Slurm calls too long is so for each of its partitions.

    A job has one reason, which is that of the partition that Slurm has looked at last.
    """
    if "," not in partitions:
        return True
    limits = _sinfo(partitions, "%l")
    return bool(limits) and all(_seconds(limit) < seconds for limit in limits)


def all_nodes_serve(partitions: str | None) -> bool:
    """Whether it is known that no node is down, drained or otherwise out of service."""
    states = _sinfo(partitions, "%T")
    return bool(states) and states <= _IN_SERVICE


def _sinfo(partitions: str | None, field: str) -> set[str]:
    """The field's values in those partitions, or in all. Empty if sinfo can't say."""
    where = f"--partition={partitions}" if partitions else "--all"
    try:
        return set(_run(["sinfo", "--noheader", where, f"--format={field}"]).split())
    except CommandError:
        return set()


def cancel(name: str, ids: Sequence[str]) -> None:
    """Cancels jobs by id. With the name, an id that has since gone to another job is spared."""
    if not ids:
        return
    try:
        _run(["scancel", "--quiet", *_own(name), *ids])
    except CommandError as error:
        if str(error):  # it fails without a word if one of the jobs has already ended
            raise


def cancel_unknown(name: str, ids: Path) -> None:
    """Cancels the launch's jobs that aren't in `ids`: Slurm took them, but its answer was lost."""
    cancel(name, sorted(queue(name).keys() - submitted(ids)))


def seconds_left(job: str) -> float:
    return _seconds(_run(["squeue", "--noheader", "--all", f"--jobs={job}", "--format=%L"]))


def _seconds(text: str) -> float:
    """Reads a time as Slurm prints it. A word, such as UNLIMITED, is no limit."""
    if not re.fullmatch(r"(\d+-)?(\d+:)?\d+:\d+", text.strip()):
        return math.inf
    parts = reversed(re.split("[-:]", text))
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
