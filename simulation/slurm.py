"""Jobs that are put off, come late, expire and are preempted, for the real `Supply` to manage."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

from hetero.cluster.providers.slurm.supply import (
    BatchJob,
    JobStage,
    JobStatus,
    Refusal,
    RefusalKind,
    Supply,
)
from hetero.config.cluster import Group
from hetero.engine.backend import BackendEvent, NodeDown, NodeSeen, NoMoreNodes, ReturnReason
from hetero.placement.capacity.nodes import POOL_LABEL, Lease, Node, pool_of
from hetero.worker.messages import Ending, Result
from simulation.world import Violation, World

_BOOT_SECONDS = 1200
_JOIN_SECONDS = 5
_KILL_SECONDS = 25
_ENDED = Result(Ending.LOST, detail="its job has ended", job_ends=True)


class _Backend(Protocol):
    """What the jobs need of the `SimulatedBackend`."""

    world: World

    @property
    def holdings(self) -> Mapping[int, Any]:
        """By trial, each reservation, with its `placement` and its `rank`."""

    def announce(self, item: tuple[None, BackendEvent]) -> None: ...

    def join(self, node: Node) -> None: ...

    def vanish(self, node_id: str) -> None: ...


class SimulatedSlurm:
    """The `JobControl` of a simulated backend: a Slurm on the world's clock."""

    def __init__(self, backend: _Backend, groups: list[Group]) -> None:
        self._backend = backend
        self._world = backend.world
        self.supply = Supply(groups, self)
        # Those that Slurm has, with the node of each that has joined.
        self.jobs: dict[BatchJob, Node | None] = {}

    def step(self) -> None:
        self.supply.step(self._world.time, trials_run=bool(self._backend.holdings))
        for job, node in list(self.jobs.items()):
            if node and job.is_usable and node.id not in self._world.nodes:  # it has vanished
                self._end(job)
        for event in self.supply.take_events():
            if isinstance(event, NoMoreNodes):
                raise Violation(f"group {event.group} is closed, though its jobs are sound")
            self._backend.announce((None, event))

    def submit(self, job: BatchJob, excluded: frozenset[str]) -> None:
        assert job.group.slurm
        refusal = self._refusal()
        if refusal:
            self.supply.refused(job, refusal, self._world.time)
            return
        self.jobs[job] = None
        if sum(other.group == job.group for other in self.jobs) > job.group.slurm.jobs:
            raise Violation(f"group {job.group.name} has more jobs than it may")
        self.supply.submitted(job, str(next(self._world.job_ids)), self._world.time)
        wait = self._world.queue_seconds(job.group.name)
        self._world.after(wait, partial(self._boot, job))

    def cancel(self, job: BatchJob) -> None:
        node = self.jobs.get(job)
        if node:
            self._backend.announce((None, NodeSeen(node.id, {}, ending=True)))
            self._world.after(2, partial(self._end, job))
        else:
            self.jobs.pop(job, None)

    def describe_log(self, job: BatchJob) -> str:
        raise Violation(f"job {job.id} is taken for failed, though it is sound")

    def give_back(self, node: str, why: ReturnReason) -> None:
        if any(node in held.placement.nodes for held in self._backend.holdings.values()):
            raise Violation(f"{node} is given back while it holds a trial")
        for job, own in self.jobs.items():
            if own and own.lease and own.id == node:
                self._backend.announce((None, NodeDown(own)))
                self.supply.give_back(job, own.lease, why, self._world.time)

    def preempt(self, job: BatchJob) -> None:
        """Slurm signals all of the job's processes, or only its own."""
        node = self.jobs.get(job)
        world = self._world
        if node is None or node.id not in world.nodes:
            return
        world.after(2, partial(self._backend.announce, (None, NodeSeen(node.id, {}, ending=True))))
        if world.strikes(0.5):
            for held in self._backend.holdings.values():
                if held.rank and node.id in held.placement.nodes:
                    held.rank.end(_ENDED)
        world.after(_KILL_SECONDS, partial(self._end, job))

    def clear(self) -> None:
        for node in filter(None, self.jobs.values()):
            self._world.nodes.pop(node.id, None)
        self.jobs.clear()

    def _refusal(self) -> Refusal | None:
        faults = self._world.faults
        if self._world.strikes(faults.unanswered):
            return Refusal(RefusalKind.NO_ANSWER, "Slurm doesn't answer.")
        if len(self.jobs) >= faults.submit_limit:
            return Refusal(RefusalKind.SUBMIT_LIMIT, "Slurm has too many of the user's jobs.")
        return None

    def _boot(self, job: BatchJob) -> None:
        world = self._world
        if job in self.jobs and world.strikes(world.faults.slow_boot):
            self.supply.listed(job, JobStatus("CONFIGURING"), world.time)
            world.after(_BOOT_SECONDS, partial(self._run, job))
        else:
            self._run(job)

    def _run(self, job: BatchJob) -> None:
        if job in self.jobs:
            self.supply.listed(job, JobStatus("RUNNING"), self._world.time)
            self._world.after(_JOIN_SECONDS, partial(self._join, job, self._world.time))

    def _join(self, job: BatchJob, began: float) -> None:
        group = job.group
        slurm = job.group.slurm
        world = self._world
        if job not in self.jobs:
            return
        assert slurm and slurm.cpus and slurm.time
        name = f"job{job.id}"
        cards = tuple(map(str, range(slurm.cards)))
        lease = Lease(job.id, name, began, began + slurm.time, world.time)
        own = (name, name, name, slurm.cpus, cards, group.accelerator_type, True)
        labels = {POOL_LABEL: pool_of(group)}
        node = Node(*own, labels=labels, card_memory=group.card_memory, lease=lease)
        self.jobs[job] = node
        self.supply.joined(job, lease, world.time)
        world.after(1, partial(self._serve, job, node))
        world.after(lease.life, partial(self.preempt, job))
        if world.strikes(world.faults.preemption):
            world.after(world.chance.uniform(0, lease.life), partial(self.preempt, job))

    def _serve(self, job: BatchJob, node: Node) -> None:
        if job in self.jobs:
            self._backend.join(node)
            self._world.after(1, partial(self.supply.became_usable, job))

    def _end(self, job: BatchJob) -> None:
        node = self.jobs.pop(job, None)
        if node is None:
            return
        if node.id in self._world.nodes and job.stage is JobStage.LEAVING:
            del self._world.nodes[node.id]
        elif node.id in self._world.nodes:
            self._backend.vanish(node.id)
        if job in self.supply.jobs:
            self.supply.ended(job)
