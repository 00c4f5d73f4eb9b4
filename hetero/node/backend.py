"""The loop's backend over nodes with agents: what `RayBackend` and `LocalBackend` share."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from hetero.config.cluster import Cluster, Group, Request
from hetero.engine.backend import BackendEvent, Exited, Job, Messages, RankCommand, ReturnReason
from hetero.node.attempt import Ranks, Reservation
from hetero.node.card_monitor import is_in_a_trial
from hetero.node.info import AgentSpec
from hetero.node.machine import machine_name
from hetero.node.pool import NodePool
from hetero.placement.capacity.free import resources_per_worker
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import NODE_LABEL
from hetero.placement.tenants.claims import Posting
from hetero.worker.context import Context
from hetero.worker.messages import Ending, ReportRules, Result
from hetero.worker.script.script_state import Program

# A signal is noticed between two polls.
_POLL_SECONDS = 0.1
# No tick takes longer, so the driver has been suspended or starved.
_LONGEST_GAP_SECONDS = 1.0


@dataclass(frozen=True)
class BackendSpec:
    """What a backend is opened with."""

    cluster: Cluster
    folder: Path
    # Every kind of request that has to fit the cluster.
    requests: Sequence[Request]
    program: Program
    preload: tuple[str, ...] = ()
    # Further arguments of `ray.init`.
    ray_init: Mapping[str, Any] = field(default_factory=dict)

    def for_agents(
        self, environment: dict[str, str], launch: str, template: str | None = None
    ) -> AgentSpec:
        return AgentSpec(
            self.program,
            self.preload,
            environment,
            str(self.folder),
            launch,
            template,
            # A sweep that a trial starts would wait for ever for that trial's place.
            shares=self.cluster.other_sweeps == "share" and not is_in_a_trial(),
            driver=(machine_name(), os.getpid()),
        )


# Starts or joins a cluster, and gives its backend for as long as the context lasts.
OpenBackend = Callable[[BackendSpec], AbstractContextManager["AgentBackend"]]


class Reservations(Protocol):
    """Takes each trial's reservation from the request to the grant."""

    def ask(self, trial: int, job: Job, planned: Placement, now: float) -> None: ...

    def advance(self, now: float) -> list[BackendEvent]:
        """What has been granted or denied since the last call."""

    def granted(self, trial: int) -> Reservation: ...

    def release(self, trial: int) -> None: ...

    def trials(self) -> list[int]:
        """The trials that hold or await a reservation."""

    def give_back_spares(self) -> None:
        """Gives up what was released, and kept in case the next trial wants the same."""

    def patience(self, now: float) -> float:
        """The seconds until `advance` should be called again."""


class AgentBackend:
    """A `Backend` on a fixed set of nodes."""

    def __init__(self, pool: NodePool, reservations: Reservations) -> None:
        self.pool = pool
        self._reservations = reservations
        self._attempts: dict[int, Ranks] = {}
        self._awake = 0.0
        self._read_at = time.monotonic()

    @property
    def expects_nodes(self) -> bool:
        return self.pool.unsettled

    def now(self) -> float:
        last = self._read_at
        self._read_at = time.monotonic()
        self._awake += min(self._read_at - last, _LONGEST_GAP_SECONDS)
        return self._awake

    def reserve(self, trial: int, job: Job, placement: Placement) -> None:
        self._reservations.ask(trial, job, placement, self.now())

    def reassign(self, trial: int, placement: Placement) -> None:
        self._reservations.granted(trial).placement = placement

    def post(self, node: str, posting: Posting) -> None:
        self.pool.postings.post(node, posting)

    def start(self, trial: int, job: Job, context: Context, rules: ReportRules) -> None:
        held = self._reservations.granted(trial)
        handles = {node: self.pool.handle(node) for node in held.placement.nodes}
        self._attempts[trial] = Ranks(self.pool.calls, handles, held, job, context, rules, self.now)

    def tell(self, trial: int, command: RankCommand) -> None:
        if trial in self._attempts:
            self._attempts[trial].tell(command)

    def release(self, trial: int) -> None:
        ranks = self._attempts.pop(trial, None)
        if ranks:
            ranks.forget()
        self._reservations.release(trial)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        """There is nobody to ask."""

    def give_back(self, node: str, why: ReturnReason) -> None:
        self.pool.retire(node)

    def poll(self, seconds: float) -> list[BackendEvent]:
        for ranks in self._attempts.values():
            ranks.send()
        seconds = min(seconds, self.pool.postings.send())
        events = self._collect_events()
        if not events:
            self._reservations.give_back_spares()
            patience = self._reservations.patience(self.now())
            self.pool.calls.wait(max(0, min(seconds, patience, _POLL_SECONDS)))
            events = self._collect_events()
        return events

    def clear(self) -> None:
        for trial in self._reservations.trials():
            self.release(trial)
        self._reservations.give_back_spares()
        self.pool.postings.withdraw()

    def repeat_events(self) -> None:
        """Has the next poll tell a further loop on this backend what still holds."""
        self.pool.card_monitor.repeat()

    def _collect_events(self) -> list[BackendEvent]:
        self.pool.look()
        events = self._reservations.advance(self.now())
        for trial, ranks in list(self._attempts.items()):
            messages = ranks.take_messages()
            if messages:
                events.append(Messages(trial, messages))
            if ranks.gone:
                del self._attempts[trial]
                ranks.forget()
                events.append(Exited(trial, self._blame_nodes(ranks)))
        # The nodes come first, so that no trial goes back to one that has just failed it.
        return self._node_events() + events

    def _node_events(self) -> list[BackendEvent]:
        return self.pool.take_events()

    def _blame_nodes(self, ranks: Ranks) -> Result:
        """Takes out the nodes that have failed an attempt, and gives the attempt's result."""
        result = ranks.result()
        for node in ranks.unreachable:
            self.pool.suspect(node)
        node = ranks.nodes[result.rank]
        if result.node_full:
            self.pool.dismiss(node, "its disk is full")
        if result.missing and self.pool.alone_lacks(node, result.missing):
            self.pool.dismiss(node, f"it lacks the module {result.missing}")
            return replace(result, how=Ending.LOST)
        return result


def narrow(scaling: Any, placement: Placement) -> Any:
    """The trial's `ScalingConfig`, bound to one group and to the nodes that have room."""
    return replace(
        scaling,
        num_workers=len(placement.slots),
        use_gpu=bool(placement.group.gpu),
        resources_per_worker=resources_per_worker(placement.group),
        label_selector=[{NODE_LABEL: slot.node} for slot in placement.slots],
    )
