"""The placement policy: what it is told, and what it can be asked."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.memory import HeldShare, enlarged
from hetero.placement.capacity.nodes import Lease
from hetero.placement.decisions import Blocked, Hold, Move, Reorder, Start, Waiting
from hetero.placement.estimates.forecasts import EndForecasts
from hetero.placement.estimates.progress import PlacedTrial, ProgressModel
from hetero.placement.estimates.speeds import shape_of
from hetero.placement.packing import Packing
from hetero.placement.rules.demand import demand
from hetero.placement.rules.moves import next_moves
from hetero.placement.rules.snapshot import SchedulingSnapshot
from hetero.placement.rules.starts import longest, next_start, order_matters
from hetero.placement.rules.swaps import Swaps
from hetero.placement.rules.time_limits import TimeLimits
from hetero.record.events import (
    AttemptStopped,
    BeganAgain,
    Ended,
    Event,
    Launched,
    Limited,
    Reported,
    RestartsForbidden,
    Started,
)
from hetero.record.statuses import StopReason
from hetero.record.trial import Objective

__all__ = ["Hold", "Move", "Policy", "Start", "Waiting"]


class Policy:
    """Decides where each trial starts, and when it moves, grows, shrinks or swaps.

    It has no clock and no source of chance: the same events and calls give the same answers.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        move: bool = True,
        n_jobs: int | None = None,
        max_t: int | None = None,
        rungs: Sequence[int] | None = (),
        objective: Objective | None = None,
        predicted_loss: Callable[[int], float | None] = lambda trial: None,
        packs: bool = False,
    ) -> None:
        """`predicted_loss` is the search's opinion of a trial, and lower is better.

        It is infinite for a trial with no evidence yet, and None if the search has no opinion.
        `packs` says that trials may have `gpu_memory: auto`.
        """
        self._predicted_loss = predicted_loss
        self._ledger = ledger
        self.n_jobs = n_jobs
        self._wants_moves = move
        self.ignores_checkpoints = False
        self._progress = ProgressModel(ledger, max_t, rungs or (), objective)
        self._forecasts = EndForecasts(self._progress)
        self.limits = TimeLimits(ledger, self._progress)
        self.packing = Packing(ledger, self._progress) if packs else None
        self._running = self._forecasts.running
        # By trial: why room is reserved for it. Its next start gives that as its reason.
        self._reasons: dict[int, str] = {}
        self._swaps = Swaps(ledger, self._reasons)
        # Only a trial's start or report makes a swap worth more than it was.
        self._has_progress = False

    @property
    def may_move(self) -> bool:
        return self._wants_moves and not self.ignores_checkpoints

    @property
    def swapping(self) -> Collection[int]:
        """The trials that wait for nothing but the other trial of their swap."""
        return self._swaps.waiting.keys()

    def observe(self, event: Event) -> None:
        """Takes in a journal event, live or replayed."""
        self._progress.observe(event)
        self.limits.observe(event)
        if self.packing:
            self.packing.observe(event)
        if isinstance(event, BeganAgain | RestartsForbidden):
            self.ignores_checkpoints = True  # so each move throws a trial's work away
        elif isinstance(event, Launched) and event.retrying:
            self.ignores_checkpoints = False  # the task may have been mended
        if isinstance(event, Limited):
            self._limit(event.trial, tuple(event.counts))
        elif isinstance(event, Started | Reported):
            self._forecasts.refresh(event.trial)
            self._has_progress = True
            if not self._progress.saves(self._progress.of(event.trial)):
                self._drop_reserved_room(
                    event.trial
                )  # it was taken for one that saves, like others
        elif isinstance(event, AttemptStopped) and event.why != StopReason.MOVED:
            self._drop_reserved_room(event.trial)
        elif isinstance(event, Ended):
            self._drop_reserved_room(event.trial)
            self._swaps.forget(event.trial)

    def decide(
        self, waiting: Sequence[Waiting], *, now: float, more: int = 0, blocked: Blocked = ()
    ) -> Start | list[Hold]:
        """The next start, or the reasons why there is none although something is free.

        `waiting` is in the queue's order, and `more` trials come after those. `blocked` has the
        (group, node) pairs that other Ray jobs have filled. Nothing is booked until `take`.
        """
        self._swaps.expire(now)
        decision = next_start(self._snapshot(waiting, now, more, blocked), self._reasons)
        return self._swaps.explain(decision) if isinstance(decision, Start) else decision

    def order_matters(self, to_start: int, places: int) -> bool:
        """Whether `to_start` trials, left for so many `places`, should start the longest first."""
        return order_matters(self._progress, to_start, places)

    def longer(self, start: Start, candidates: Sequence[int]) -> Reorder | None:
        """The candidate that should have the turn of `start`, whose trial is the first of them."""
        if len(candidates) < 2 or start.trial in self._ledger.reserved_rooms:
            return None
        return longest(self._progress, candidates, shape_of(self._ledger, start.placement))

    def plan_swap(
        self,
        start: Start,
        waiting: Sequence[Waiting],
        *,
        now: float,
        more: int = 0,
        blocked: Blocked = (),
    ) -> Move | None:
        """Reserves the room of `start` for a running trial, if one should have it.

        `start` is then not to be taken.
        """
        if not self.may_move:
            return None
        snapshot = self._snapshot(waiting, now, more, blocked)
        request = next(w.request for w in snapshot.waiting if w.trial == start.trial)
        move = self._swaps.instead_of(snapshot, start, request)
        if move:
            self._reasons[move.trial] = move.reason
            self._progress.of(move.trial).is_displaced = True
        return move

    def take(self, trial: int, request: Request, placement: Placement) -> None:
        """Books the place in which the trial is about to start."""
        self._drop_reserved_room(trial)
        self._ledger.take(placement)
        shape = shape_of(self._ledger, placement)
        self._forecasts.add(trial, PlacedTrial(self.request_of(trial, request), placement, shape))

    def release(self, trial: int) -> None:
        """Frees the trial's place. Room that is reserved for its move stays reserved."""
        self._ledger.release(self._forecasts.remove(trial).placement)
        if reserved := self._ledger.reserved_rooms.get(trial):
            self._ledger.reserve_room(trial, replace(reserved, leaving=None))
        self._swaps.released(trial)

    def plan_moves(
        self, waiting: Sequence[Waiting], *, now: float, more: int = 0, blocked: Blocked = ()
    ) -> list[Move]:
        """Picks the running trials that should restart elsewhere, and reserves their targets.

        A trial that has yet to stop for its move comes again if a better target has freed.
        """
        if not self.may_move:
            return []
        snapshot = self._snapshot(waiting, now, more, blocked)
        moves = next_moves(snapshot)
        self._reasons.update((move.trial, move.reason) for move in moves)
        swaps = self._swaps.begin(snapshot) if self._has_progress else []
        self._has_progress = False
        for move in swaps:
            self._progress.of(move.trial).is_displaced = True
        return moves + swaps

    def demand(
        self, lines: Sequence[tuple[Waiting, int]], *, now: float, may_report: bool
    ) -> tuple[Counter[Group], list[Hold]]:
        """The workers to get nodes for. `lines` has each kind of waiting trial, and how many."""
        snapshot = self._snapshot([waiting for waiting, _ in lines], now, 0, ())
        sized = list(zip(snapshot.waiting, (alike for _, alike in lines), strict=True))
        return demand(snapshot, sized, may_report)

    def leave_at(self, trial: int, lease: Lease) -> float:
        """The time at which the trial should be asked to leave a node whose lease will end."""
        return self.limits.leave_at(trial, self._running[trial], lease)

    def evict(self, trial: int) -> bool:
        """Notes that the trial is to leave, which says nothing against its shape.

        False if it is to stay, since its task ignores checkpoints.
        """
        if self.ignores_checkpoints:
            return False
        self._progress.of(trial).is_displaced = True
        return True

    def restart_seconds(self, trial: int) -> float:
        return self._progress.restart_seconds(self._progress.of(trial))

    def measurements(self) -> list[dict[str, Any]]:
        """The step time of each measured shape, and the cost of a restart, for the record."""
        rows = self._progress.speeds.rows()
        start = self._progress.start_seconds
        if start is not None:
            rows.append({"restart_seconds": round(start + self._progress.stop_seconds, 3)})
        return rows

    def out_of_memory(self, trial: int, request: Request, crowded: bool = False) -> Request | None:
        """What to retry with, asked before or after its `stopped` event. None: give up."""
        state = self._progress.of(trial)
        too_small = list(state.too_small)
        if state.attempt:
            too_small.append(replace(state.attempt.held, crowded=crowded))
        elif not too_small and (running := self._running.get(trial)):
            group = running.placement.group
            node = running.placement.slots[0].node
            name = self._ledger.nodes[node].name if node in self._ledger.nodes else node
            too_small.append(HeldShare(group.name, group.gpu, name))
        return enlarged(self._ledger, request, too_small) if too_small else None

    def request_of(self, trial: int, request: Request) -> Request:
        """The trial's need, raised if it has run out of GPU memory, in this launch or before."""
        if request.auto_memory and self.packing:
            request = self.packing.sized(trial, request)
        state = self._progress.trials.get(trial)
        if state is None or not state.too_small:
            return request
        return enlarged(self._ledger, request, state.too_small) or request

    def _snapshot(
        self, waiting: Sequence[Waiting], now: float, more: int, blocked: Blocked
    ) -> SchedulingSnapshot:
        if self.packing:
            self.packing.refresh()
        waiting = [Waiting(w.trial, self.request_of(w.trial, w.request)) for w in waiting]
        return SchedulingSnapshot(
            self._ledger,
            self._progress,
            self._forecasts,
            waiting,
            more,
            now,
            blocked,
            self.n_jobs,
            self.may_move,
            self._predicted_loss,
            {trial: wait.demoted for trial, wait in self._swaps.waiting.items()},
            self.limits,
        )

    def _limit(self, trial: int, counts: tuple[int, ...]) -> None:
        """Keeps a trial to the numbers of workers that it can run on.

        A task gives them in each attempt, before its first report.
        """
        running = self._running.get(trial)
        reserved = self._ledger.reserved_rooms.get(trial)
        if running:
            request = replace(running.request, worker_counts=counts)
            self._running[trial] = replace(running, request=request)
        if reserved and len(reserved.target.slots) not in counts:
            self._drop_reserved_room(trial)

    def _drop_reserved_room(self, trial: int) -> None:
        self._swaps.withdraw(trial)
        self._ledger.reserve_room(trial, None)
        self._reasons.pop(trial, None)
