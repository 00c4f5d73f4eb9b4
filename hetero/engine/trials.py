"""The sweep's trials from their draw to their end: journals each change, and tells the search."""

import math
import os
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import End, Requeue, ended_by, finished, pruned
from hetero.engine.preparing import prepare_attempt
from hetero.engine.trial import Phase, Trial
from hetero.engine.turns import RoundRobin
from hetero.errors import UsageError
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import Node
from hetero.record.checkpoints import TooLarge
from hetero.record.checkpoints.store import CheckpointStore
from hetero.record.events import (
    AttemptStopped,
    BeganAgain,
    Budgeted,
    Cancelling,
    Cloned,
    Closed,
    Created,
    Delivered,
    Ended,
    Event,
    Finishing,
    Halting,
    Inherited,
    Judged,
    Limited,
    Peaked,
    Reopened,
    Reported,
    RestartsForbidden,
    Scored,
    Started,
    TrialEvent,
    Warned,
)
from hetero.record.files import DiskFull, lack_named_by
from hetero.record.job_folders import JobFolders
from hetero.record.recorder import Recorder
from hetero.record.result_file import read_result_file, remove_result_file
from hetero.record.state import SweepState
from hetero.record.statuses import FinishReason, Judgement, Status, StopReason
from hetero.record.trial import FAILURES, TrialState
from hetero.search.interface import (
    Budget,
    Clone,
    Decision,
    Finish,
    JournalEntry,
    Keep,
    NewTrial,
    Pause,
    Prune,
    Resume,
    Search,
    TrialDecision,
    TrialSchedule,
    tell,
)
from hetero.worker.context import Context
from hetero.worker.messages import (
    ClosingMetrics,
    Delivery,
    Ending,
    Fact,
    MemoryPeak,
    NoRestarts,
    Remark,
    ReportRules,
    Result,
    StepReport,
)

# If this many first points all fail, and one of each search, the fault is not in their values.
FIRST_FAILURES = 5
# Shorter waits for the driver are the ordinary cost of a step.
_LEAST_WAIT_SECONDS = 0.05
_JUDGEMENTS = {Pause: Judgement.PAUSE, Resume: Judgement.RESUME, Prune: Judgement.DROP}
_NO_RESTARTS = (
    "{} So no trial is moved or paused by choice, and one that is interrupted begins again."
)


def notable(waited: float) -> float:
    """A wait for the driver as the journal has it: rounded, and 0 if it is short."""
    return round(waited, 4) if waited >= _LEAST_WAIT_SECONDS else 0


