"""The sweep's trials, from their draw to their end. It needs no cluster, so it can be replayed."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from hetero.engine.outcomes import End, finished
from hetero.engine.tune_internals import HydraTask, Replay
from hetero.errors import Refusal
from hetero.record.checkpoints import Checkpoints
from hetero.record.journal import Event
from hetero.record.receipts import read_receipt, remove_receipt
from hetero.record.recorder import Recorder
from hetero.record.retention import Retention
from hetero.record.state import SweepState, TrialState
from hetero.search.repeats import Draws
from hetero.search.schedulers import build_scheduling
from hetero.search.tune_adapter import Judge
from hetero.space.composing import number_job
from hetero.space.dimensions import Point
from hetero.space.grammar import params_of
from hetero.space.param_space import SCALING
from hetero.space.study import Study
from hetero.worker.messages import Report, Result


@dataclass(eq=False)
class Entry:
    """A trial that has not ended."""

    state: TrialState
    tune: Trial
    # The scheduler has paused it, and has yet to ask for it back.
    paused: bool = False

    @property
    def number(self) -> int:
        return self.state.number


class Roster:
    def __init__(self, study: Study, recorder: Recorder) -> None:
        self._study, self._recorder, self._state = study, recorder, recorder.state
        self.draws = Draws(study, recorder.state)
        self.judge = Judge(build_scheduling(study.settings, study.space))
        self.live: dict[int, Entry] = {}
        # What the scheduler acts on: Tune's controller, once that runs.
        self.controller: Any = Replay(self._tune_trials, self._prune)
        self._retention = Retention(recorder.folder, study.settings.keep_checkpoints)
        self._has_objective = self.draws.sampler.adaptive
        self._serials = itertools.count()  # a rerun is a new trial to the scheduler
        self._without_value: dict[int, str] = {}

    @property
    def all_drawn(self) -> bool:
        return self.draws.all_drawn

    def draw(self) -> Entry | None:
        """The next trial. None if there is none yet."""
        number = len(self._state.trials)
        if (draw := self.draws.next(number, idle=not self.live)) is None:
            return None
        point = draw.point
        try:
            folder = number_job(self._study.compose(point), number)
        except Refusal:
            folder = self._recorder.folder / str(number)  # it fails when it is prepared
        inside = folder.is_relative_to(self._recorder.folder)
        self._recorder.note(
            "created",
            trial=number,
            **self._describe(point),
            folder=str(folder.relative_to(self._recorder.folder) if inside else folder),
            seed=draw.seed,
            **({} if draw.repeat_of is None else {"repeat_of": draw.repeat_of}),
        )
        self.draws.created(self._state.trials[number], point, replayed=False)
        return self._enter(number, point)

    def folder(self, trial: TrialState) -> Path:
        return self._recorder.folder / trial.folder

    def checkpoints(self, trial: TrialState) -> Checkpoints:
        return Checkpoints(self.folder(trial), trial.number)

    def resume_step(self, trial: TrialState) -> int:
        """The last checkpoint that the journal has every step of; 0 if there is none."""
        return max((s for s in self.checkpoints(trial).steps() if s <= trial.steps), default=0)

    def report(self, entry: Entry, report: Report) -> str:
        """Record a step, and give the scheduler's decision."""
        fields = report.fields()
        self._recorder.note("reported", trial=entry.number, **fields)
        return self._judged(entry, fields, self._state)

    def diverged(self, trial: TrialState) -> bool:
        return bool(trial.scores) and not all(map(math.isfinite, trial.scores[-1][1]))

    def clone(self, entry: Entry, donor: int, step: int, config: dict[str, Any]) -> None:
        """PBT has given the trial another's checkpoint, and new values."""
        own = self.checkpoints(entry.state)
        own.adopt(self.checkpoints(self._state.trials[donor]), step)
        point = self._study.space.build(lambda d: config.get(d.name, d.examples(2)[0]))
        config.update(point)
        self._recorder.note(
            "cloned", trial=entry.number, donor=donor, step=step, **self._describe(point)
        )
        own.keep_only([step])
        self.judge.rewind(entry.tune, step)

    def end(self, entry: Entry, end: End) -> None:
        trial, objective = entry.state, self._state.objective
        fields: dict[str, Any] = {"status": end.status, "values": end.values, "error": end.error}
        if end.status == "completed" and end.values is None:
            # It is no fault to return nothing in a sweep where no trial returns anything.
            fields.update(error=None, remark=end.error)
            if self._has_objective:
                fields.update(status="failed", error=end.error)
        if objective.score == "best" and (best := trial.best_score(objective)):
            fields["best_step"] = best[0]
        self._recorder.note("ended", trial=trial.number, **fields)
        remove_receipt(self.folder(trial), trial.number)
        self._ended(trial, fields)
        self._retention.trim(objective)
        self._fail_those_without_value()

    def reopen(self, trial: TrialState, code: int) -> None:
        """Have a failed trial run again, from its start."""
        self.checkpoints(trial).keep_only([])
        self._recorder.note("reopened", trial=trial.number, code=code)
        self._reopened(trial)

    def replay(self, events: Iterable[Event]) -> None:
        """Tell a new sampler and scheduler all that the earlier ones knew, in the same order."""
        then = SweepState()
        for event in events:
            then.apply(event)
            kind, entry = event["event"], self.live.get(event.get("trial", -1))
            if kind == "created":
                self.draws.created(then.trials[event["trial"]], event["point"], replayed=True)
                self._enter(event["trial"], event["point"])
            elif kind == "ended":
                self._ended(then.trials[event["trial"]], event)
            elif kind == "reopened":
                self._reopened(self._state.trials[event["trial"]])
            elif entry and kind == "started" and entry.tune.status != Trial.TERMINATED:
                entry.tune.status, entry.paused = Trial.RUNNING, False
            elif entry and kind == "reported":
                self.obey(entry, self._judged(entry, event, then))
            elif entry and kind == "cloned":
                self.judge.rewind(entry.tune, event["step"])

    def obey(self, entry: Entry, decision: str) -> None:
        """In a replay: do as Tune's controller would with the scheduler's decision."""
        if decision == TrialScheduler.STOP:
            self._prune(entry.tune)
        elif decision == TrialScheduler.PAUSE:
            entry.tune.status, entry.paused = Trial.PAUSED, True

    def _tune_trials(self) -> list[Trial]:
        return [entry.tune for entry in self.live.values()]

    def recover_return(self, entry: Entry) -> Result | None:
        """If the task returned although the sweep never heard of it, take in what it left."""
        receipt = read_receipt(self.folder(entry.state), entry.number)
        if receipt is None:
            return None
        for report in receipt.reports:
            if report["step"] > entry.state.steps:
                self.report(entry, Report(**report))
        return Result("returned", tuple(receipt.values or ()) or None, receipt.detail)

    def close_decided(self) -> None:
        """After a replay: end the trials whose fate was sealed, but not yet written down."""
        for entry in list(self.live.values()):
            result = self.recover_return(entry)
            score = entry.state.score(self._state.objective)
            if self.diverged(entry.state):
                self.end(entry, End("diverged", entry.state.scores[-1][1]))
            elif entry.tune.status == Trial.TERMINATED:
                self.end(entry, End("pruned", score))
            elif result:
                self.end(entry, finished(entry.state, result, self._study.settings))
        if any(entry.tune.status == Trial.TERMINATED for entry in self.live.values()):
            self.close_decided()  # one trial's end can complete a HyperBand round
        self._fail_those_without_value()

    def _prune(self, trial: Trial) -> None:
        self.judge.remove(self.controller, trial, "pruned")
        trial.status = Trial.TERMINATED

    def _describe(self, point: Point) -> dict[str, Any]:
        space = self._study.space
        return {
            "point": point,
            "params": params_of(space, point),
            "overrides": space.overrides(point),
        }

    def _enter(self, number: int, point: Point) -> Entry:
        # Paused is the one state in which Tune leaves a trial alone. It is a stub until Tune runs.
        tune = Trial(
            HydraTask.__name__,
            config={**point, SCALING: None},
            trial_id=f"{number}-{next(self._serials)}",
            experiment_tag=str(number),
            max_failures=-1,
            stub=True,
        )
        tune.status = Trial.PAUSED
        self.live[number] = entry = Entry(self._state.trials[number], tune)
        if entry.state.repeat_of is None:  # the scheduler never hears of a repeat
            self.judge.add(self.controller, tune)
        return entry

    def _judged(self, entry: Entry, report: dict[str, Any], state: SweepState) -> str:
        values = state.objective_of(report["metrics"])
        if values and all(map(math.isfinite, values)):
            self.draws.observe(entry.state, report["step"], values)
        seconds = state.trials[entry.number].seconds
        return self.judge.judge(self.controller, entry.tune, {**report, "seconds": seconds}, values)

    def _ended(self, trial: TrialState, event: dict[str, Any]) -> None:
        self._has_objective |= trial.values is not None
        self._without_value.pop(trial.number, None)
        if trial.status == "completed" and trial.values is None:
            self._without_value[trial.number] = event["remark"]
        if entry := self.live.pop(trial.number, None):
            self.judge.remove(self.controller, entry.tune, str(trial.status))
            self.draws.ended(trial)
            self._retention.add(self._state.trials[trial.number])
            if isinstance(self.controller, Replay):
                entry.tune.status = Trial.TERMINATED

    def _reopened(self, trial: TrialState) -> None:
        self._retention.discard(trial)
        self.draws.reopened(trial)
        self._enter(trial.number, trial.point)

    def _fail_those_without_value(self) -> None:
        while self._has_objective and self._without_value:
            number, remark = self._without_value.popitem()
            self._recorder.note("ended", trial=number, status="failed", values=None, error=remark)
