"""Decides which jobs to submit and to cancel. It has no clock, and calls no command itself."""

import enum
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hetero.config.cluster import Group
from hetero.engine.backend import BackendEvent, JobSeen, NoMoreNodes, Notice, ReturnReason
from hetero.placement.capacity.nodes import Lease
from hetero.record.statuses import JobState

# Demand flickers, and a job that is cancelled loses its place in Slurm's queue.
_SURPLUS_SECONDS = 10
_FIRST_PAUSE = 15
_LONGEST_PAUSE = 600
# While Slurm takes no job for a reason that passes by itself.
_LONGEST_DEFERRAL = 120
_DEADLOCK_SECONDS = 60
_MOST_FAILURES = 3
# For a running job's `setup` and Ray's start; and for a cancelled one to be gone.
_JOIN_SECONDS = 900
_LEAVE_SECONDS = 40
_RETURNS = {
    ReturnReason.EXPIRING: "given back near its time limit",
    ReturnReason.ENDING: "cancelled or preempted",
}

# Slurm's states. A job is CONFIGURING while its node boots, and Slurm has its own limit for that.
_WAITS = ("PENDING", "CONFIGURING", "SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD")
# These say nothing against the group's script.
_NO_FAULT = ("CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")


@dataclass(frozen=True)
class JobStatus:
    """A job as Slurm lists it."""

    state: str
    reason: str = ""
    # Its time is more than any of its partitions allows.
    is_too_long: bool = False


class RefusalKind(enum.Enum):
    """Why sbatch hasn't taken a job. All but `BAD_JOB` pass with no change to the config."""

    BAD_JOB = enum.auto()
    SUBMIT_LIMIT = enum.auto()
    OUT_OF_SERVICE = enum.auto()
    NO_ANSWER = enum.auto()


@dataclass(frozen=True)
class Refusal:
    """A job that sbatch hasn't taken, with what the user is told of it."""

    kind: RefusalKind
    text: str


class JobStage(enum.Enum):
    """How far a job has come. `JOINED`: its nodes are in Ray. `LEAVING`: it is cancelled."""

    SUBMITTING = enum.auto()
    PENDING = enum.auto()
    STARTING = enum.auto()
    JOINED = enum.auto()
    LEAVING = enum.auto()


@dataclass(eq=False)
class BatchJob:
    """One job, from before it is submitted until it has ended."""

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
    """Whoever carries out the `Supply`'s decisions: a real Slurm, or the simulated one."""

    def submit(self, job: BatchJob, excluded: frozenset[str]) -> None:
        """Answered by `Supply.submitted` or `Supply.refused`."""

    def cancel(self, job: BatchJob) -> None: ...

    def describe_log(self, job: BatchJob) -> str:
        """What the job has written last, for the message of its failure."""


@dataclass
class _GroupState:
    """One group's jobs, and whether more may be submitted."""

    group: Group
    jobs: list[BatchJob] = field(default_factory=list)
    wanted: int = 0
    surplus_since: float | None = None
    # In a row: the jobs that were refused or never joined, and those that no trial used.
    failures: int = 0
    unused: int = 0
    retry_at: float = 0
    unused_until: float = 0
    # In a row: the submissions that Slurm has put off. They never close the group.
    deferrals: int = 0
    deferred_until: float = 0
    deferrals_told: set[RefusalKind] = field(default_factory=set)
    # It has met a submit limit, and none of its jobs has come into use since.
    is_at_limit: bool = False
    is_closed: bool = False
    # The hosts whose node the sweep has left out.
    excluded: frozenset[str] = frozenset()

    @property
    def holds_too_few(self) -> bool:
        """Whether all of its jobs are ready for trials, and a submit limit keeps it from more."""
        held = [job for job in self.jobs if job.id]
        are_ready = all(job.is_usable and job.stage is JobStage.JOINED for job in held)
        return self.is_at_limit and self.wanted > 0 and bool(held) and are_ready