class Trials:
    """Stands between an engine, the journal and the searches.

    `record` is where a fact becomes a decision: it journals the event, hands it to the trial's
    search, and leaves the answer in `decisions`. Events get plain strings, and no enum's members,
    so that their readers see the same in a live sweep as in a replay.
    """

    def __init__(self, searches: Sequence[Search], recorder: Recorder, options: LoopOptions):
        self.searches = list(searches)
        self._recorder = recorder
        self._options = options
        self._objective = options.settings.objective
        self.turns = RoundRobin(self.searches)
        # All trials, also the ended ones.
        self.recorded = recorder.state.trials
        self.live: dict[int, Trial] = {}
        self.checkpoints = CheckpointStore(
            recorder.place, recorder.state, options.settings.keep_checkpoints
        )
        self._folders = JobFolders(recorder.folder)
        # What the searches have decided, for the loop to obey in order.
        self.decisions: deque[TrialDecision] = deque()
        # The trials whose last `judged` event is a pause, however their attempt has ended since.
        self.on_hold: set[int] = set()
        # The pruned trials between their `finishing` event and the `reopened` that follows it.
        self._to_reopen: dict[int, None] = {}
        self.next_number = recorder.state.next_number
        self._has_objective = any(search.needs_values for search in searches)
        # The trials that have completed with no value, each with the remark on that.
        self._without_value: dict[int, str | None] = {}
        self._may_give_up = options.listening

    @property
    def all_ended(self) -> bool:
        return not self.live and all(search.all_drawn for search in self.searches)

    @property
    def are_hopeless(self) -> bool:
        """Whether the first points have all failed in this launch, and more are to come."""
        return self._may_give_up and self._first_all_failed() and not self.all_ended

    def begin_launch(self) -> None:
        # Whoever resumes a sweep whose first points have failed wants the others run.
        if self._first_all_failed():
            self._may_give_up = False

    def replace_searches(self, searches: Sequence[Search]) -> None:
        """The new ones have heard the whole journal. Whoever holds `searches` sees them too."""
        self.searches[:] = searches
        for trial in self.live.values():
            trial.search = searches[trial.state.search]
        for index in range(len(searches)):
            self.turns.wake(index)

    def record(self, event: TrialEvent | Halting) -> None:
        """Journals the event, tells the searches that it concerns, and keeps their decisions."""
        state = self._recorder.state
        for decision in self._follow(self._recorder.append(event), state):
            if not isinstance(decision, JournalEntry):
                self.decisions.append(decision)
            elif isinstance(decision.event, Warned):
                self._recorder.warn_once(decision.event.text)
            elif isinstance(event, TrialEvent):
                search = state.trials[event.trial].search
                self._recorder.append(replace(decision.event, search=search))

    def heeds(self, decision: TrialDecision) -> bool:
        """Whether it is to be carried out. Only an error can stop a trial that is finishing."""
        if isinstance(decision, Finish):
            return self._can_finish(self.recorded[decision.trial])
        trial = self.live.get(decision.trial)
        if trial is None or trial.is_ending:
            return False
        if isinstance(decision, Keep) or (isinstance(decision, Prune) and decision.error):
            return True
        return not trial.state.finishing

    def _can_finish(self, trial: TrialState) -> bool:
        return trial.status == Status.PRUNED or not (trial.status or trial.finishing)

    def explain(self, decision: TrialDecision | Resume) -> None:
        """Journals a decision that is about to be carried out, if it has a reason."""
        if isinstance(decision, Pause | Resume | Prune) and decision.reason:
            number = decision.trial
            verdict = _JUDGEMENTS[type(decision)].value
            step = self.live[number].state.reached
            self.record(Judged(trial=number, verdict=verdict, step=step, reason=decision.reason))

    def record_cancel(self, trial: Trial, by: str) -> None:
        self.record(Cancelling(trial=trial.number, by=by))

    def replay(self, events: Iterable[Event]) -> None:
        """Tells the searches all that earlier launches knew, in the same order.

        Of their decisions, only the stops that a crash kept out of the journal are left to do.
        """
        then = SweepState()
        stops = dict[int, Prune]()
        for event in events:
            then.apply(event)
            for decision in self._follow(event, then):
                if isinstance(decision, Prune):
                    stops[decision.trial] = decision
                elif isinstance(decision, Pause) and self.heeds(decision):
                    self.live[decision.trial].enter(Phase.PAUSED)
            if isinstance(event, Started | Reopened):
                self.live[event.trial].enter(Phase.WAITING)
                stops.pop(event.trial, None)
            elif isinstance(event, AttemptStopped) and event.why == StopReason.CLONED:
                self.live[event.trial].enter(Phase.WAITING)
            elif isinstance(event, Judged) and event.verdict == Judgement.DROP:
                stops[event.trial] = Prune(event.trial)
        for number in self.on_hold:
            self.live[number].enter(Phase.PAUSED)
        self.decisions += stops.values()

    def close_decided(self) -> None:
        """After `replay`: ends the trials whose end a crash has kept out of the journal.

        They were cancelled or pruned, had diverged, or had returned. It also reopens those that
        the crash has left pruned after their `finishing` event.
        """
        self._reopen_finishing()
        for trial in [trial for trial in self.live.values() if trial.state.cancelling]:
            self.end_by(trial, End(Status.CANCELLED))
        for trial in list(self.live.values()):
            self._end_pruned()
            # Its result file may be that of an earlier budget, so such a run is made again.
            is_known = trial.phase is not Phase.ENDED and trial.state.budget is None
            result = self.recover_return(trial) if is_known else None
            if trial.phase is not Phase.ENDED and self.diverged(trial):
                self.end_by(trial, End(Status.DIVERGED))
            self._end_pruned()
            if trial.phase is not Phase.ENDED and result:
                self.end(trial, finished(trial.state, result, self._objective))
        self._end_pruned()
        self._fail_those_without_value()

    def create(self, search: int, new: NewTrial, folder: Path) -> Trial:
        """Journals a trial that a search has drawn. `folder` is the job folder that it asks for."""
        name = str(folder)
        if self._options.listening:
            repeat = new.repeat_of is not None
            name = self._folders.choose(folder, new.number, new.choice.overrides, repeat)
        self.next_number = max(self.next_number, new.number + 1)
        self.record(
            Created(
                trial=new.number,
                **vars(new.choice),
                folder=name,
                seed=new.seed,
                repeat_of=new.repeat_of,
                search=search,
                seeded_as=new.seeded_as,
                code=new.code,
            )
        )
        return self.live[new.number]

    def withdraw(self, number: int) -> None:
        """Forgets a trial that has never run. Its search has to be replaced."""
        trial = self.live.pop(number)
        trial.enter(Phase.ENDED)
        self.turns.live[trial.state.search] -= 1

    def reopen(self, trial: TrialState, code: int) -> None:
        """Has a failed trial run again, from its start."""
        self.checkpoints.of(trial).remove_all()
        self.record(Reopened(trial=trial.number, code=code))

    def finish(self, finish: Finish) -> Trial:
        """Journals that a trial is to run to its end. One that was pruned or paused then waits."""
        number = finish.trial
        step = self.recorded[number].reached
        self.record(Finishing(trial=number, why=str(finish.why), step=step, reason=finish.reason))
        self._reopen_finishing()
        return self.live[number]

    def _reopen_finishing(self) -> None:
        """They keep their code, which is that of the trials they are compared with."""
        for number in list(self._to_reopen):
            self.record(Reopened(trial=number, code=self.recorded[number].code))

    def schedule(self, trial: Trial) -> TrialSchedule:
        """What its search needs from its next attempt. A finishing trial waits for no verdict.

        It also skips the small budgets, unless it is an audit, whose evidence their values are.
        """
        schedule = trial.search.schedule(trial.state)
        if not trial.state.finishing:
            return schedule
        budget = schedule.budget
        if budget and trial.state.finishing != FinishReason.AUDIT:
            budget = Budget(budget.key, self._options.settings.max_t or 0)
        return replace(schedule, rungs=(), budget=budget)

    def set_budget(self, trial: Trial) -> None:
        """Journals the next attempt's budget, if that is new. Such a run starts from nothing."""
        state = trial.state
        budget = self.schedule(trial).budget
        if not budget:
            return
        skips_ahead = state.finishing and state.budget != budget.amount
        if state.budget is None or state.has_spent_budget or skips_ahead:
            self.record(Budgeted(trial=trial.number, key=budget.key, budget=budget.amount))

    def give_weights(self, trial: Trial) -> None:
        """If the trial is to test another run's weights, they become its one checkpoint."""
        state = trial.state
        weights = self.schedule(trial).weights
        if not weights or self.checkpoints.usable_steps(state):
            return
        try:
            report = weights.give_to(self.checkpoints.of(state), check=state.attempts > 0)
        except (OSError, TooLarge) as error:
            if isinstance(error, OSError) and (lack := lack_named_by(error)):
                raise DiskFull(lack, os.strerror(lack)) from error  # which stops the sweep
            raise UsageError(f"the weights in {weights.folder} can't be used: {error}") from None
        source = os.path.relpath(weights.folder, self._recorder.folder)
        self.record(Inherited(trial=trial.number, reports=[report], weights=source))

    def is_a_rung(self, trial: Trial, end: End) -> bool:
        """Whether the run that has come to this end had less than the last budget.

        The journal decides. After a resume, the search may want another budget than the run has.
        """
        settings = self._options.settings
        if not settings.budget_key or end.status != Status.COMPLETED or not end.values:
            return False
        return trial.state.budget != settings.max_t

    def resume_step(self, trial: Trial) -> int:
        """The step that a trial with no ranks would go on from."""
        if not self._options.listening:
            return 0
        return max(self.checkpoints.usable_steps(trial.state), default=0)

    def record_stop(self, trial: Trial, requeue: Requeue, waited: float = 0) -> None:
        """Takes back the checkpoints of an attempt whose trial goes on, and journals the stop."""
        state = trial.state
        if requeue.why == StopReason.DAMAGED:
            self.checkpoints.of(state).discard(state.first_step)
        elif requeue.why == StopReason.OVERWRITTEN:
            self.checkpoints.of(state).roll_back(state.taken_over_at)
        elif requeue.why == StopReason.NOT_RESTORED:
            self._forbid_restarts(trial, str(requeue.reason))
        if requeue.why in (StopReason.OVERWRITTEN, StopReason.NOT_RESTORED, StopReason.REFUSED):
            remove_result_file(self._job_folder(state), state.number)
        if self._options.listening:
            self.checkpoints.reclaim(state)
        self.record(
            AttemptStopped(
                trial=state.number,
                step=self.resume_step(trial),
                why=requeue.why.value,
                error=requeue.error,
                reason=requeue.reason,
                crowded=requeue.crowded,
                waited=notable(waited),
            )
        )

    def record_score(self, trial: Trial, end: End, waited: float) -> None:
        """Journals the result of a run that had less than the last budget."""
        number = trial.number
        self.record(Scored(trial=number, budget=trial.state.reached, values=end.values or ()))
        self.record(
            AttemptStopped(
                trial=number, step=0, why=StopReason.SCORED.value, waited=notable(waited)
            )
        )

    def prepare(self, trial: Trial) -> tuple[Context, ReportRules]:
        return prepare_attempt(
            trial, self.schedule(trial), self.checkpoints, self._recorder, self._options
        )

    def record_start(
        self, trial: Trial, step: int, placement: Placement, nodes: dict[str, Node], reason: str
    ) -> None:
        group = placement.group
        slots = placement.slots
        self.record(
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

    def record_message(self, trial: Trial, message: Fact) -> End | None:
        """Journals what a task has said. Gives a verdict if its report has diverged."""
        if isinstance(message, StepReport):
            self.report(trial, message)
            if self.diverged(trial):
                return End(Status.DIVERGED)
        elif isinstance(message, Remark):
            self._recorder.warn_once(message.text)
        elif isinstance(message, ClosingMetrics):
            self.record(Closed(trial=trial.number, metrics=message.metrics))
        elif isinstance(message, Delivery):
            self.record(Delivered(trial=trial.number, best=message.best))
        elif isinstance(message, NoRestarts):
            self._forbid_restarts(trial, message.reason)
        elif isinstance(message, MemoryPeak):
            self.record(Peaked(trial=trial.number, memory=message.memory))
        else:
            self.record(Limited(trial=trial.number, **vars(message)))
        return None

    def _forbid_restarts(self, trial: Trial, reason: str) -> None:
        if not trial.state.cannot_restart:
            self.record(RestartsForbidden(trial=trial.number, reason=reason))
            self._recorder.warn_once(_NO_RESTARTS.format(f"{reason.rstrip('.')}."))

    def report(self, trial: Trial, report: StepReport) -> None:
        if report.step <= trial.state.steps:
            self.record(BeganAgain(trial=trial.number, ignored=trial.state.steps))
        rounded = {"time": round(report.time, 4), "waited": notable(report.waited)}
        self.record(Reported(trial=trial.number, **{**vars(report), **rounded}))

    def diverged(self, trial: Trial) -> bool:
        scores = trial.state.scores
        return bool(scores) and not all(map(math.isfinite, scores[-1][1]))

    def clone(self, clone: Clone) -> bool:
        """Stages and journals a clone. False if the donor's checkpoint can't be handed over."""
        trials = self._recorder.state.trials
        if trials[clone.trial].cannot_restart or trials[clone.donor].cannot_restart:
            return False
        if clone.step not in self.checkpoints.of(trials[clone.donor]).steps():
            text = f"Trial {clone.trial} isn't cloned: trial {clone.donor} has lost its checkpoint."
            self._recorder.append(Warned(text=text))
            return False
        try:
            self.checkpoints.stage_clone(trials[clone.trial], trials[clone.donor], clone.step)
        except (OSError, TooLarge) as error:
            self._recorder.append(Warned(text=f"Trial {clone.trial} isn't cloned: {error}"))
            return False
        self.record(
            Cloned(trial=clone.trial, donor=clone.donor, step=clone.step, **vars(clone.choice))
        )
        return True

    def end(self, trial: Trial, end: End, waited: float = 0) -> None:
        """Journals the trial's end, and drops the checkpoints that are no longer among the best."""
        state = trial.state
        status = end.status
        error = end.error
        remark = None
        if status == Status.COMPLETED and end.values is None:
            # It is no fault to return nothing in a sweep where no trial returns anything.
            if self._has_objective:
                status = Status.FAILED
            else:
                error = None
            remark = end.error
        if state.inherited_step is not None:
            self.checkpoints.reclaim(state)
        self.record(
            Ended(
                trial=state.number,
                status=str(status),
                values=end.values,
                error=error,
                best_step=state.bests[-1].step if state.scored_at_best else None,
                remark=remark,
                at_max_t=end.at_max_t,
                waited=notable(waited),
            )
        )
        if self._options.listening:
            remove_result_file(self._job_folder(state), state.number)
            self.checkpoints.trim(state.search)
        self._fail_those_without_value()

    def end_by(self, trial: Trial, verdict: End) -> None:
        """Ends a trial that has no attempt, with the value that it has so far."""
        self.end(trial, ended_by(verdict, trial.state, self._objective))

    def recover_return(self, trial: Trial) -> Result | None:
        """If the task returned although the sweep never heard of it, takes in what it left."""
        state = trial.state
        result_file = read_result_file(self._job_folder(state), state.number)
        if result_file is None or state.inherited_step is not None or not self._options.listening:
            return None
        for report in result_file.reports:
            if report["step"] > state.steps and not self.diverged(trial):
                self.report(trial, StepReport(**report))
        if result_file.delivers_best != state.delivers_best:
            self.record(Delivered(trial=trial.number, best=result_file.delivers_best))
        if result_file.closing:
            self.record(Closed(trial=trial.number, metrics=result_file.closing))
        return Result(Ending.RETURNED, tuple(result_file.values or ()) or None, result_file.detail)

    def _job_folder(self, trial: TrialState) -> Path:
        return self._recorder.folder / trial.folder

    def _follow(self, event: Event, state: SweepState) -> list[Decision]:
        """Keeps up with an event, live or replayed, and gives the searches' answers to it.

        `state` has had the event, and none after it.
        """
        if isinstance(event, TrialEvent) and event.trial in state.trials:
            self._follow_trial(event)
        return tell(self.searches, event, state)

    def _follow_trial(self, event: TrialEvent) -> None:
        trial = self._recorder.state.trials[event.trial]
        if isinstance(event, Created | Reopened):
            self.live[event.trial] = Trial(trial, self.searches[trial.search])
            self.turns.live[trial.search] += 1
            self.checkpoints.add_live(trial)
            self._folders.add(trial)
            self._to_reopen.pop(event.trial, None)
        elif isinstance(event, Finishing):
            self._follow_finishing(event.trial)
        elif isinstance(event, Judged) and event.verdict == Judgement.PAUSE:
            self.on_hold.add(event.trial)
        elif isinstance(event, Judged) and event.verdict == Judgement.RESUME:
            self.on_hold.discard(event.trial)
        elif isinstance(event, Ended):
            self._follow_end(trial, event)
        self.turns.wake(trial.search, event)

    def _follow_finishing(self, number: int) -> None:
        self.on_hold.discard(number)
        if number not in self.live:
            self._to_reopen[number] = None
        elif self.live[number].phase is Phase.PAUSED:
            self.live[number].enter(Phase.WAITING)

    def _follow_end(self, trial: TrialState, event: Ended) -> None:
        self.on_hold.discard(trial.number)
        self._without_value.pop(trial.number, None)
        if event.values:
            self._has_objective = True
        elif event.status == Status.COMPLETED:
            self._without_value[trial.number] = event.remark
        if trial.number in self.live:
            self.live.pop(trial.number).enter(Phase.ENDED)
            self.turns.live[trial.search] -= 1
            self.checkpoints.add_ended(trial)

    def _end_pruned(self) -> None:
        """Before the loop runs, only a `Prune` has any effect, so other decisions are dropped.

        One trial's end can complete a round, and so prune others.
        """
        while self.decisions:
            decision = self.decisions.popleft()
            if isinstance(decision, Prune) and self.heeds(decision):
                self.end_by(self.live[decision.trial], pruned(decision.error))

    def _first_all_failed(self) -> bool:
        points = set()
        for trial in self._recorder.state.trials.values():
            if trial.status == Status.CANCELLED:
                continue
            if trial.status not in FAILURES:
                return False
            points.add(tuple(trial.overrides))
            if len(points) == max(FIRST_FAILURES, len(self.searches)):
                return True
        return False

    def _fail_those_without_value(self) -> None:
        """Once any trial has given a value, those that have completed with none have failed."""
        while self._has_objective and self._without_value:
            number, remark = self._without_value.popitem()
            self.record(Ended(trial=number, status=Status.FAILED.value, error=remark))
