"""Decides which jobs to submit and to cancel. It has no clock, and calls no command itself."""

import enum
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hetero.config.schema import Group
from hetero.config.slurm import workers_a_job
from hetero.engine.backend import BackendEvent, JobSeen, NoMoreNodes, Notice, ReturnReason
from hetero.placement.capacity.nodes import Lease

# Demand flickers, and a job that is cancelled loses its place in Slurm's queue.
_SURPLUS_SECONDS = 10
_FIRST_PAUSE = 15
_LONGEST_PAUSE = 600
_MOST_FAILURES = 3
# For a running job's `setup` and Ray's start; and for a cancelled one to be gone.
_JOIN_SECONDS = 900
_LEAVE_SECONDS = 40
_RETURNS = {
    ReturnReason.EXPIRING: "given back near its time limit",
    ReturnReason.ENDING: "cancelled or preempted",
}


class JobStage(enum.Enum):
    SUBMITTING = enum.auto()
    PENDING = enum.auto()
    STARTING = enum.auto()
    JOINED = enum.auto()
    LEAVING = enum.auto()


@dataclass(eq=False)
class BatchJob:
    group: Group
    since: float
    stage: JobStage = JobStage.SUBMITTING
    id: str = ""
    reason: str = ""
    # Some seconds after it has joined. Until then, the loop still asks for the room that it brings.
    is_usable: bool = False

    @property
    def is_coming(self) -> bool:
        return self.stage in (JobStage.SUBMITTING, JobStage.PENDING, JobStage.STARTING)


class JobControl(Protocol):
    def submit(self, job: BatchJob, excluded: frozenset[str]) -> None:
        """Answered by `Supply.submitted` or `Supply.refused`."""

    def cancel(self, job: BatchJob) -> None: ...


@dataclass
class _GroupJobs:
    group: Group
    jobs: list[BatchJob] = field(default_factory=list)
    wanted: int = 0
    surplus_since: float | None = None
    # In a row: the jobs that were refused or never joined, and those that no trial used.
    failures: int = 0
    unused: int = 0
    retry_at: float = 0
    unused_until: float = 0
    is_closed: bool = False
    # The hosts whose node the sweep has left out.
    excluded: frozenset[str] = frozenset()


