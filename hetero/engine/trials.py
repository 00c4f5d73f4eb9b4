"""The sweep's trials from their draw to their end: journals each change, and tells the search."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import End, finished
from hetero.engine.trial import Phase, Trial
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.record.events import (
    AttemptStopped,
    Cloned,
    Created,
    Ended,
    Event,
    Launched,
    Reopened,
    Reported,
    Started,
    TrialEvent,
    Warned,
)
from hetero.record.receipts import read_receipt, remove_receipt
from hetero.record.recorder import Recorder
from hetero.record.state import FAILURES, SweepState, TrialState
from hetero.record.trial_files import TrialFiles
from hetero.search.interface import Clone, Decision, NewTrial, Pause, Prune, Search
from hetero.worker.context import Context
from hetero.worker.messages import Report, Result, Rules

# If this many trials at the start all fail, the fault is not in their values.
FIRST_FAILURES = 5
# Shorter waits for the driver are the ordinary cost of a step.
_LEAST_WAIT_SECONDS = 0.05


def notable(waited: float) -> float:
    return round(waited, 4) if waited >= _LEAST_WAIT_SECONDS else 0


class Trials:
    def __init__(self, searches: Sequence[Search], recorder: Recorder, options: LoopOptions):
        self.searches, self._recorder, self._options = searches, recorder, options
        self.live: dict[int, Trial] = {}
        self.files = TrialFiles(recorder.folder, options.keep_checkpoints)
        # What the searches have decided, for the caller to carry out in order.
        self.decisions: deque[Decision] = deque()
        self.next_number = max(recorder.state.trials, default=-1) + 1
        self._has_objective = any(search.needs_values for search in searches)
        self._without_value: dict[int, str | None] = {}

    @property
    def all_ended(self) -> bool:
        return not self.live and all(search.all_drawn for search in self.searches)

    @property
    def first_all_failed(self) -> bool:
        first = (self._recorder.state.trials.get(number) for number in range(FIRST_FAILURES))
        return all(trial and trial.status in FAILURES for trial in first)

    def note(self, event: TrialEvent) -> None:
        self._recorder.note(event)
        self.decisions += self._follow(event, self._recorder.state)

    def replay(self, events: Iterable[Event]) -> None:
        """Tells the searches all that earlier launches knew, in the same order.

        Of their decisions, only the stops that a crash kept out of the journal are left to do.
        """
        then, stops = SweepState(), dict[int, Prune]()
        for event in events:
            then.apply(event)
            for decision in self._follow(event, then):
                if isinstance(decision, Prune):
                    stops[decision.trial] = decision
                elif isinstance(decision, Pause):
                    self.live[decision.trial].phase = Phase.PAUSED
            cloned = isinstance(event, AttemptStopped) and event.why == "cloned"
            if isinstance(event, TrialEvent) and (cloned or isinstance(event, Started | Reopened)):
                self.live[event.trial].phase = Phase.WAITING
                if not cloned:
                    stops.pop(event.trial, None)
        self.decisions += stops.values()

    def close_decided(self) -> None:
        """Writes `ended` for trials that were pruned, diverged or returned just before a crash."""
        for trial in list(self.live.values()):
            self._end_pruned()
            result = self.recover_return(trial) if trial.phase is not Phase.ENDED else None
            if trial.phase is not Phase.ENDED and self.diverged(trial):
                self.end(trial, End("diverged", trial.state.scores[-1][1]))
            self._end_pruned()
            if trial.phase is not Phase.ENDED and result:
                self.end(trial, finished(trial.state, result, self._options.objective))
        self._end_pruned()
        self._fail_those_without_value()

    def create(self, search: Search, new: NewTrial, folder: Path) -> Trial:
        home = self._recorder.folder
        self.next_number = max(self.next_number, new.number + 1)
        self.note(
            Created(
                trial=new.number,
                **vars(new.choice),
                folder=str(folder.relative_to(home) if folder.is_relative_to(home) else folder),
                seed=new.seed,
                repeat_of=new.repeat_of,
                search=self.searches.index(search),
            )
        )
        return self.live[new.number]

    def reopen(self, trial: TrialState, code: int) -> None:
        """Has a failed trial run again, from its start."""
        self.files.checkpoints(trial).keep_only([])
        self.note(Reopened(trial=trial.number, code=code))

    def usable_steps(self, trial: Trial) -> list[int]:
        return self.files.usable_steps(trial.state) if self._options.listening else []

    def prepare(self, trial: Trial) -> tuple[Context, Rules]:
        """For its next attempt, which goes on from its last checkpoint."""
        state, options, folder = trial.state, self._options, self.files.folder(trial.state)
        if not options.listening:
            return Context(trial=state.number, folder=folder), Rules()
        remove_receipt(folder, state.number)
        saved, watch = self.usable_steps(trial), trial.search.watch(state)
        step = max(saved, default=0)
        scores = [(at, values) for at, values in state.scores if at in saved]
        best = min(scores, key=lambda score: options.objective.loss(score[1]), default=None)
        checkpoint = self.files.checkpoints(state).path(step) if step else None
        context = Context(state.number, state.seed, folder, checkpoint=checkpoint, step=step)
        return context, Rules(
            listening=True,
            metrics=options.objective.metrics,
            maximize=options.objective.directions[0] == "maximize",
            max_t=watch.max_t,
            rungs=watch.rungs,
            checkpoint_every=options.checkpoint_every,
            keep_best=options.keep_checkpoints > 0,
            best=best and (best[0], best[1][0]),
            keep=watch.keep,
            leave_at=trial.job.leave_at if trial.job else None,
        )

    def start(
        self, trial: Trial, step: int, placement: Placement, nodes: dict[str, Node], reason: str
    ) -> None:
        group, slots = placement.group, placement.slots
        self.note(
            Started(
                trial=trial.number,
                step=step,
                group=group.name,
                cpu=group.cpu,
                gpu=group.gpu,
                workers=[{"node": nodes[slot.node].name, "cards": slot.cards} for slot in slots],
                declared=any(slot.cards and nodes[slot.node].declared for slot in slots),
                reason=reason,
            )
        )

    def report(self, trial: Trial, report: Report) -> None:
        rounded = {"time": round(report.time, 4), "waited": notable(report.waited)}
        self.note(Reported(trial=trial.number, **{**vars(report), **rounded}))

    def diverged(self, trial: Trial) -> bool:
        scores = trial.state.scores
        return bool(scores) and not all(map(math.isfinite, scores[-1][1]))

    def clone(self, clone: Clone) -> bool:
        """False if the donor's checkpoint is gone."""
        trials = self._recorder.state.trials
        if clone.step not in self.files.checkpoints(trials[clone.donor]).steps():
            text = f"Trial {clone.trial} isn't cloned: trial {clone.donor} has lost its checkpoint."
            self._recorder.note(Warned(text=text))
            return False
        self.files.stage_clone(trials[clone.trial], trials[clone.donor], clone.step)
        self.note(
            Cloned(trial=clone.trial, donor=clone.donor, step=clone.step, **vars(clone.choice))
        )
        return True

    def end(self, trial: Trial, end: End, waited: float = 0) -> None:
        state, objective = trial.state, self._options.objective
        status, error, remark = end.status, end.error, None
        if status == "completed" and end.values is None:
            # It is no fault to return nothing in a sweep where no trial returns anything.
            status, error = ("failed", error) if self._has_objective else (status, None)
            remark = end.error
        best = state.best_score(objective) if objective.score == "best" else None
        if state.inherited_step is not None:
            self.files.usable_steps(state)
        self.note(
            Ended(
                trial=state.number,
                status=status,
                values=end.values,
                error=error,
                best_step=best and best[0],
                remark=remark,
                waited=notable(waited),
            )
        )
        if self._options.listening:
            remove_receipt(self.files.folder(state), state.number)
            self.files.trim(objective)
        self._fail_those_without_value()

    def recover_return(self, trial: Trial) -> Result | None:
        """If the task returned although the sweep never heard of it, takes in what it left."""
        state = trial.state
        receipt = read_receipt(self.files.folder(state), state.number)
        if receipt is None or state.inherited_step is not None or not self._options.listening:
            return None
        for report in receipt.reports:
            if report["step"] > state.steps and not self.diverged(trial):
                self.report(trial, Report(**report))
        return Result("returned", tuple(receipt.values or ()) or None, receipt.detail)

    def _follow(self, event: Event, state: SweepState) -> list[Decision]:
        """`state` has had the event, and none after it."""
        if isinstance(event, Launched):
            return [decision for search in self.searches for decision in search.hear(event, state)]
        if not isinstance(event, TrialEvent) or event.trial not in state.trials:
            return []
        trial = self._recorder.state.trials[event.trial]
        search = self.searches[trial.search]
        if isinstance(event, Created | Reopened):
            self.live[event.trial] = Trial(trial, search)
            self.files.discard_ended(trial)
        elif isinstance(event, Ended):
            self._has_objective |= bool(event.values)
            self._without_value.pop(event.trial, None)
            if event.status == "completed" and not event.values:
                self._without_value[event.trial] = event.remark
            if event.trial in self.live:
                self.live.pop(event.trial).phase = Phase.ENDED
                self.files.add_ended(trial)
        return search.hear(event, state)

    def _end_pruned(self) -> None:
        """While no trial runs. One trial's end can complete a round, and so prune others."""
        while self.decisions:
            decision = self.decisions.popleft()
            trial = self.live.get(decision.trial)
            if trial and isinstance(decision, Prune):
                score = trial.state.score(self._options.objective)
                self.end(
                    trial, End("failed" if decision.error else "pruned", score, decision.error)
                )

    def _fail_those_without_value(self) -> None:
        while self._has_objective and self._without_value:
            number, remark = self._without_value.popitem()
            self.note(Ended(trial=number, status="failed", error=remark))
