"""One attempt at a trial: all of its ranks, from their start until all are gone."""

import contextlib
import hashlib
import pickle
import re
import time
import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError

from hetero.cluster.agent import BATCH, EXIT_SECONDS, Batch
from hetero.cluster.environments import for_trainer, ranks
from hetero.cluster.nodes import Fleet
from hetero.cluster.reservations import Reservation
from hetero.worker.context import Context
from hetero.worker.messages import Move, Program, RankSpec, Result, Rules, Stop

# Once one rank has failed or stopped, the others may be waiting for it for ever.
PEER_SECONDS = 3
# What a rank raises because another one died. The other's error is the one to show.
_ECHO = re.compile(r"Connection (closed|reset) by|Broken pipe|NCCL|gloo|Dist\w+Error")


@dataclass(frozen=True)
class Job:
    """An attempt, before it is known where it runs."""

    program: Program
    config: bytes
    context: Context
    rules: Rules
    wants_job_return: bool = False


def rng_seed(context: Context) -> int:
    digest = hashlib.sha256(f"{context.seed} {context.trial} {context.rank}".encode()).digest()
    return int.from_bytes(digest[:4], "big")


class Attempt:
    def __init__(self, fleet: Fleet, reservation: Reservation, job: Job) -> None:
        slots, run_id = reservation.placement.slots, uuid.uuid4().hex
        trial = replace(job.context, _scaling_config=pickle.dumps(reservation.scaling))
        described = ranks(trial, reservation.placement, fleet.nodes, run_id)
        if alone := reservation.placement_group is None:
            context = described[0][0]
            slots = slots[:1]
            described = [(context, for_trainer(context, job.program, fleet.access))]
        self.began = time.monotonic()
        # A machine's ranks all go through one of its agents, so that they share a job folder.
        first = {fleet.nodes[slot.node].machine: slot.node for slot in reversed(slots)}
        self.nodes = [first[fleet.nodes[slot.node].machine] for slot in slots]
        self.agents = [fleet.agents[node] for node in self.nodes]
        self.names = [f"{run_id}/{rank}" for rank in range(len(slots))]
        self._fleet = fleet
        self._results: dict[int, Result] = {}
        self._deadlines: dict[int, float] = {}
        self._stopping = False
        self._trial = job.context.trial
        # Rank 0's agent can't be reached.
        self.cut_off = False
        port = self.agents[0].free_port.remote()
        self.futures: dict[Any, int] = {}
        for context, variables in described:
            rank = context.rank
            spec = RankSpec(
                name=self.names[rank],
                program=job.program,
                context=context,
                environment=variables,
                config=job.config,
                rng_seed=rng_seed(context),
                rules=job.rules,
                wants_job_return=job.wants_job_return and rank == 0,
                alone=alone,
                clock_offset=0.0 if rank else fleet.clock_offset(self.nodes[0]),
            )
            hub = fleet.hub_for(self.nodes[rank])
            self.futures[self.agents[rank].run.remote(spec, port, hub)] = rank

    def reports(self, recorded: int) -> Any:
        """A future of the next batch. Asking tells rank 0 that it may go on after `recorded`."""
        if self.cut_off:
            return ray.put({BATCH: Batch([], last=True)})
        return self.agents[0].reports.remote(self.names[0], recorded)

    def save(self) -> Any:
        return self.agents[0].save.remote(self.names[0], self._trial)

    def send_checkpoints(self) -> None:
        """Waits until none is still on its way to the driver's disk."""
        with contextlib.suppress(RayError):
            ray.get(self.agents[0].send_checkpoints.remote(self.names[0]))

    def move(self) -> None:
        """Ask for a checkpoint and an end, at the next report that can give them."""
        self.agents[0].tell.remote(self.names[0], Move())

    def stop(self, save: bool = False, seconds: float | None = None) -> None:
        """Unwind the task at its current or next report, and kill what is left after `seconds`."""
        self._stopping = True
        # A rank 0 that is to save must finish its step first, which needs the others.
        for rank in [0] if save else range(len(self.agents)):
            self.agents[rank].tell.remote(self.names[rank], Stop(save))
        self.allow(EXIT_SECONDS if seconds is None else seconds)
        if not save:
            self._limit(range(1, len(self.agents)), PEER_SECONDS)

    def allow(self, seconds: float) -> None:
        self._limit(range(len(self.agents)), seconds)

    def kill(self) -> None:
        self.allow(0)
        self.enforce_deadlines()

    def collect(self, future: Any) -> None:
        """Take in a rank's end. `future` is one of `futures`, and is ready."""
        rank = self.futures.pop(future)
        try:
            result: Result = ray.get(future)
        except RayError:
            self._fleet.suspect(self.nodes[rank])
            result = Result("lost", detail="its node or the node's agent was lost")
        self._results[rank] = result
        if result.how != "returned":
            unwinding = self._stopping and result.how != "lost"
            self._limit(range(int(unwinding), len(self.agents)), PEER_SECONDS)

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        for rank, deadline in self._deadlines.items():
            if deadline <= now and rank not in self._results:
                self.agents[rank].kill.remote(self.names[rank])
                self._deadlines[rank] = float("inf")

    def result(self) -> Result:
        """The one result that stands for all ranks, once `futures` is empty."""
        for agent, name in zip(self.agents, self.names, strict=True):
            agent.forget.remote(name)
        result = combine(self._results)
        if result.node_full:
            self._fleet.dismiss(self._fleet.nodes[self.nodes[result.rank]], "its disk is full")
        if result.missing and self._fleet.blames_node(self.nodes[result.rank], result.missing):
            return replace(result, how="lost")
        return result

    def _limit(self, which: range, seconds: float) -> None:
        for rank in which:
            deadline = time.monotonic() + seconds
            self._deadlines[rank] = min(deadline, self._deadlines.get(rank, deadline))


def combine(results: dict[int, Result]) -> Result:
    """`results` is by rank, in the order in which the ranks ended."""
    bad = [(rank, r) for rank, r in results.items() if r.how not in ("returned", "stopped")]
    if results[0].how == "stopped" or not bad:
        return results[0]
    lost = [found for found in bad if found[1].how == "lost"]
    causes = [found for found in bad if not _ECHO.search(found[1].detail or "")]
    rank, result = (lost or causes or bad)[0]
    if len(results) == 1:
        return result
    return replace(result, detail=f"rank {rank}: {result.detail}", rank=rank)


def follow(attempts: list[Attempt], timeout: float = 0) -> None:
    """Take in the ranks that have ended, and kill those that are overdue."""
    owners = {future: attempt for attempt in attempts for future in attempt.futures}
    if owners and ray.wait(list(owners), timeout=timeout)[0]:
        for future in ray.wait(list(owners), num_returns=len(owners), timeout=0)[0]:
            owners[future].collect(future)
    elif not owners:
        time.sleep(timeout)
    for attempt in attempts:
        attempt.enforce_deadlines()


def kill_all(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        attempt.kill()
    deadline = time.monotonic() + 10
    while any(attempt.futures for attempt in attempts) and time.monotonic() < deadline:
        follow(attempts, timeout=0.1)
