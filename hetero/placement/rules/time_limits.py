"""Which trials fit into the time that a job has left, and when each has to leave."""

import math
from dataclasses import replace

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.groups import may_grow
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Lease
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel, TrialProgress
from hetero.placement.estimates.speeds import Shape
from hetero.record.events import AttemptStopped, Ended, Event, Started
from hetero.record.statuses import StopReason

# The end of a job is kept free for saving: so many seconds, or at most this part of it.
_MARGIN_SECONDS = 120
_MARGIN_PART = 0.2
# A trial leaves with the time for so many more checkpoints in hand, and starts with more.
_CHECKPOINTS_TO_LEAVE = 1.5
_CHECKPOINTS_TO_START = 2
_CAUTION = 1.1
# A job with this part of its time left is as good as a new one.
_FRESH = 0.9
# A trial that a limit has cut off is taken to need so many times as long as it had.
_BEYOND = 1.25


def margin(lease: Lease) -> float:
    """The seconds at a lease's end that are kept free for saving."""
    return min(_MARGIN_SECONDS, _MARGIN_PART * lease.life)


class TimeLimits:
    """Keeps trials off the leased nodes that would end before their work is saved."""

    def __init__(self, ledger: Ledger, progress: ProgressModel) -> None:
        self._ledger = ledger
        self._progress = progress
        self._began: dict[int, tuple[str, float]] = {}
        # By trial and group: the longest that it has run there without reaching a checkpoint.
        self._outlasted: dict[int, dict[str, float]] = {}
        # By group: the time that its latest job had left when it joined.
        self._lives: dict[str, float] = {}

    def observe(self, event: Event) -> None:
        if isinstance(event, Started):
            self._began[event.trial] = (event.group, event.time)
        elif isinstance(event, AttemptStopped) and event.why == StopReason.EXPIRED:
            self.note_cut_off(event.trial, event.time)
        elif isinstance(event, Ended):
            self._began.pop(event.trial, None)
            self._outlasted.pop(event.trial, None)

    def note_cut_off(self, trial: int, now: float) -> None:
        group, began = self._began[trial]
        known = self._outlasted.setdefault(trial, {})
        known[group] = max(known.get(group, 0), now - began)

    def is_hopeless(self, trial: int, request: Request) -> bool:
        """Whether it has itself outlasted a whole job in each of its groups."""
        known = self._outlasted.get(trial, {})
        groups = self._groups(request)
        return all(_BEYOND * known.get(group.name, 0) > self._life(group) for group in groups)

    def suits(self, trial: int, request: Request, group: Group) -> bool:
        """Whether the trial should use the group.

        It shouldn't if a whole job is too short for it there, and another group's may not be.
        """

        def shortfall(of: Group) -> tuple[bool, bool]:
            outlasted = _BEYOND * self._outlasted.get(trial, {}).get(of.name, 0)
            return outlasted > self._life(of), self._need(trial, request, of) > self._life(of)

        own = shortfall(group)
        return not any(own) or own <= min(map(shortfall, self._groups(request)), default=own)

    def too_short(self, trial: int, request: Request, group: Group, now: float) -> set[str]:
        """The group's nodes that end before the trial's work there would be safe."""
        if not group.has_own_nodes:
            return set()
        leases = {n.id: n.lease for n in self._ledger.nodes.values() if n.lease and n.serves(group)}
        if not self.suits(trial, request, group):
            return set(leases)
        need = self._need(trial, request, group)
        return {
            node
            for node, lease in leases.items()
            if lease.ends - now < min(need + margin(lease), _FRESH * lease.life)
        }

    def leave_at(self, trial: int, running: PlacedTrial, lease: Lease) -> float:
        """When it must be asked to leave, to reach a checkpoint. One that ends in time stays."""
        state = self._progress.of(trial)
        last = lease.ends - margin(lease)
        step_time = self._progress.speeds.seconds(state, running.shape) or 0
        left = self._progress.steps_left(state)
        if state.attempt and left and state.attempt.latest + _CAUTION * left * step_time < last:
            return last
        between = self._progress.steps_between_checkpoints(state)
        return last - _CHECKPOINTS_TO_LEAVE * between * step_time

    def _need(self, trial: int, request: Request, group: Group) -> float:
        """The seconds to its first checkpoints, or to its end. 0 where nothing tells."""
        state = self._progress.of(trial)
        shape = Shape(group.name, request.workers, group.cpu)
        step_time = self._progress.speeds.seconds(state, shape) or 0
        start = self._progress.start_seconds or 0
        likely = start + _CAUTION * step_time * self._steps_at_stake(state)
        return max(likely, _BEYOND * self._outlasted.get(trial, {}).get(group.name, 0))

    def _steps_at_stake(self, state: TrialProgress) -> float:
        progress = self._progress
        if not progress.saves(state):
            return progress.steps_left(replace(state, step=0)) or 0
        between = _CHECKPOINTS_TO_START * progress.steps_between_checkpoints(state)
        return min(between, progress.steps_left(state) or between)

    def _groups(self, request: Request) -> list[Group]:
        held = {plan.group.name for plan in self._ledger.plans_when_empty(request)}
        sized = self._ledger.groups_for(request)
        return [g for g in sized if g.name in held or may_grow(self._ledger, g, request)]

    def _life(self, group: Group) -> float:
        """How long a job of the group lasts: as the last one seen did, or else as asked for."""
        offer = group.offer
        if offer is None:
            return math.inf
        for node in self._ledger.nodes.values():
            if node.lease and node.serves(group):
                self._lives[group.name] = node.lease.life
        return self._lives.get(group.name, offer.seconds or math.inf)
