"""Feeds events and nodes to the placement policy, and records its speeds and second chances."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hetero.config.cluster import Request
from hetero.engine.backend import NodeDown, NodeUp
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import Requeue
from hetero.engine.trial import AttemptExit, Trial
from hetero.placement.capacity.groups import admit, check_request, describe_groups, describe_size
from hetero.placement.capacity.ledger import Ledger
from hetero.record.events import (
    ClusterDescribed,
    Event,
    Measured,
    NodeJoined,
    NodeLost,
    Packed,
    Reported,
    RestartsForbidden,
    Started,
)
from hetero.record.recorder import Recorder
from hetero.record.statuses import StopReason
from hetero.search.interface import Search

_FIRST_SECONDS = 2.0
_MOST_SECONDS = 600.0
# If others have less of a card, a trial that it can't hold doesn't wait for them to go.
_CROWDED = 0.1
_OF_A_RUN = (Started, Reported, RestartsForbidden)


class Placing:
    """Builds the placement policy, and keeps it and the ledger up to date."""

    def __init__(
        self, ledger: Ledger, searches: Sequence[Search], recorder: Recorder, options: LoopOptions
    ) -> None:
        self._ledger = ledger
        self._searches = searches
        self._recorder = recorder
        schedule = searches[0].schedule(None)
        self.policy = options.policy(
            ledger,
            move=options.settings.move,
            n_jobs=options.settings.n_jobs,
            max_t=schedule.max_t,
            rungs=schedule.rungs,
            objective=options.settings.objective,
            predicted_loss=self._predicted_loss,
            packs=any(request.auto_memory for request in options.requests),
        )
        recorder.observers.append(self._observe)
        # Every kind of request so far.
        self.requests = dict.fromkeys(options.requests)
        self._measured = self.policy.measurements()
        self._pause = _FIRST_SECONDS
        self._next = 0.0

    def observing(self, events: Iterable[Event]) -> Iterator[Event]:
        """Passes a replay's events on, once the policy has seen each."""
        for event in events:
            self._observe(event)
            yield event
        self._measured = self.policy.measurements()

    def _observe(self, event: Event) -> None:
        """A run that was copied from another sweep says nothing of this one's places."""
        trials = self._recorder.state.trials
        if not (isinstance(event, _OF_A_RUN) and trials[event.trial].is_copy):
            self.policy.observe(event)

    def on_node(self, event: NodeUp | NodeDown) -> None:
        if isinstance(event, NodeDown):
            self._ledger.drop(event.node.id)
            if event.lost:
                self._recorder.append(NodeLost(node=event.node.name))
            if event.node.lease:
                self._describe_cluster()
            return
        admit(self._ledger, event.node)
        if event.hardware is not None:
            self._recorder.append(NodeJoined(node=event.node.name, hardware=event.hardware))
            self._describe_cluster()

    def _describe_cluster(self) -> None:
        cluster = describe_groups(self._ledger.emptied(), list(self.requests))
        self._recorder.append(ClusterDescribed(**cluster))

    def request_of(self, trial: Trial, asked: Request) -> Request:
        """What the trial waits for. Raises a `UsageError` if no group can hold what it `asked`."""
        if asked not in self.requests:
            check_request(self._ledger, asked)
            self.requests[asked] = None
        if trial.confined_to:
            group = trial.confined_to.group
            workers = len(trial.confined_to.slots)
            asked = replace(asked, groups=(group.name,), workers=workers, cpu=group.cpu)
            asked = replace(asked, max_workers=None, max_cpu=None)
        # What `auto` comes to changes while the trial waits, so the policy sizes it anew each time.
        return asked if asked.auto_memory else self.policy.request_of(trial.number, asked)

    def record_speeds(self, now: float) -> None:
        """Journals the measured speeds, ever more rarely since they settle."""
        if not self._next:
            self._next = now + self._pause
        if now >= self._next:
            self._record_changed_speeds()
            self._next = now + self._pause

    def _record_changed_speeds(self) -> None:
        speeds = self.policy.measurements()
        if speeds != self._measured:
            self._measured = speeds
            self._pause = min(2 * self._pause, _MOST_SECONDS)
            self._recorder.append(Measured(speeds=speeds))

    def close(self) -> None:
        self._record_changed_speeds()
        if self.policy.packing:
            self._recorder.append(Packed(**self.policy.packing.findings()))

    def give_second_chance(self, ended: AttemptExit) -> Requeue | None:
        """The exit rule for an error that comes from where the trial was put. It uses no retry."""
        trial = ended.trial
        result = ended.result
        placement = ended.attempt.placement
        came_from = trial.came_from
        moved = ended.requeues_as(StopReason.MOVED)
        trial.came_from = placement if moved and self.policy.may_move else None
        if not ended.is_own_failure:
            return None
        too_small = placement.group.gpu and result.out_of_gpu_memory
        crowded = bool(self._ledger.busy_cards(placement, _CROWDED))
        larger = too_small and self.policy.out_of_memory(trial.number, trial.request, crowded)
        if larger:
            need = f"{larger.least_share:.4g} of a card"
            if larger.gpu_memory:
                need = f"{describe_size(larger.gpu_memory)} of GPU memory"
            trial.came_from = came_from
            reason = f"it ran out of memory, and now gets {need}"
            return Requeue(StopReason.OUT_OF_MEMORY, result.detail, reason, crowded)
        if came_from and (too_small or trial.state.steps == trial.state.first_step):
            trial.confined_to = came_from
            name = came_from.group.name
            reason = f"it failed after a move, so it goes back to {name} and stays there"
            return Requeue(StopReason.MOVE_UNDONE, result.detail, reason)
        return None

    def _predicted_loss(self, number: int) -> float | None:
        # A trial that is yet to be drawn isn't in the record.
        trial = self._recorder.state.trials.get(number)
        return self._searches[trial.search if trial else 0].predicted_loss(number)
