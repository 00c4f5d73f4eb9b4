"""What a job runs: joins the sweep with what Slurm has given it, and ends when the sweep does."""

import contextlib
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from hetero.cards.nvml import Card, detect_cards, refuse_to_declare
from hetero.cluster.local.embedded import PRIVATE, Host
from hetero.cluster.local.host import STOP
from hetero.cluster.network import check_address
from hetero.cluster.providers.slurm import commands
from hetero.config.cluster import Machine
from hetero.errors import UsageError
from hetero.node.machine import JOB_END_VARIABLE, machine_name
from hetero.own_code import TEMPLATE_MODULE
from hetero.placement.capacity.groups import describe_nodes
from hetero.placement.capacity.nodes import POOL_LABEL, Lease, Node, divide

# Slurm kills a job 30 s after its SIGTERM, unless a site has changed that.
_LINGER_SECONDS = 25
# From the last rank's end, for its result to reach the driver.
_FLUSH_SECONDS = 1.5
_LOOK_SECONDS = 5
_SILENT_SECONDS = 60
_IDLE_STEP = ("srun", "--job-name=grace", "--ntasks=1", "--mpi=none", "sleep", str(2**31 - 1))
_NO_GRACE = "A preemption's grace time can't be used"


class JobEnd:
    """Learns that Slurm is ending this job, and sets the mark that the node's agent looks for.

    A preempted job may have a grace time. The SIGTERM at its start goes only to the job's steps,
    and this process gets one at its end. So an idle step is kept, whose death is the news.
    """

    def __init__(self, mark: Path) -> None:
        self.mark = mark
        # When to leave, even if trials still run.
        self.deadline = math.inf
        self._step: subprocess.Popen[bytes] | None = None
        signal.signal(signal.SIGTERM, self._on_sigterm)
        # A trial's own srun can then use all of the job. Slurm before 20.11 refuses the option.
        environment = {**os.environ, "SLURM_OVERLAP": "1"}
        # Its words at the job's end would push a failure's from the end of the log.
        quiet = subprocess.DEVNULL
        try:
            self._step = subprocess.Popen(_IDLE_STEP, stdin=quiet, stderr=quiet, env=environment)
        except OSError as error:
            print(f"{_NO_GRACE}: {error}", flush=True)

    def check(self) -> bool:
        """Sets the mark if it is due, and says whether the job is ending."""
        if self._step and self._step.poll() is not None:
            status = self._step.returncode
            self._step = None
            if status == 128 + signal.SIGTERM:
                self.mark.touch()
            elif not self.mark.exists():
                print(f"{_NO_GRACE}: srun has ended with status {status}", flush=True)
        return self.mark.exists()

    def _on_sigterm(self, *_: object) -> None:
        self.deadline = min(self.deadline, time.monotonic() + _LINGER_SECONDS)
        self.mark.touch()


def main() -> None:
    head, pool, model = sys.argv[1:]
    os.environ.update(PRIVATE)
    try:
        own = check_address(head)
    except UsageError as error:
        raise UsageError(
            f"{machine_name()} can't reach the sweep's head at {head}: "
            f"{str(error).splitlines()[0]}\nIf the sweep still runs, set the group's slurm.head "
            "to an address of its machine that compute nodes can reach."
        ) from None
    folder = Path(tempfile.mkdtemp(prefix="hetero-job-"))
    try:
        nodes = _nodes(pool, model)
        end = JobEnd(folder / "ending")
        network = {"ip": own, "join": head}
        host = Host(nodes, folder / "ray.log", {JOB_END_VARIABLE: str(end.mark)}, network=network)
        host.address()
        host.stay()
        print(f"Joined {head}: {describe_nodes(nodes)}.", flush=True)
        print(f"Leaving: {_serve(host, head, end)}.", flush=True)
        host.process.send_signal(STOP)
        host.process.wait()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _nodes(pool: str, model: str) -> list[Node]:
    """The Ray nodes that are made of what Slurm has given this job."""
    job = os.environ["SLURM_JOB_ID"]
    # A job that Slurm has given no card has no mask either, and must take none.
    mask = os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
    given = [card for card in mask.split(",") if card not in ("", "NoDevFiles")]
    real = detect_cards() if given else []
    if given and not real:
        refuse_to_declare(f"Slurm has given this job GPUs on {machine_name()}")
    cards = real or [Card(name, model) for name in given]
    cores = int(os.environ["SLURM_CPUS_ON_NODE"])
    memory = job_memory(os.environ, cores, len(given)) or psutil.virtual_memory().total
    models = tuple(card.model for card in cards)
    labels = ((POOL_LABEL, pool),)
    machine = Machine(cores, models, memory, labels)
    # Two jobs on one host may both call their card 0, so each is a machine of its own.
    name = f"{machine_name()[:40]}.{job}"
    sizes = {card.model: card.memory for card in cards if card.memory}
    ids = [card.id for card in cards]
    lease = _lease(job)
    nodes = divide(name, machine, ids, (), declared=not real, card_memory=sizes)
    return [replace(node, lease=lease) for node in nodes]


def job_memory(variables: Mapping[str, str], cores: int, cards: int) -> int:
    """The bytes that Slurm has given the job, in one of three ways. 0: all of the host's."""
    units = {"SLURM_MEM_PER_NODE": 1, "SLURM_MEM_PER_GPU": cards, "SLURM_MEM_PER_CPU": cores}
    given = (int(variables.get(name, 0)) * count for name, count in units.items())
    return next(filter(None, given), 0) << 20


def _lease(job: str) -> Lease:
    began = float(os.environ.get("HETERO_JOB_BEGAN", time.time()))
    left = math.inf
    with contextlib.suppress(commands.CommandError):  # then the limit comes as a preemption does
        left = commands.seconds_left(job)
    return Lease(job, machine_name(), began, time.time() + left)


def _serve(host: Host, head: str, end: JobEnd) -> str:
    """Waits until the job is to end, and gives the reason."""
    answered = looked = time.monotonic()
    while not end.check() or (_has_ranks(host) and time.monotonic() < end.deadline):
        if host.process.poll() is not None:
            return "Ray has ended here"
        if time.monotonic() > looked + _LOOK_SECONDS:
            name, _, port = head.rpartition(":")
            looked = time.monotonic()
            try:
                socket.create_connection((name, int(port)), _LOOK_SECONDS).close()
                answered = looked
            except OSError as error:
                if isinstance(error, ConnectionRefusedError) or looked > answered + _SILENT_SECONDS:
                    return "the sweep has gone"
        time.sleep(0.2)
    time.sleep(_FLUSH_SECONDS)
    return "the job is cancelled, preempted or at its limit"


def _has_ranks(host: Host) -> bool:
    """Whether any rank runs here. A rank's supervisor is a fork of a template."""
    forks = set()
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(host.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if TEMPLATE_MODULE in process.cmdline():
                    forks.add((process.pid, process.ppid()))
    return any(parent in {pid for pid, _ in forks} for _, parent in forks)


if __name__ == "__main__":
    try:
        main()
    except UsageError as error:
        sys.exit(f"hetero: {error}")