class Supply:
    def __init__(self, groups: Iterable[Group], control: JobControl) -> None:
        self._pools = {group.name: _GroupJobs(group) for group in groups if group.slurm}
        self._control = control
        self._events = list[BackendEvent]()

    @property
    def jobs(self) -> list[BatchJob]:
        return [job for pool in self._pools.values() for job in pool.jobs]

    def find(self, job_id: str) -> BatchJob | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def take_events(self) -> list[BackendEvent]:
        events = self._events
        self._events = []
        return events

    def repeat(self) -> None:
        """For a new loop, which has heard nothing yet."""
        self._events += [NoMoreNodes(name) for name, pool in self._pools.items() if pool.is_closed]

    def want(self, workers: Mapping[Group, int]) -> None:
        """Workers beyond those that the joined jobs have room for."""
        jobs = Counter[str]()
        for group in (group for group in workers if group.slurm):
            jobs[group.name] += math.ceil(workers[group] / workers_a_job(group))
        for name, pool in self._pools.items():
            pool.wanted = jobs[name]

    def step(self, now: float, trials_run: bool) -> None:
        for pool in self._pools.values():
            for job in list(pool.jobs):
                if job.stage is JobStage.STARTING and now > job.since + _JOIN_SECONDS:
                    self.failed(job, f"hasn't joined in {_JOIN_SECONDS // 60} minutes", now)
                elif job.stage is JobStage.LEAVING and now > job.since + _LEAVE_SECONDS:
                    self.ended(job)
            self._cancel_surplus(pool, now)
            if now >= max(pool.retry_at, pool.unused_until * trials_run) and not pool.is_closed:
                self._submit_lacking(pool, now)

    # What has become of a job.

    def submitted(self, job: BatchJob, job_id: str, now: float) -> None:
        job.id = job_id
        self._enter(job, JobStage.PENDING, now)

    def refused(self, job: BatchJob, text: str, now: float) -> None:
        """Beside other jobs of the group, it may only be one too many."""
        pool = self._pools[job.group.name]
        pool.jobs.remove(job)
        self._count_failure(pool, text, now, may_close=not pool.jobs)

    def waits(self, job: BatchJob, reason: str) -> None:
        if job.stage is JobStage.PENDING and reason != job.reason:
            job.reason = reason
            self._tell(job, "pending")

    def runs(self, job: BatchJob, now: float) -> None:
        if job.stage is JobStage.PENDING:
            job.reason = ""
            self._enter(job, JobStage.STARTING, now)

    def joined(self, job: BatchJob, lease: Lease, now: float) -> None:
        if job.is_coming:
            job.stage = JobStage.JOINED
            job.since = now
            job.reason = ""
            self._tell(job, "running", lease)

    def is_usable(self, job: BatchJob) -> None:
        job.is_usable = True
        self._pools[job.group.name].failures = 0

    def give_back(self, job: BatchJob, lease: Lease, why: ReturnReason, now: float) -> None:
        pool = self._pools[job.group.name]
        pool.unused = pool.unused + 1 if why is ReturnReason.UNUSED else 0
        pool.unused_until = now + _pause(pool.unused) if pool.unused else 0
        pool.excluded |= {lease.host} if why is ReturnReason.BAD else set()
        self._dismiss(job, _RETURNS.get(why, "given back"), now)

    def failed(self, job: BatchJob, what: str, now: float, for_good: bool = False) -> None:
        """Before any trial could run there."""
        pool = self._pools[job.group.name]
        self._control.cancel(job)
        self.ended(job, "failed")
        text = f"Job {job.id} of group {pool.group.name} {what}"
        if for_good:
            self._close(pool, f"{text} No more are submitted.")
        else:
            self._count_failure(pool, text, now)

    def ended(self, job: BatchJob, reason: str = "") -> None:
        job.reason = job.reason if job.stage is JobStage.LEAVING else reason
        self._pools[job.group.name].jobs.remove(job)
        self._tell(job, "ended")

    def _submit_lacking(self, pool: _GroupJobs, now: float) -> None:
        assert pool.group.slurm
        coming = sum(not job.is_usable and job.stage is not JobStage.LEAVING for job in pool.jobs)
        # One sbatch at a time, so that a refusal comes once. After a failure, one job at a time.
        is_busy = any(job.stage is JobStage.SUBMITTING for job in pool.jobs)
        wanted = min(pool.wanted, 1) if pool.failures else pool.wanted
        if coming < wanted and len(pool.jobs) < pool.group.slurm.jobs and not is_busy:
            pool.jobs.append(BatchJob(pool.group, now))
            self._control.submit(pool.jobs[-1], pool.excluded)

    def _cancel_surplus(self, pool: _GroupJobs, now: float) -> None:
        surplus = sum(job.is_coming for job in pool.jobs) - pool.wanted
        if surplus <= 0:
            pool.surplus_since = None
        elif pool.surplus_since is None:
            pool.surplus_since = now
        elif now >= pool.surplus_since + _SURPLUS_SECONDS:
            for job in [job for job in pool.jobs if job.stage is JobStage.PENDING][-surplus:]:
                self._control.cancel(job)
                self.ended(job, "no longer needed")

    def _dismiss(self, job: BatchJob, reason: str, now: float) -> None:
        if job.stage is not JobStage.LEAVING:
            job.stage = JobStage.LEAVING
            job.since = now
            job.reason = reason
            self._control.cancel(job)

    def _count_failure(
        self, pool: _GroupJobs, text: str, now: float, may_close: bool = True
    ) -> None:
        pool.failures += 1
        pool.retry_at = now + _pause(pool.failures) / (3 if may_close else 1)
        if pool.failures == 1:
            self._events.append(Notice(text))
        if may_close and pool.failures >= _MOST_FAILURES:
            name = pool.group.name
            last = f"{pool.failures} jobs of group {name} have failed, so no more are submitted."
            self._close(pool, f"{last}\n{text}")

    def _close(self, pool: _GroupJobs, why: str) -> None:
        if not pool.is_closed:
            pool.is_closed = True
            self._events += [Notice(why), NoMoreNodes(pool.group.name)]

    def _enter(self, job: BatchJob, stage: JobStage, now: float) -> None:
        job.stage = stage
        job.since = now
        self._tell(job, "pending" if stage is JobStage.PENDING else "starting")

    def _tell(self, job: BatchJob, state: str, lease: Lease | None = None) -> None:
        slurm = job.group.slurm
        assert slurm and slurm.cpus
        size = (slurm.cards, slurm.cpus)
        self._events.append(JobSeen(job.id, job.group.name, state, job.reason, *size, lease))


def _pause(times: int) -> float:
    return float(min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(times - 1, 20)))
