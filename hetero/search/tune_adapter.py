"""Runs a Tune scheduler on the journal's events, and turns what it does into decisions.

The scheduler is called only from `on_event`, so its state follows from the journal alone. It is
shown each step of a trial once, however often a restart makes the trial repeat that step.
"""

import math
import random
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from hetero.config.settings import Settings
from hetero.config.space.param_space import ParamSpace
from hetero.record.events import (
    AttemptStopped,
    Checkpointed,
    Cloned,
    Created,
    Ended,
    Event,
    Finishing,
    Launched,
    Reopened,
    Reported,
    Started,
    TrialEvent,
)
from hetero.record.state import SweepState
from hetero.record.statuses import Status, StopReason
from hetero.record.trial import TrialState
from hetero.search import tune_internals
from hetero.search.interface import STEP_KEY, Clone, Decision, Keep, Pause, Prune
from hetero.search.samplers import choice_of
from hetero.search.schedulers import Scheduling
from hetero.search.tune_internals import Controller, TuneTrial


class Donors:
    """The checkpoints that PBT may hand on, and the clones that wait for one to be whole."""

    def __init__(self) -> None:
        # By trial: the step of the checkpoint that it was last asked for, once that is whole.
        self.offers: dict[int, int] = {}
        # By the trial that is to become a clone: its donor, and its new config.
        self.wanted: dict[int, tuple[int, dict[str, Any]]] = {}
        self._saving: dict[int, int] = {}

    def asked(self, trial: int, step: int) -> None:
        self.offers.pop(trial, None)
        self._saving[trial] = step

    def saved(self, trial: int, step: int) -> None:
        if self._saving.get(trial) == step:
            self.offers[trial] = self._saving.pop(trial)

    def cancel_save(self, trial: int) -> None:
        self._saving.pop(trial, None)

    def forget(self, trial: int) -> None:
        """The trial has ended, or its checkpoints are another's now."""
        for by_trial in (self.offers, self.wanted, self._saving):
            by_trial.pop(trial, None)

    def take_ready(self) -> Iterator[tuple[int, int, int, dict[str, Any]]]:
        """Each clone that can be made now, with its donor, step and config.

        One whose donor has no checkpoint, and is saving none, is dropped.
        """
        for trial, (donor, config) in list(self.wanted.items()):
            if donor not in self._saving:
                del self.wanted[trial]
            if donor in self.offers:
                step = self.offers[donor]
                self.forget(trial)  # so that no later clone takes it for a donor
                yield trial, donor, step, config


