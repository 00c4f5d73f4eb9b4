"""Nodes that a provider lends for a time: empties each before its end, and gives idle ones back."""

import math
from collections.abc import Callable, Iterable, Iterator

from hetero.config.cluster import NodeOffer
from hetero.engine.backend import Backend, JobSeen, ReturnReason
from hetero.engine.cards import Closure, Cordons
from hetero.engine.outcomes import MAX_LOSSES, End, Requeue
from hetero.engine.queue import Queue
from hetero.engine.trial import AttemptExit, Trial
from hetero.engine.trials import Trials
from hetero.placement.capacity.free import Location
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.nodes import Lease, Node
from hetero.placement.policy import Policy
from hetero.placement.rules.time_limits import margin
from hetero.record.events import Allocated
from hetero.record.recorder import Recorder
from hetero.record.statuses import Status, StopReason
from hetero.record.trial import Objective
from hetero.worker.messages import Ending

_IDLE_SECONDS = 10
# While a search holds its next trials back, as at the end of a round.
_BETWEEN_ROUNDS_SECONDS = 60
_LOOK_SECONDS = 1.0


class Leases:
    """Watches the leased nodes. It does nothing in a sweep where no group has nodes of its own."""

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        policy: Policy,
        cordons: Cordons,
        queue: Queue,
        trials: Trials,
        recorder: Recorder,
        objective: Objective,
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._cordons = cordons
        self._queue = queue
        self._trials = trials
        self._recorder = recorder
        self._objective = objective
        self._has_leases = any(group.has_own_nodes for group in ledger.groups)
        # Also of the nodes that have gone from the ledger.
        self._leases: dict[str, Lease] = {}
        self._used: set[str] = set()
        self._idle_since: dict[str, float] = {}
        self.next_look = 0.0 if self._has_leases else math.inf

    def record_job(self, seen: JobSeen) -> None:
        fields = {name: value for name, value in vars(seen).items() if name != "lease"}
        if seen.lease:
            fields.update(node=seen.lease.host, began=seen.lease.began)
        self._recorder.append(Allocated(**fields))

    def review(self, running: Callable[[], Iterable[Trial]]) -> Iterator[tuple[Trial, str]]:
        """Closes and gives back the nodes that are due. Yields who has to leave, and why."""
        if not self._has_leases:
            return
        leased = [node for node in self._ledger.nodes.values() if node.lease]
        self._leases.update((node.id, node.lease) for node in leased if node.lease)
        busy = {node for placement in self._ledger.placements for node in placement.nodes}
        self._used |= busy
        if self._backend.now() < self.next_look:
            return
        self.next_look = self._backend.now() + _LOOK_SECONDS
        now = self._recorder.clock()
        for node in leased:
            if self._is_near_its_limit(node.id, now):
                self._cordons.close(node.id, Closure.EXPIRING)
        for reserved in self._ledger.reserved_rooms.values():
            busy |= reserved.target.nodes
        self._give_back_idle(leased, busy)
        for trial in running():
            assert trial.attempt
            placement = trial.attempt.placement
            for own in self._leased_nodes(placement):
                closure = self._cordons.why_closed(own)
                if closure is Closure.ENDING:
                    why = f"is being ended by {_offer(placement).provider.title()}"
                elif closure or now >= self._policy.leave_at(trial.number, self._leases[own]):
                    why = "is near its time limit"
                else:
                    continue
                yield trial, f"{self._cordons.name(Location(own))} {why}"

    def settle_lost_lease(self, ended: AttemptExit) -> End | Requeue | None:
        """The exit rule for an attempt that has ended with its node's lease."""
        trial = ended.trial
        placement = ended.attempt.placement
        nodes = self._leased_nodes(placement)
        now = self._recorder.clock()
        if ended.result.job_ends:
            self._cordons.close(ended.slot.node, Closure.ENDING)
        if ended.attempt.verdict or ended.result.how != Ending.LOST:
            return None
        if not any(self._cordons.why_closed(node) for node in nodes):
            return None
        has_saved = self._trials.resume_step(trial) > trial.state.first_step
        if has_saved or not any(self._is_near_its_limit(node, now) for node in nodes):
            return Requeue(StopReason.PREEMPTED, "its job has ended")
        self._policy.limits.note_cut_off(trial.number, now)
        hopeless = self._policy.limits.is_hopeless(trial.number, trial.request)
        if not hopeless and trial.state.losses < MAX_LOSSES:
            error = "its job reached its time limit before the trial had saved"
            return Requeue(StopReason.EXPIRED, error)
        key = f"cluster.groups.{placement.group.name}.{_offer(placement).key}.time"
        error = (
            "it runs for longer than a job without saving a checkpoint. "
            f"Raise {key}, or pass save= to hetero.report more often"
        )
        return End(Status.FAILED, trial.state.score(self._objective), error)

    def _leased_nodes(self, placement: Placement) -> list[str]:
        return sorted(placement.nodes & self._leases.keys())

    def _is_near_its_limit(self, node: str, now: float) -> bool:
        lease = self._leases[node]
        return now >= lease.ends - margin(lease)

    def _give_back_idle(self, leased: list[Node], busy: set[str]) -> None:
        # A job whose cards are of two models is two nodes, which go together.
        jobs: dict[str, list[Node]] = {}
        for node in leased:
            jobs.setdefault(self._leases[node.id].job, []).append(node)
        now = self._backend.now()
        trials = self._trials
        is_between_rounds = not self._queue.waiting and (trials.turns.left or trials.on_hold)
        for job, nodes in jobs.items():
            is_closed = any(self._cordons.why_closed(node.id) for node in nodes)
            is_bad = all(map(self._is_left_out, nodes))
            is_awaited = not (is_closed or is_bad) and self._queue.gathers_on(nodes[0])
            if is_awaited or not busy.isdisjoint(node.id for node in nodes):
                self._idle_since.pop(job, None)
                continue
            patience = _BETWEEN_ROUNDS_SECONDS if is_between_rounds else _IDLE_SECONDS
            idle_since = self._idle_since.setdefault(job, now)
            if is_closed or is_bad or now >= idle_since + patience:
                why = ReturnReason.BAD if is_bad else self._why_returned(nodes)
                for node in nodes:
                    self._ledger.drop(node.id)
                    self._backend.give_back(node.id, why)
                self._queue.cluster_changed()

    def _why_returned(self, nodes: list[Node]) -> ReturnReason:
        closed = {self._cordons.why_closed(node.id) for node in nodes}
        if Closure.ENDING in closed:
            return ReturnReason.ENDING
        if self._used.isdisjoint(node.id for node in nodes):
            return ReturnReason.UNUSED
        return ReturnReason.EXPIRING if Closure.EXPIRING in closed else ReturnReason.DONE

    def _is_left_out(self, node: Node) -> bool:
        cards = [self._cordons.is_left_out([Location(node.id, card)]) for card in node.cards]
        return self._cordons.is_left_out([Location(node.id)]) or (bool(cards) and all(cards))


def _offer(placement: Placement) -> NodeOffer:
    """Of a placement on leased nodes, which serve only the group that has asked for them."""
    offer = placement.group.offer
    assert offer
    return offer
