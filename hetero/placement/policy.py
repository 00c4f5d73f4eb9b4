"""The placement policy: what it is told, and what it can be asked."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hetero.placement.capacity.ledger import Ledger, Placement
from hetero.placement.capacity.memory import HeldShare, enlarged
from hetero.placement.decisions import Hold, Move, Start, Waiting
from hetero.placement.estimates.forecasts import Forecasts
from hetero.placement.estimates.makespan import estimate_makespan
from hetero.placement.estimates.progress import Running, Tracker
from hetero.placement.estimates.shapes import shape_of
from hetero.placement.rules.fairness import Blocked
from hetero.placement.rules.moves import next_moves
from hetero.placement.rules.outlook import Outlook
from hetero.placement.rules.starts import next_start
from hetero.record.events import AttemptStopped, Ended, Event, Reported, Started
from hetero.settings.schema import Request

__all__ = ["Hold", "Move", "Policy", "Start", "Waiting", "estimate_makespan"]


class Policy:
    """It has no clock and no source of chance: the same events and calls give the same answers."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        move: bool = True,
        n_jobs: int | None = None,
        max_t: int | None = None,
        rungs: Iterable[int] | None = (),
    ) -> None:
        self._ledger, self.may_move, self._n_jobs = ledger, move, n_jobs
        self._tracker = Tracker(ledger, max_t, rungs or ())
        self._forecasts = Forecasts(self._tracker)
        self._running = self._forecasts.running
        self._reasons: dict[int, str] = {}

    @property
    def at_its_cap(self) -> bool:
        return self._n_jobs is not None and len(self._ledger.placements) >= self._n_jobs

    def observe(self, event: Event) -> None:
        """Take in a journal event, live or replayed."""
        self._tracker.observe(event)
        if isinstance(event, Started | Reported):
            self._forecasts.refresh(event.trial)
            if not self._tracker.saves(self._tracker.of(event.trial)):
                self._drop_earmark(event.trial)  # it was taken for one that saves, like others
        elif isinstance(event, Ended) or (
            isinstance(event, AttemptStopped) and event.why != "moved"
        ):
            self._drop_earmark(event.trial)

    def decide(
        self, waiting: Sequence[Waiting], *, now: float, more: int = 0, blocked: Blocked = ()
    ) -> Start | list[Hold]:
        """The next start, or the reasons why there is none although something is free.

        `waiting` is in the queue's order, and `more` trials come after those. `blocked` has the
        (group, node) pairs that other Ray jobs have filled. Nothing is booked until `take`.
        """
        return next_start(self._outlook(waiting, now, more, blocked), self._reasons)

    def take(self, trial: int, request: Request, placement: Placement) -> None:
        self._drop_earmark(trial)
        self._ledger.take(placement)
        shape = shape_of(self._ledger, placement)
        self._forecasts.add(trial, Running(self.request_of(trial, request), placement, shape))

    def release(self, trial: int) -> None:
        self._ledger.release(self._forecasts.remove(trial).placement)
        if earmark := self._ledger.earmarks.get(trial):
            self._ledger.earmark(trial, replace(earmark, leaving=None))

    def moves(
        self, waiting: Sequence[Waiting], *, now: float, more: int = 0, blocked: Blocked = ()
    ) -> list[Move]:
        """The running trials that should restart elsewhere. Their targets are earmarked.

        A trial that has yet to stop for its move comes again if a better target has freed.
        """
        if not self.may_move:
            return []
        moves = next_moves(self._outlook(waiting, now, more, blocked))
        self._reasons.update((move.trial, move.reason) for move in moves)
        return moves

    def measurements(self) -> list[dict[str, Any]]:
        rows, start = self._tracker.speeds.rows(), self._tracker.start_seconds
        if start is not None:
            rows.append({"restart_seconds": round(start + self._tracker.stop_seconds, 3)})
        return rows

    def out_of_memory(self, trial: int, request: Request) -> Request | None:
        """What to retry with, asked before or after its `stopped` event. None: give up."""
        progress = self._tracker.of(trial)
        too_small = list(progress.too_small)
        if progress.attempt:
            too_small.append(progress.attempt.held)
        elif not too_small and (running := self._running.get(trial)):
            group, node = running.placement.group, running.placement.slots[0].node
            name = self._ledger.nodes[node].name if node in self._ledger.nodes else node
            too_small.append(HeldShare(group.name, group.gpu, name))
        return enlarged(self._ledger, request, too_small) if too_small else None

    def request_of(self, trial: int, request: Request) -> Request:
        """The trial's need, raised if it has run out of GPU memory, in this launch or before."""
        progress = self._tracker.trials.get(trial)
        if progress is None or not progress.too_small:
            return request
        return enlarged(self._ledger, request, progress.too_small) or request

    def _outlook(
        self, waiting: Sequence[Waiting], now: float, more: int, blocked: Blocked
    ) -> Outlook:
        waiting = [Waiting(w.trial, self.request_of(w.trial, w.request)) for w in waiting]
        return Outlook(
            self._ledger,
            self._tracker,
            self._forecasts,
            waiting,
            more,
            now,
            blocked,
            self._n_jobs,
            self.may_move,
        )

    def _drop_earmark(self, trial: int) -> None:
        self._ledger.earmark(trial, None)
        self._reasons.pop(trial, None)