class Supply:
    """Turns the workers that are wanted into jobs, and what becomes of those into events."""

    def __init__(self, groups: Iterable[Group], control: JobControl) -> None:
        self._by_group = {group.name: _GroupState(group) for group in groups if group.has_own_nodes}
        self._control = control
        self._events = list[BackendEvent]()
        self._deadlock_since: float | None = None

    @property
    def jobs(self) -> list[BatchJob]:
        return [job for state in self._by_group.values() for job in state.jobs]

    def find(self, job_id: str) -> BatchJob | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def take_events(self) -> list[BackendEvent]:
        events = self._events
        self._events = []
        return events

    def warn(self, text: str) -> None:
        self._events.append(Notice(text))

    def repeat(self) -> None:
        """Says again which groups get no more jobs, for a new loop that has heard nothing yet."""
        self._events += [
            NoMoreNodes(name) for name, state in self._by_group.items() if state.is_closed
        ]

    def want(self, workers: Mapping[Group, int]) -> None:
        """Sets how many workers are wanted, beyond those that the joined jobs have room for."""
        jobs = Counter[str]()
        for group, number in workers.items():
            if group.has_own_nodes:
                jobs[group.name] += math.ceil(number / group.workers_per_node)
        for name, state in self._by_group.items():
            state.wanted = jobs[name]

    def step(self, now: float, trials_run: bool) -> None:
        """Gives up overdue jobs, cancels those that aren't needed, and submits what is lacking."""
        self._break_deadlock(now, trials_run)
        for state in self._by_group.values():
            for job in list(state.jobs):
                if job.stage is JobStage.STARTING and now > job.since + _JOIN_SECONDS:
                    self.failed(job, f"hasn't joined in {_JOIN_SECONDS // 60} minutes", now)
                elif job.stage is JobStage.LEAVING and now > job.since + _LEAVE_SECONDS:
                    self.ended(job)
            self._cancel_surplus(state, now)
            is_backing_off = now < max(state.retry_at, state.deferred_until)
            is_unneeded = trials_run and now < state.unused_until
            if not (is_backing_off or is_unneeded or state.is_closed):
                self._submit_lacking(state, now)

    # What has become of a job.

    def submitted(self, job: BatchJob, job_id: str, now: float) -> None:
        job.id = job_id
        self._by_group[job.group.name].deferrals = 0
        self._enter(job, JobStage.PENDING, now)

    def refused(self, job: BatchJob, refusal: Refusal, now: float) -> None:
        state = self._by_group[job.group.name]
        state.jobs.remove(job)
        if refusal.kind is RefusalKind.BAD_JOB:
            # Beside other jobs of the group, it may be one too many for a site's own filter.
            self._count_failure(state, refusal.text, now, may_close=not state.jobs)
        else:
            self._defer(state, refusal, now)

    def listed(self, job: BatchJob, status: JobStatus, now: float) -> None:
        """Takes in what Slurm says of a job that has yet to join."""
        if status.state == "RUNNING":
            self._runs(job, now)
        elif status.state == "PENDING" and status.is_too_long:
            key = f"cluster.groups.{job.group.name}.slurm.time"
            what = f"can never start ({status.reason}). Change {key}."
            self.failed(job, what, now, for_good=True)
        elif status.state in _WAITS:
            self._waits(job, status.reason if status.state == "PENDING" else status.state.title())
        elif status.state in _NO_FAULT:
            self.ended(job, status.state.lower())
        elif status.state != "COMPLETING":  # how it has ended is known only after that
            log = self._control.describe_log(job)
            self.failed(job, f"ended before it joined ({status.state}). {log}", now)

    def joined(self, job: BatchJob, lease: Lease, now: float) -> None:
        if job.is_coming:
            job.stage = JobStage.JOINED
            job.since = now
            job.reason = ""
            self._tell(job, JobState.RUNNING, lease)

    def became_usable(self, job: BatchJob) -> None:
        job.is_usable = True
        state = self._by_group[job.group.name]
        state.failures = 0
        state.is_at_limit = False

    def give_back(self, job: BatchJob, lease: Lease, why: ReturnReason, now: float) -> None:
        state = self._by_group[job.group.name]
        if why is ReturnReason.UNUSED:
            state.unused += 1
            state.unused_until = now + _pause(state.unused)
        else:
            state.unused = 0
            state.unused_until = 0
        if why is ReturnReason.BAD:
            state.excluded |= {lease.host}
        self._dismiss(job, _RETURNS.get(why, "given back"), now)

    def failed(self, job: BatchJob, what: str, now: float, for_good: bool = False) -> None:
        """It has failed before any trial could run there. `what` goes on from its name."""
        state = self._by_group[job.group.name]
        self._control.cancel(job)
        self.ended(job, "failed")
        text = f"Job {job.id} of group {state.group.name} {what}"
        if for_good:
            self._close(state, f"{text} No more are submitted.")
        else:
            self._count_failure(state, text, now)

    def ended(self, job: BatchJob, reason: str = "") -> None:
        if job.stage is not JobStage.LEAVING:
            job.reason = reason
        self._by_group[job.group.name].jobs.remove(job)
        self._tell(job, JobState.ENDED)
        # A submit limit counts the jobs of all groups, so any of them may have room now.
        for state in self._by_group.values():
            if state.is_at_limit:
                state.deferred_until = 0

    def _runs(self, job: BatchJob, now: float) -> None:
        if job.stage is JobStage.PENDING:
            job.reason = ""
            self._enter(job, JobStage.STARTING, now)

    def _waits(self, job: BatchJob, reason: str) -> None:
        if job.stage is not JobStage.PENDING or reason != job.reason:
            job.stage = JobStage.PENDING
            job.reason = reason
            self._tell(job, JobState.PENDING)

    def _submit_lacking(self, state: _GroupState, now: float) -> None:
        offer = state.group.offer
        assert offer
        coming = sum(not job.is_usable and job.stage is not JobStage.LEAVING for job in state.jobs)
        # One sbatch at a time, so that a refusal comes once. After a failure, one job at a time.
        is_busy = any(job.stage is JobStage.SUBMITTING for job in state.jobs)
        # At a submit limit too, or a group whose jobs never start would come to hold every place.
        shares_a_limit = state.is_at_limit and len(self._by_group) > 1
        wanted = min(state.wanted, 1) if state.failures or shares_a_limit else state.wanted
        if coming < wanted and len(state.jobs) < offer.max_nodes and not is_busy:
            state.jobs.append(BatchJob(state.group, now))
            self._control.submit(state.jobs[-1], state.excluded)

    def _cancel_surplus(self, state: _GroupState, now: float) -> None:
        surplus = sum(job.is_coming for job in state.jobs) - state.wanted
        if surplus <= 0:
            state.surplus_since = None
        elif state.surplus_since is None:
            state.surplus_since = now
        elif now >= state.surplus_since + _SURPLUS_SECONDS:
            pending = [job for job in state.jobs if job.stage is JobStage.PENDING]
            for job in pending[-surplus:]:
                self._control.cancel(job)
                self.ended(job, "no longer needed")

    def _break_deadlock(self, now: float, trials_run: bool) -> None:
        """Under a submit limit, two groups may each hold a part of the jobs that a trial spans.

        Then the later group gives its own up.
        """
        stuck = [state for state in self._by_group.values() if state.holds_too_few]
        if trials_run or len(stuck) < 2:
            self._deadlock_since = None
        elif self._deadlock_since is None:
            self._deadlock_since = now
        elif now >= self._deadlock_since + _DEADLOCK_SECONDS:
            self._deadlock_since = None
            stuck[-1].retry_at = now + _LONGEST_PAUSE
            for job in stuck[-1].jobs:
                if job.id:
                    self._dismiss(job, "given back to make room under the submit limit", now)

    def _dismiss(self, job: BatchJob, reason: str, now: float) -> None:
        if job.stage is not JobStage.LEAVING:
            job.stage = JobStage.LEAVING
            job.since = now
            job.reason = reason
            self._control.cancel(job)

    def _defer(self, state: _GroupState, refusal: Refusal, now: float) -> None:
        state.deferrals += 1
        state.deferred_until = now + min(_pause(state.deferrals), _LONGEST_DEFERRAL)
        if refusal.kind is RefusalKind.SUBMIT_LIMIT:
            state.is_at_limit = True
        if refusal.kind not in state.deferrals_told:
            state.deferrals_told.add(refusal.kind)
            self.warn(refusal.text)

    def _count_failure(
        self, state: _GroupState, text: str, now: float, may_close: bool = True
    ) -> None:
        state.failures += 1
        state.retry_at = now + _pause(state.failures) / (3 if may_close else 1)
        if state.failures == 1:
            self.warn(text)
        if may_close and state.failures >= _MOST_FAILURES:
            name = state.group.name
            last = f"{state.failures} jobs of group {name} have failed, so no more are submitted."
            self._close(state, f"{last}\n{text}")

    def _close(self, state: _GroupState, why: str) -> None:
        if not state.is_closed:
            state.is_closed = True
            self._events += [Notice(why), NoMoreNodes(state.group.name)]

    def _enter(self, job: BatchJob, stage: JobStage, now: float) -> None:
        job.stage = stage
        job.since = now
        self._tell(job, JobState.PENDING if stage is JobStage.PENDING else JobState.STARTING)

    def _tell(self, job: BatchJob, state: JobState, lease: Lease | None = None) -> None:
        offer = job.group.offer
        assert offer
        size = (offer.cards, offer.cpus)
        self._events.append(JobSeen(job.id, job.group.name, state, job.reason, *size, lease))


def _pause(times: int) -> float:
    return float(min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(times - 1, 20)))
