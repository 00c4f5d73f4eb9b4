"""One attempt's ranks, from their start until all are gone."""

import math
import pickle
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hetero.engine.backend import Job, Kill, RankCommand
from hetero.node.agent import MessageBatch
from hetero.node.environments import as_one_process, describe_ranks, for_trainer
from hetero.node.transport import Calls, NodeHandle
from hetero.placement.capacity.ledger import Placement
from hetero.record import clock as journal_clock
from hetero.worker.context import Context
from hetero.worker.messages import (
    Ending,
    Message,
    RankSpec,
    Recorded,
    ReportRules,
    Result,
    StepReport,
    Stop,
)
from hetero.worker.processes.inherited import rng_seed

# Once one rank has failed or stopped, the others may be waiting for it for ever.
PEER_SECONDS = 3
# An agent answers a kill at once. One that is silent for so long is frozen.
_ANSWER_SECONDS = 10
# What a rank raises because another one died. The other's error is the one to show.
_ECHO = re.compile(r"Connection (closed|reset) by|Broken pipe|NCCL|gloo|Dist\w+Error")


@dataclass(eq=False)
class Reservation:
    """The resources that are held for one trial."""

    # The trial's `ScalingConfig`, bound to the placement.
    scaling: Any
    # With the cards that the trial got, once it is granted.
    placement: Placement


