"""The provider of the groups with `slurm`. It runs the `Supply` against a real Slurm."""

import contextlib
import math
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from hetero.cluster.local.embedded import EmbeddedRay, python_path
from hetero.cluster.providers.slurm import commands, janitor, refusals
from hetero.cluster.providers.slurm.script import FOLDER, BatchScript, batch_script, job_name
from hetero.cluster.providers.slurm.supply import BatchJob, JobStage, JobStatus, RefusalKind, Supply
from hetero.config.cluster import Group
from hetero.engine.backend import BackendEvent, ReturnReason
from hetero.errors import UsageError
from hetero.node.info import AgentSpec
from hetero.node.pool import NodePool
from hetero.placement.capacity.groups import describe_nodes, describe_size
from hetero.placement.capacity.nodes import Node
from hetero.worker.script.script_state import Program

# squeue is asked only while a job has yet to join, and ever more rarely while nothing changes.
_FIRST_POLL = 10.0
_LAST_POLL = 60.0
_LOG_LINES = 5
_CLOSE_SECONDS = 20


# A command's future, and who is to get its answer or its error.
_OpenCall = tuple[Future[Any], Callable[[Any], None], Callable[[BaseException], None]]


class SlurmProvider:
    """The `Provider` whose nodes are SLURM jobs. They join a Ray that hetero starts here."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = [group for group in groups if group.slurm]
        self._warnings: list[str] = []

    def check(self, starts_ray: bool) -> None:
        # The settings refuse `cluster.address`, but a launcher's keys can name a Ray too.
        if not starts_ray:
            raise UsageError(
                f"cluster.groups.{self.groups[0].name} has slurm, whose jobs join a Ray that "
                "hetero starts on this machine. Set hydra.launcher.ray.init.address to null."
            )

    def describe(self, folder: Path, program: Program) -> list[str]:
        name = _job_name(program, "LAUNCHID")
        lines = []
        for group in self.groups:
            script = batch_script(group, name, folder, program.cwd, "HEAD:PORT")
            lines.append(f"The batch script of group {group.name}:")
            lines += [f"  {line}" for line in script.text.splitlines()]
        return lines

    def prepare(self, folder: Path) -> str:
        for group in self.groups:
            warning = refusals.check(group, batch_script(group, "hetero", folder, "/", ""))
            if warning:
                self._warnings.append(warning)
        return commands.head_address(self.groups)

    def start(
        self, pool: NodePool, spec: AgentSpec, own_ray: EmbeddedRay | None
    ) -> "SlurmSupplier":
        assert own_ray
        return SlurmSupplier(self.groups, pool, spec, own_ray, self._warnings)


class SlurmSupplier:
    """Submits and cancels the `Supply`'s jobs in a thread, and tells it what becomes of them."""

    def __init__(
        self,
        groups: Sequence[Group],
        pool: NodePool,
        spec: AgentSpec,
        own_ray: EmbeddedRay,
        warnings: Sequence[str],
    ) -> None:
        self._supply = Supply(groups, self)
        for warning in warnings:
            self._supply.warn(warning)
        self._pool = pool
        self._name = _job_name(spec.program, spec.launch)
        self._sweep = Path(spec.sweep)
        self._folder = self._sweep / FOLDER
        self._cwd = spec.program.cwd
        self._head = own_ray.address()
        # With the head's token, which reaches a job in no other way.
        self._environment = {
            **commands.job_environment(spec.environment),
            **own_ray.environment,
            "PYTHONPATH": python_path(),
        }
        self._thread = ThreadPoolExecutor(1)
        self._calls: deque[_OpenCall] = deque()
        self._pause = _FIRST_POLL
        self._poll_at = math.inf
        # An sbatch got no answer, so Slurm may have a job that the `Supply` doesn't know.
        self._is_in_doubt = False
        self._folder.mkdir(exist_ok=True)
        with contextlib.suppress(commands.CommandError, OSError):  # they end by themselves too
            janitor.clear_earlier(self._folder)
        self._janitor, self._ids = janitor.start(self._folder, self._name)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        self._supply.want(workers)

    def withdraw(self) -> None:
        """Its jobs keep their places in Slurm's queue for the next loop, or until `close`."""

    def repeat_events(self) -> None:
        self._supply.repeat()

    def poll(self, in_use: set[str]) -> list[BackendEvent]:
        now = time.monotonic()
        while self._calls and self._calls[0][0].done():
            future, answered, refused = self._calls.popleft()
            error = future.exception()
            if error:
                refused(error)
            else:
                answered(future.result())
        self._follow_nodes(in_use, now)
        self._supply.step(now, trials_run=bool(in_use))
        unjoined = [job for job in self._supply.jobs if job.id and job.is_coming]
        if unjoined and now >= self._poll_at:
            self._poll_at = math.inf
            seen = partial(self._seen, unjoined)
            self._call(partial(commands.queue, self._name), seen, lambda _: seen(None))
        return self._supply.take_events()

    def give_back(self, node: Node, why: ReturnReason) -> None:
        if not node.lease:
            return
        job = self._supply.find(node.lease.job)
        if job:
            self._supply.give_back(job, node.lease, why, time.monotonic())

    def submit(self, job: BatchJob, excluded: frozenset[str]) -> None:
        def submitted(job_id: str) -> None:
            self._supply.submitted(job, job_id, time.monotonic())
            self._pause = _FIRST_POLL
            self._poll_at = min(self._poll_at, time.monotonic() + _FIRST_POLL)

        def refused(error: BaseException) -> None:
            refusal = refusals.read_refusal(job.group, error)
            if refusal.kind is RefusalKind.NO_ANSWER:
                self._is_in_doubt = True
            self._supply.refused(job, refusal, time.monotonic())

        script = batch_script(job.group, self._name, self._sweep, self._cwd, self._head, excluded)
        self._call(partial(self._sbatch, script, self._is_in_doubt), submitted, refused)
        self._is_in_doubt = False

    def cancel(self, job: BatchJob) -> None:
        """If this fails, the janitor tries again at the end."""
        self._thread.submit(commands.cancel, self._name, [job.id])

    def describe_log(self, job: BatchJob) -> str:
        log = self._folder / f"{job.id}.log"
        try:
            lines = log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:]
        except OSError:
            return f"It wrote no {log}. Compute nodes must see the sweep's folder."
        return "\n  ".join([f"The end of {log}:", *(lines or ["(it is empty)"])])

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._janitor.communicate(timeout=_CLOSE_SECONDS)

    def _sbatch(self, script: BatchScript, is_in_doubt: bool) -> str:
        assert self._janitor.stdin
        if is_in_doubt:
            commands.cancel_unknown(self._name, self._ids)
        return commands.submit(script, self._environment, self._ids, self._janitor.stdin.fileno())

    def _call(
        self,
        call: Callable[[], object],
        answered: Callable[[Any], None],
        refused: Callable[[BaseException], None],
    ) -> None:
        self._calls.append((self._thread.submit(call), answered, refused))

    def _follow_nodes(self, in_use: set[str], now: float) -> None:
        by_job: dict[str, list[Node]] = {}
        for node in self._pool.known.values():
            if node.lease:
                by_job.setdefault(node.lease.job, []).append(node)
        for job in self._supply.jobs:
            nodes = by_job.get(job.id, [])
            if nodes and nodes[0].lease:
                self._supply.joined(job, nodes[0].lease, now)
            if job.stage in (JobStage.JOINED, JobStage.LEAVING) and not nodes:
                self._lost(job, now)
            elif job.stage is JobStage.JOINED:
                self._check_use(job, nodes, in_use, now)

    def _lost(self, job: BatchJob, now: float) -> None:
        if job.is_usable or job.stage is JobStage.LEAVING:
            if job.stage is JobStage.JOINED:
                self.cancel(job)  # it may only be cut off
            self._supply.ended(job, "its node has gone")
        else:
            self._supply.failed(job, f"ended as it joined. {self.describe_log(job)}", now)

    def _check_use(self, job: BatchJob, nodes: list[Node], in_use: set[str], now: float) -> None:
        """The loop gives its nodes back, but doesn't have those that the pool has left out."""
        if not job.is_usable and any(self._pool.has_warmed(node.id) for node in nodes):
            self._supply.became_usable(job)
        if not any(self._pool.keeps(node.id) or node.id in in_use for node in nodes):
            memory = describe_size(sum(node.memory for node in nodes))
            what = f"can't serve it. It has {describe_nodes(nodes)}, and {memory} of memory."
            self._supply.failed(job, what, now)

    def _seen(self, jobs: list[BatchJob], listed: dict[str, JobStatus] | None) -> None:
        """Takes in what squeue has listed for the jobs that have yet to join. None: it failed."""
        now = time.monotonic()
        self._poll_at = now + self._pause
        self._pause = min(1.5 * self._pause, _LAST_POLL)
        if listed is None:
            return
        for job in jobs:
            if job.is_coming and job in self._supply.jobs:
                self._supply.listed(job, listed.get(job.id, JobStatus("no longer listed")), now)


def _job_name(program: Program, launch: str) -> str:
    return job_name(Path(program.script or "sweep").stem, launch)