class TuneAdapter:
    """Calls a Tune scheduler as Tune's controller would, and collects its decisions."""

    def __init__(
        self, scheduling: Scheduling, settings: Settings, space: ParamSpace, searcher: object
    ) -> None:
        self._scheduling = scheduling
        self._settings = settings
        self._space = space
        self._scheduler: Any = scheduling.scheduler
        self._controller = Controller(searcher)
        self.live = self._controller.live
        self._donors = Donors()
        self._decisions: list[Decision] = []
        # The paused trials that the scheduler wants back, until they start.
        self.to_resume: dict[int, None] = {}
        # What BOHB has added to the latest result, for its searcher.
        self.for_searcher: dict[str, Any] = {}

    def on_event(self, event: Event, state: SweepState) -> list[Decision]:
        if self._settings.scheduler.name == "fifo":
            return []
        self.for_searcher = {}
        draws = self._scheduling.may_clone and isinstance(
            event, Created | Reported | Ended | Finishing
        )
        with self._seeded(event) if draws else nullcontext():
            self._apply(event, state)
        decisions = self._decisions
        self._decisions = []
        return decisions

    def offered_step(self, trial: int) -> int | None:
        """The step of the trial's checkpoint that a clone may be made from."""
        return self._donors.offers.get(trial) if self._scheduling.may_clone else None

    def milestone(self, trial: int) -> int | None:
        """The step at which HyperBand's round ends for the trial."""
        if not self._scheduling.in_brackets or trial not in self.live:
            return None
        return tune_internals.milestone(self._scheduler, self.live[trial])

    def is_filling_a_bracket(self) -> bool:
        return tune_internals.is_filling_a_bracket(self._scheduler)

    def resume_all(self) -> None:
        self.to_resume.update(dict.fromkeys(self.live))

    def _apply(self, event: Event, state: SweepState) -> None:
        if isinstance(event, Launched):
            for running in self._with_status(Trial.RUNNING):
                running.status = Trial.PENDING
            for number in self.live:
                self._donors.cancel_save(number)
            self._follow_up()
        elif isinstance(event, Created | Reopened):
            self._add(state.trials[event.trial])
        elif isinstance(event, TrialEvent) and event.trial in self.live:
            self._update(self.live[event.trial], event, state.trials[event.trial])

    def _update(self, trial: TuneTrial, event: TrialEvent, state: TrialState) -> None:
        if isinstance(event, Started):
            trial.status = Trial.RUNNING
            self.to_resume.pop(trial.number, None)
        elif isinstance(event, Reported):
            self._judge(trial, event, state.seconds)
        elif isinstance(event, Checkpointed):
            self._donors.saved(trial.number, event.step)
            self._follow_up()
        elif isinstance(event, AttemptStopped):
            if trial.status == Trial.RUNNING and event.why != StopReason.MOVED:
                trial.status = Trial.PENDING
            self._donors.cancel_save(trial.number)
            self._follow_up()
        elif isinstance(event, Cloned):
            trial.config = {**trial.config, **self._space.config(event.point)}
            trial.judged_step = event.step
            self._donors.forget(trial.number)
            self._follow_up()
        elif isinstance(event, Ended):
            self._remove(trial, event.status)
            self._follow_up(trial)
        elif isinstance(event, Finishing):
            self._remove(trial, Status.CANCELLED)  # to the scheduler, it has left without a result
            self._follow_up(trial)

    def _add(self, state: TrialState) -> None:
        """The scheduler never hears of a repeat, nor again of a trial that it can't stop."""
        if state.repeat_of is None and not state.finishing:
            config = self._space.config(state.point, complete=True)
            trial = TuneTrial(state.number, len(self._controller.trials), config)
            self.live[state.number] = trial
            self._controller.trials.append(trial)
            self._scheduler.on_trial_add(self._controller, trial)
            trial.take_proposal()

    def _judge(self, trial: TuneTrial, event: Reported, seconds: float) -> None:
        values = self._settings.objective.values_in(event.metrics)
        if not values or not all(map(math.isfinite, values)):
            return
        if self._scheduling.pauses and not event.can_save:
            self._decisions.append(Prune(trial.number, self._needs_save(event.step)))
            return
        if event.step <= trial.judged_step or trial.status == Trial.PAUSED:
            return
        result = {"time_total_s": seconds, **event.metrics, STEP_KEY: event.step}
        result[self._scheduler.metric] = values[0]
        trial.judged_step = event.step
        trial.result = trial.run_metadata.last_result = result
        # Nothing is saved by stopping a trial in its last report, and the code after it must run.
        if event.step in (self._settings.max_t, event.total):
            return
        # In a replay after `--rerun`, HyperBand may have resumed a trial that was never paused.
        itself = [trial] if self._scheduling.in_brackets else []
        with self._others_paused(trial), _shown_as(Trial.RUNNING, itself):
            action = self._scheduler.on_trial_result(self._controller, trial, result)
        if "hyperband_info" in result:
            self.for_searcher = {"hyperband_info": result["hyperband_info"]}
        cloned = self._take_proposals()
        if action == TrialScheduler.STOP:
            self._controller.stop_trial(trial)
        elif action == TrialScheduler.PAUSE and not event.can_save:
            self._decisions.append(Prune(trial.number, self._needs_save(event.step)))
        elif action == TrialScheduler.PAUSE:
            self._controller.pause_trial(trial)
        self._save_and_pause(cloned)
        if action != TrialScheduler.CONTINUE or cloned or self._scheduling.in_brackets:
            self._follow_up(trial)

    def _take_proposals(self) -> list[TuneTrial]:
        """Collects the trials that the scheduler has just made clones."""
        if not self._scheduling.may_clone:
            return []
        cloned = []
        for trial in self.live.values():
            if proposal := trial.take_proposal():
                self._donors.wanted[trial.number] = proposal
                cloned.append(trial)
        return cloned

    def _save_and_pause(self, cloned: list[TuneTrial]) -> None:
        """Carries out the saves and pauses that the scheduler has asked for."""
        controller = self._controller
        # A clone isn't paused: it trains on until its donor's checkpoint is whole.
        pausing = [trial for trial in controller.to_pause if trial not in cloned]
        for trial in dict.fromkeys(pausing + controller.to_save):
            if trial.status != Trial.RUNNING:
                continue
            self._donors.asked(trial.number, trial.judged_step)
            if trial in pausing:
                self._decisions.append(Pause(trial.number))
                trial.status = Trial.PAUSED
            else:
                self._decisions.append(Keep(trial.number))
        controller.to_pause = []
        controller.to_save = []

    def _follow_up(self, caller: TuneTrial | None = None) -> None:
        """Carries out stops and clones, and asks which paused trials are to go on."""
        for number, donor, step, config in self._donors.take_ready():
            point = self._space.point(config)
            if not self._space.grammar.allows(point):  # it takes the donor's values as they are
                point = self._space.point(self.live[donor].config)
            self._decisions.append(Clone(number, donor, step, choice_of(self._space, point)))
        self._stop_those_asked(caller)
        if self._with_status(Trial.PAUSED):
            self._ask_whom_to_resume()
            self._stop_those_asked(None)

    def _stop_those_asked(self, caller: TuneTrial | None) -> None:
        touched = [caller] if caller else []
        while self._controller.to_stop:
            trial = self._controller.to_stop.pop(0)
            touched.append(trial)
            if trial.status != Trial.TERMINATED:
                self._decisions.append(Prune(trial.number))
                self._remove(trial, Status.PRUNED)
        if self._scheduling.in_brackets:
            for trial in touched:
                tune_internals.close_round(self._scheduler, trial)

    def _ask_whom_to_resume(self) -> None:
        """The scheduler names one trial at a time, and would name those that wait already."""
        chosen = []
        with _shown_as(Trial.RUNNING, self._with_status(Trial.PENDING)):
            while trial := self._scheduler.choose_trial_to_run(self._controller):
                if trial.status != Trial.PAUSED:
                    break
                trial.status = Trial.RUNNING
                chosen.append(trial)
        for trial in chosen:
            trial.status = Trial.PENDING
            self.to_resume[trial.number] = None

    def _remove(self, trial: TuneTrial, status: str) -> None:
        del self.live[trial.number]
        self.to_resume.pop(trial.number, None)
        self._donors.forget(trial.number)
        with self._others_paused(trial):
            if trial.result and status in (Status.COMPLETED, Status.PRUNED):
                self._scheduler.on_trial_complete(self._controller, trial, trial.result)
            else:
                self._scheduler.on_trial_remove(self._controller, trial)
        trial.status = Trial.TERMINATED
        trial.result = None
        trial.run_metadata.last_result = {}

    def _with_status(self, status: str) -> list[TuneTrial]:
        if self._scheduling.rungs is not None:
            return []  # a scheduler with fixed rungs pauses no trial, so none is looked for
        return [trial for trial in self.live.values() if trial.status == status]

    def _others_paused(self, trial: TuneTrial) -> Any:
        """HyperBand takes a running trial for the one that reports, and fails on a waiting one."""
        others = self.live.values() if self._scheduling.in_brackets else ()
        return _shown_as(Trial.PAUSED, [other for other in others if other is not trial])

    @contextmanager
    def _seeded(self, event: Event) -> Iterator[None]:
        """Schedulers draw on the global generators. Each event gets a seed from the sweep's."""
        about: object = event.trial if isinstance(event, TrialEvent) else None
        if isinstance(event, Reported):
            about = (event.trial, event.step, event.metrics.get(self._scheduler.metric))
        seed = zlib.crc32(repr((self._settings.seed, about)).encode())
        python_state = random.getstate()
        numpy_state = numpy.random.get_state()
        random.seed(seed)
        numpy.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            numpy.random.set_state(numpy_state)

    def _needs_save(self, step: int) -> str:
        scheduler = self._settings.scheduler
        return (
            f"scheduler {scheduler.target or scheduler.name} pauses trials, but report {step} had "
            "no checkpoint to offer: pass save= to hetero.report, and load get_context().checkpoint"
        )


@contextmanager
def _shown_as(status: str, trials: Iterable[TuneTrial]) -> Iterator[None]:
    """For a while, the trials have this status."""
    before = {trial: trial.status for trial in trials}
    for trial in before:
        trial.status = status
    try:
        yield
    finally:
        for trial, own in before.items():
            trial.status = own