class Ranks:
    """Starts one attempt's ranks through their agents, and follows them from the driver."""

    def __init__(
        self,
        calls: Calls,
        handles: Mapping[str, NodeHandle],
        held: Reservation,
        job: Job,
        trial: Context,
        rules: ReportRules,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        assert job.program
        self._calls = calls
        self._clock = clock
        slots = held.placement.slots
        run_id = uuid.uuid4().hex
        nodes = {name: handle.node for name, handle in handles.items()}
        trial = replace(trial, _scaling_config=pickle.dumps(held.scaling))
        described = describe_ranks(trial, held.placement, nodes, run_id)
        speed = min(nodes[slot.node].emulated_speed for slot in slots)
        alone = job.request.runner == "ray_train"
        if alone:
            context = described[0][0]
            slots = slots[:1]
            described = [
                (context, for_trainer(context, job.program, handles[slots[0].node].access))
            ]
        elif job.request.runner == "process":
            described = [as_one_process(described, held.placement)]
            slots = slots[:1]
        # A machine's ranks all go through one of its agents, so that they share a job folder.
        first = {nodes[slot.node].machine: slot.node for slot in reversed(slots)}
        self.nodes = [first[nodes[slot.node].machine] for slot in slots]
        self.unreachable: set[str] = set()
        self._agents = [handles[node].agent for node in self.nodes]
        self._names = [f"{run_id}/{rank}" for rank in range(len(slots))]
        self._results: dict[int, Result] = {}
        self._kill_at: dict[int, float] = {}
        self._lost_at: dict[int, float] = {}
        self._commands: list[RankCommand] = []
        self._messages: list[Message] = []
        self._stopping = False
        # A call for rank 0's next messages is open.
        self._listening = False
        # Rank 0's last messages have come.
        self._drained = False
        port = self._agents[0].free_port.remote() if len(slots) > 1 else None
        shown = trial.trial if job.shown_as is None else job.shown_as
        seeded_as = shown if job.seeded_as is None else job.seeded_as
        for rank, (context, variables) in enumerate(described):
            handle = handles[self.nodes[rank]]
            spec = RankSpec(
                name=self._names[rank],
                program=job.program,
                context=context,
                environment={**job.variables, **variables},
                config=job.config,
                rng_seed=rng_seed(context.seed, seeded_as, rank),
                rules=rules,
                wants_job_return=job.wants_job_return and rank == 0,
                alone=alone,
                clock_offset=handle.clock_offset,
                shown_as=job.shown_as,
                speed=speed,
                gpu=0 if alone else held.placement.group.gpu,
                config_files=job.config_files,
            )
            ended = handle.agent.run.remote(spec, port, handle.driver_disk)
            calls.on(ended, partial(self._ended, rank), partial(self._lost, rank))

    @property
    def gone(self) -> bool:
        return self._drained and len(self._results) == len(self._agents)

    def tell(self, command: RankCommand) -> None:
        """Gives a command. One for rank 0 goes with the next `send`."""
        if isinstance(command, Kill):
            self._kill_in(range(len(self._agents)), 0)
            return
        self._commands.append(command)
        self._stopping |= isinstance(command, Stop)
        # A rank 0 that is to save must finish its step first, which needs the others.
        if command == Stop(save=False):
            peers = range(1, len(self._agents))
            for rank in peers:
                self._agents[rank].tell.remote(self._names[rank], [command])
            self._kill_in(peers, PEER_SECONDS)

    def send(self) -> None:
        """Passes on the commands, asks for rank 0's next messages, and kills overdue ranks."""
        commands = self._commands
        self._commands = []
        if not self._listening and not self._drained:
            self._listening = True
            batch = self._agents[0].listen.remote(self._names[0], commands)
            self._calls.on(
                batch, self._on_batch, lambda _: self._on_batch(MessageBatch([], last=True))
            )
        elif commands and not self._drained:
            self._agents[0].tell.remote(self._names[0], commands)
        self._kill_overdue()

    def take_messages(self) -> list[Message]:
        messages = self._messages
        self._messages = []
        return messages

    def result(self) -> Result:
        """The one result that stands for all ranks, once they are `gone`."""
        unheard = journal_clock.now() - max(result.time for result in self._results.values())
        return replace(combine(self._results), waited=self._results[0].waited + max(0, unheard))

    def forget(self) -> None:
        """Has the agents drop the attempt, and kill any rank that is left."""
        for agent, name in zip(self._agents, self._names, strict=True):
            agent.forget.remote(name)

    def _on_batch(self, batch: MessageBatch) -> None:
        self._messages += batch.messages
        self._listening = False
        self._drained |= batch.last

    def _ended(self, rank: int, result: Result) -> None:
        self._results.setdefault(rank, result)
        if result.how != Ending.RETURNED:
            unwinding = self._stopping and result.how != Ending.LOST
            first = 1 if unwinding else 0  # a rank 0 that is being stopped gets its time
            self._kill_in(range(first, len(self._agents)), PEER_SECONDS)

    def _lost(self, rank: int, error: object = None) -> None:
        self._drained |= rank == 0
        if rank not in self._results:
            self.unreachable.add(self.nodes[rank])
            detail = "its node or the node's agent was lost"
            self._ended(rank, Result(Ending.LOST, detail=detail, time=journal_clock.now()))

    def _kill_overdue(self) -> None:
        now = self._clock()
        for rank, deadline in self._kill_at.items():
            if deadline <= now and rank not in self._results:
                self._kill_at[rank] = math.inf
                self._lost_at.setdefault(rank, now + _ANSWER_SECONDS)
                killed = self._agents[rank].kill.remote(self._names[rank])
                self._calls.on(killed, partial(self._lost_at.pop, rank))
        for rank, deadline in self._lost_at.items():
            if deadline <= now:
                self._lost(rank)

    def _kill_in(self, which: Iterable[int], seconds: float) -> None:
        for rank in which:
            self._kill_at[rank] = min(self._clock() + seconds, self._kill_at.get(rank, math.inf))


class ReportQueue:
    """Rank 0's messages, for a caller that follows an attempt without the loop.

    A task may be waiting in a report, and goes on only once that is acknowledged.
    """

    def __init__(
        self, tell: Callable[[RankCommand], None], messages: Iterable[Message] = ()
    ) -> None:
        self._tell = tell
        self._messages = deque(messages)
        self._unanswered: StepReport | None = None

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def owes_answer(self) -> bool:
        """Whether a report has been taken, and not yet acknowledged."""
        return self._unanswered is not None

    def put(self, messages: Iterable[Message]) -> None:
        self._messages.extend(messages)

    def take(self) -> Message:
        message = self._messages.popleft()
        if isinstance(message, StepReport):
            self._unanswered = message
        return message

    def acknowledge(self) -> None:
        """Tells the rank that the reports which were taken are recorded."""
        if self._unanswered is not None:
            self._tell(Recorded(self._unanswered.step))
            self._unanswered = None


def combine(results: dict[int, Result]) -> Result:
    """The result that stands for all. `results` is by rank, in the order in which they ended."""
    for result in results.values():
        if result.how in (Ending.REFUSED, Ending.NOT_RESTORED, Ending.OVERWRITTEN):
            return result
    sound = (Ending.RETURNED, Ending.STOPPED)
    bad = [(rank, r) for rank, r in results.items() if r.how not in sound]
    if results[0].how == Ending.STOPPED or not bad:
        return results[0]
    lost = [(rank, r) for rank, r in bad if r.how in (Ending.LOST, Ending.DAMAGED)]
    causes = [(rank, r) for rank, r in bad if not _ECHO.search(r.detail or "")]
    no_room = [(rank, r) for rank, r in bad if r.out_of_gpu_memory or r.card_taken]
    rank, result = (lost or no_room or causes or bad)[0]
    if len(results) == 1:
        return result
    return replace(result, detail=f"rank {rank}: {result.detail}", rank=rank)
