"""The policy's side of a running sweep: what it hears, and what it has to say for the record."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hetero.cluster.nodes import Fleet
from hetero.engine.outcomes import Again, End, ran_out_of_gpu_memory
from hetero.engine.run import Run
from hetero.placement.capacity.groups import describe_groups, describe_size
from hetero.placement.policy import Move, Policy
from hetero.record.journal import read_events
from hetero.record.recorder import Recorder
from hetero.search.schedulers import Scheduling
from hetero.space.study import Study
from hetero.worker.messages import Result

_FIRST_SECONDS, _MOST_SECONDS = 2.0, 600.0


class Steering:
    def __init__(
        self, study: Study, scheduling: Scheduling, fleet: Fleet, recorder: Recorder
    ) -> None:
        self._study, self._fleet, self._recorder = study, fleet, recorder
        settings = study.settings
        self.policy = Policy(
            fleet.ledger,
            move=settings.move,
            n_jobs=settings.n_jobs,
            max_t=scheduling.max_t,
            rungs=scheduling.rungs if settings.repeats == 1 or settings.repeat_top else (),
        )
        for event in read_events(recorder.folder):
            self.policy.observe(event)
        recorder.observers.append(self.policy.observe)
        self._measured = self.policy.measurements()
        self._pause = _FIRST_SECONDS
        self._next = time.monotonic() + self._pause

    def note(self, event: str, **fields: object) -> None:
        """For what the queue has to tell."""
        self._recorder.note(event, **fields)
        if event == "node_joined":
            cluster = describe_groups(self._fleet.ledger, self._study.requests)
            self._recorder.note("cluster", **cluster, emulated=False)

    def note_speeds(self, last: bool = False) -> None:
        """Ever more rarely, since they settle."""
        if last or time.monotonic() >= self._next:
            if (speeds := self.policy.measurements()) != self._measured:
                self._measured, self._pause = speeds, min(2 * self._pause, _MOST_SECONDS)
                self._recorder.note("measured", speeds=speeds)
            self._next = time.monotonic() + self._pause

    def order(self, moves: Iterable[Move], bound: Iterable[Run]) -> None:
        runs = {run.entry.number: run for run in bound} if moves else {}
        for move in moves:
            run = runs[move.trial]
            if run.attempt and not run.verdict:
                self._recorder.note("moving", **vars(move))
                run.attempt.move()

    def second_chance(self, run: Run, result: Result, outcome: End | Again) -> End | Again:
        """An error that comes from where the trial was put uses none of its `retries`."""
        assert run.binding
        placement, came_from = run.binding.reservation.placement, run.came_from
        run.came_from = placement if getattr(outcome, "why", None) == "moved" else None
        if run.verdict or result.how not in ("raised", "crashed") or result.disk_full:
            return outcome
        too_small = placement.group.gpu and ran_out_of_gpu_memory(result)
        if too_small and (larger := self.policy.out_of_memory(run.entry.number, run.request)):
            need = f"{larger.least_share:.4g} of a card"
            if larger.gpu_memory:
                need = f"{describe_size(larger.gpu_memory)} of GPU memory"
            run.came_from = came_from
            return Again(
                "out_of_memory", result.detail, f"it ran out of memory, and now gets {need}"
            )
        if came_from and (too_small or run.entry.state.steps == run.first_step):
            group, workers = came_from.group, len(came_from.slots)
            fixed: dict[str, Any] = {"groups": (group.name,), "workers": workers, "cpu": group.cpu}
            run.request = replace(run.request, **fixed, max_workers=None, max_cpu=None)
            reason = f"it failed after a move, so it goes back to {group.name} and stays there"
            return Again("move_undone", result.detail, reason)
        return outcome
