"""The nodes that are jobs: closes each before its end, and gives back those that stand idle."""

import math
from collections.abc import Callable, Iterable, Iterator

from hetero.engine.backend import Backend, JobSeen, Return
from hetero.engine.cards import ENDING, Access
from hetero.engine.outcomes import MAX_LOSSES, End, Requeue
from hetero.engine.queue import Queue
from hetero.engine.trial import AttemptExit, Trial
from hetero.engine.trials import Trials
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Lease, Node
from hetero.placement.capacity.withheld import Place
from hetero.placement.policy import Policy
from hetero.placement.rules.time_limits import margin
from hetero.record.events import Allocated
from hetero.record.recorder import Recorder
from hetero.record.trial import Objective

_IDLE_SECONDS = 10
# While a search holds its next trials back, as at the end of a round.
_BETWEEN_ROUNDS_SECONDS = 60
_LOOK_SECONDS = 1.0
_NEAR_THE_LIMIT = "is near its time limit"


class Leases:
    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        policy: Policy,
        access: Access,
        queue: Queue,
        trials: Trials,
        recorder: Recorder,
        objective: Objective,
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._policy = policy
        self._access = access
        self._queue = queue
        self._trials = trials
        self._recorder = recorder
        self._objective = objective
        self._has_jobs = any(group.slurm for group in ledger.groups)
        # Also of the nodes that have gone from the ledger.
        self._leases: dict[str, Lease] = {}
        self._used: set[str] = set()
        self._idle_since: dict[str, float] = {}
        self.next_look = 0.0 if self._has_jobs else math.inf

    def note(self, seen: JobSeen) -> None:
        node, began = (seen.lease.host, seen.lease.began) if seen.lease else (None, None)
        fields = {name: value for name, value in vars(seen).items() if name != "lease"}
        self._recorder.append(Allocated(**fields, node=node, began=began))

    def review(self, running: Callable[[], Iterable[Trial]]) -> Iterator[tuple[Trial, str]]:
        """Gives the trials that have to leave, each with the reason."""
        if not self._has_jobs:
            return
        leased = [node for node in self._ledger.nodes.values() if node.lease]
        self._leases.update((node.id, node.lease) for node in leased if node.lease)
        busy = {node for placement in self._ledger.placements for node in placement.nodes}
        self._used |= busy
        if self._backend.now() < self.next_look:
            return
        self.next_look, now = self._backend.now() + _LOOK_SECONDS, self._recorder.clock()
        for node in leased:
            if now >= self._leases[node.id].ends - margin(self._leases[node.id]):
                self._access.close(node.id, _NEAR_THE_LIMIT)
        busy.update(*(earmark.target.nodes for earmark in self._ledger.earmarks.values()))
        self._give_back_idle(leased, busy)
        for trial in running():
            assert trial.attempt
            for own in sorted(trial.attempt.placement.nodes & self._leases.keys()):
                why = self._access.why_closed(own)
                if why or now >= self._policy.leave_at(trial.number, self._leases[own]):
                    yield trial, f"{self._access.name(Place(own))} {why or _NEAR_THE_LIMIT}"

    def settle_lost_lease(self, ended: AttemptExit) -> End | Requeue | None:
        """The exit rule for an attempt that has ended with its node's lease."""
        trial = ended.trial
        attempt = ended.attempt
        result = ended.result
        nodes = sorted(attempt.placement.nodes & self._leases.keys())
        now = self._recorder.clock()
        if result.job_ends:
            self._access.close(ended.slot.node, ENDING)
        if attempt.verdict or result.how != "lost" or not any(map(self._access.why_closed, nodes)):
            return None
        has_saved = self._trials.resume_step(trial) > trial.state.first_step
        is_at_limit = any(now >= self._leases[n].ends - margin(self._leases[n]) for n in nodes)
        if has_saved or not is_at_limit:
            return Requeue("preempted", "its job has ended")
        self._policy.limits.note_cut_off(trial.number, now)
        hopeless = self._policy.limits.is_hopeless(trial.number, trial.request)
        if not hopeless and trial.state.losses < MAX_LOSSES:
            return Requeue("expired", "its job reached its time limit before the trial had saved")
        error = (
            "it runs for longer than a job without saving a checkpoint. Raise cluster.groups."
            f"{attempt.placement.group.name}.slurm.time, or pass save= to hetero.report more often"
        )
        return End("failed", trial.state.score(self._objective), error)

    def _give_back_idle(self, leased: list[Node], busy: set[str]) -> None:
        """A job whose cards are of two models is two nodes, which go together."""
        jobs: dict[str, list[Node]] = {}
        for node in leased:
            jobs.setdefault(self._leases[node.id].job, []).append(node)
        now = self._backend.now()
        trials = self._trials
        is_between_rounds = not self._queue.waiting and (trials.turns.left or trials.on_hold)
        for job, nodes in jobs.items():
            is_closed = any(self._access.why_closed(node.id) for node in nodes)
            is_bad = all(map(self._is_left_out, nodes))
            is_awaited = not (is_closed or is_bad) and self._queue.gathers_on(nodes[0])
            if is_awaited or not busy.isdisjoint(node.id for node in nodes):
                self._idle_since.pop(job, None)
                continue
            patience = _BETWEEN_ROUNDS_SECONDS if is_between_rounds else _IDLE_SECONDS
            if is_closed or is_bad or now >= self._idle_since.setdefault(job, now) + patience:
                why = Return.BAD if is_bad else self._why_returned(nodes)
                for node in nodes:
                    self._ledger.drop(node.id)
                    self._backend.give_back(node.id, why)
                self._queue.cluster_changed()

    def _why_returned(self, nodes: list[Node]) -> Return:
        closed = {self._access.why_closed(node.id) for node in nodes}
        if ENDING in closed:
            return Return.ENDING
        if self._used.isdisjoint(node.id for node in nodes):
            return Return.UNUSED
        return Return.EXPIRING if _NEAR_THE_LIMIT in closed else Return.DONE

    def _is_left_out(self, node: Node) -> bool:
        cards = [self._access.is_left_out([Place(node.id, card)]) for card in node.cards]
        return self._access.is_left_out([Place(node.id)]) or (bool(cards) and all(cards))
