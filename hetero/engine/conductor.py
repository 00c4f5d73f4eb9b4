"""Takes each trial through the queue and its attempts, in step with Tune's loop.

A waiting trial is paused in Tune. Once the queue binds it, it is made pending, Tune starts it,
and its ranks start. When they are gone it ends, or is paused and waits again.
"""

from collections import deque

from ray.train.v2.api.config import ScalingConfig
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from hetero.cluster.agent import Batch
from hetero.cluster.attempt import follow, kill_all
from hetero.cluster.nodes import Fleet
from hetero.engine.jobs import Jobs
from hetero.engine.outcomes import Again, End, conclude
from hetero.engine.queue import Queue
from hetero.engine.roster import Entry, Roster
from hetero.engine.run import HALT_SECONDS, Run
from hetero.engine.shutdown import Shutdown
from hetero.engine.steering import Steering
from hetero.engine.tune_internals import Controller, is_filling_a_bracket, pointer_of, relay_of
from hetero.errors import Refusal
from hetero.placement.capacity.groups import check_request
from hetero.record.recorder import Recorder
from hetero.record.state import FAILURES
from hetero.settings.schema import Request
from hetero.space.param_space import SCALING, scaling_config
from hetero.space.study import Study
from hetero.worker.messages import Report

# If this many trials at the start all fail, the fault is not in their values.
FIRST_FAILURES = 5


class Conductor:
    def __init__(
        self,
        study: Study,
        roster: Roster,
        jobs: Jobs,
        fleet: Fleet,
        recorder: Recorder,
        halt: Shutdown,
    ) -> None:
        self._study, self._roster, self._jobs, self._fleet = study, roster, jobs, fleet
        self._recorder, self._halt, self._settings = recorder, halt, study.settings
        self._steering = steering = Steering(study, roster.judge.scheduling, fleet, recorder)
        self._queue = Queue(fleet, steering.policy, steering.note, self._yet_to_queue)
        self._kinds = set(study.requests)
        self._runs: dict[Trial, Run] = {}
        self._bound: list[Run] = []
        self._paused: list[Run] = []
        self._unknown_to_tune = deque(roster.live.values())
        self._halting = False
        self._failed_before = self._first_all_failed()
        self._controller: Controller | None = None

    @property
    def finished(self) -> bool:
        if self._halting:
            return not self._runs
        return self._roster.all_drawn and not self._roster.live

    @property
    def controller(self) -> Controller:
        assert self._controller
        return self._controller

    def take_over(self, controller: Controller) -> None:
        self._controller, self._roster.controller = controller, controller.for_schedulers
        self._halt.reclaim()
        self._halt.patient = True

    def next_trial(self) -> Entry | None:
        """A trial for Tune to add, if one is due."""
        while not self._halting:
            if self._unknown_to_tune:
                entry = self._unknown_to_tune.popleft()
            elif not self._draw_is_due() or (drawn := self._roster.draw()) is None:
                return None
            else:
                entry = drawn
            if entry.number in self._roster.live and (request := self._request(entry)):
                self._runs[entry.tune] = Run(entry, request)
                return entry
        return None

    def scaling_for(self, request: Request) -> ScalingConfig:
        return scaling_config(request, self._fleet.ledger.groups_for(request))

    def scaling_of_next(self) -> ScalingConfig:
        """Of the trial that Tune is adding, from its own composed config."""
        return self.scaling_for(next(reversed(self._runs.values())).request)

    def added(self, trial: Trial) -> None:
        run = self._runs[trial]
        if run.config is None:
            run.config = trial.config
            self._wait(run)

    def start(self, trial: Trial) -> None:
        """Tune is ready for the trial's reports."""
        run = self._runs[trial]
        state = run.entry.state
        if run.attempt is None:
            for future in run.begin(self._jobs.job(state), self._fleet, self._recorder).futures:
                self.controller.wake_on(future)
        attempt = run.attempt
        assert attempt
        relay_of(trial).attach(lambda: attempt.reports(state.steps), attempt.save)

    def cut_off(self, trial: Trial) -> None:
        """A call to rank 0's agent has failed. Tune will start the trial again, to no purpose."""
        if attempt := self._runs[trial].attempt:
            attempt.cut_off = True

    def judge(self, trial: Trial, batch: Batch) -> str:
        run = self._runs[trial]
        reports, batch.reports = batch.reports, []
        if batch.leaving and not run.verdict:
            run.stop(Again("moved"))
        for report in reports:
            if isinstance(run.verdict, End):
                break
            run.can_save |= report.can_save
            decision = self._roster.report(run.entry, report)
            self._adopt_clones(run)
            if self._roster.diverged(run.entry.state):
                run.stop(End("diverged"))
            elif self._lacks_checkpoint(run, decision, report):
                run.stop(End("failed", error=self._needs_save(report.step)))
            elif decision != TrialScheduler.CONTINUE:
                return decision
        run.drained = batch.last
        # Without a next `train` call, the task's last report is never acknowledged.
        ending = batch.last or isinstance(run.verdict, End)
        return TrialScheduler.NOOP if ending else TrialScheduler.CONTINUE

    def stopped_by_scheduler(self, trial: Trial) -> None:
        if run := self._runs.get(trial):
            self._roster.judge.remove(self._roster.controller, trial, "pruned")
            run.stop(End("pruned"))

    def advance(self) -> None:
        """Once in each of Tune's steps: deal with all that has happened."""
        attempts = [run.attempt for run in self._bound if run.attempt]
        follow(attempts, timeout=0 if self._bound or not self._controller else 0.01)
        for run in list(self._bound):
            run.check(self._settings.trial_timeout)
            if run.over:
                self._settle(run, self._conclude(run))
        if self._halt.reason:
            self._wind_down()
        for run in [run for run in self._paused if isinstance(run.verdict, End)]:
            self._paused.remove(run)
            self._settle(run, conclude(run.entry.state, None, run.verdict, self._settings))
        self._unpause()
        self._steering.note_speeds(last=self.finished)
        self._recorder.refresh_results()

    def dispatch(self) -> None:
        """After Tune has added the new trials."""
        self._bind()
        self._queue.give_back()
        if not self._halting:
            self._steering.order(self._queue.moves(), self._bound)

    def abandon(self) -> None:
        """After an error of the sweep's own: leave nothing running, and nothing reserved."""
        kill_all([run.attempt for run in self._bound if run.attempt])
        self._queue.close()

    def _yet_to_queue(self) -> int:
        return self._roster.draws.left + len(self._unknown_to_tune)

    def _draw_is_due(self) -> bool:
        roster, scheduling = self._roster, self._roster.judge.scheduling
        if roster.all_drawn:
            return False
        if not self._controller or scheduling.whole_population:
            return True
        self._bind()
        if scheduling.in_brackets:
            newest = roster.live.get(len(self._recorder.state.trials) - 1)
            opened = not newest or newest.state.attempts or self._runs[newest.tune].binding
            if opened or is_filling_a_bracket(scheduling.scheduler):
                return True
        elif roster.draws.sampler.adaptive:
            return len(self._queue) <= len(self._bound) and self._queue.would_start(self._kinds)
        # With one trial always waiting, a freed slot needn't wait for a draw.
        return not len(self._queue) or self._queue.would_start(self._kinds)

    def _request(self, entry: Entry) -> Request | None:
        """The checks at launch can't try every point. One that they missed fails alone."""
        try:
            state = entry.state
            request = self._jobs.request(self._study.space.overrides(state.point), state.code)
            if request not in self._kinds:
                check_request(self._fleet.ledger, request)
                self._kinds.add(request)
        except Refusal as refusal:
            self._end(entry, End("failed", error=str(refusal)))
            return None
        return request

    def _wait(self, run: Run, back: bool = False) -> None:
        if run.entry.paused:
            self._paused.append(run)
        else:
            self._queue.add(run.entry.number, run.request, run.entry.tune.config[SCALING], back)

    def _bind(self) -> None:
        for binding in [] if self._halting else self._queue.bind():
            run = self._runs[self._roster.live[binding.trial].tune]
            run.binding = binding
            self._bound.append(run)
            self.controller.schedule(run.entry.tune)
        if len(self._queue) and not self._bound and not self._queue.can_ever_start():
            self._halt.because("nodes_lost")

    def _unpause(self) -> None:
        if not self._paused or self._halting:
            return
        trials = [run.entry.tune for run in self._paused]
        chosen = self._roster.judge.wants_back(self._roster.controller, trials)
        # HyperBand can forget a round after a failure. Nothing may stay paused for good.
        stuck = not self._bound and not len(self._queue) and self._roster.draws.all_points_drawn
        for trial in chosen or (trials if stuck and not self._unknown_to_tune else []):
            run = self._runs[trial]
            self._paused.remove(run)
            run.entry.paused = False
            self._wait(run)

    def _conclude(self, run: Run) -> End | Again:
        assert run.attempt
        result = run.attempt.result()
        if result.how in ("lost", "crashed") and result.rank == 0:
            result = self._roster.recover_return(run.entry) or result
        verdict = run.verdict or (Again(self._halt.reason) if self._halt.reason else None)
        outcome = conclude(run.entry.state, result, verdict, self._settings)
        return self._steering.second_chance(run, result, outcome)

    def _settle(self, run: Run, outcome: End | Again) -> None:
        entry, trial = run.entry, run.entry.tune
        self._release(run)
        run.verdict, run.attempt, run.drained = None, None, False
        if isinstance(outcome, End):
            del self._runs[trial]
            self._end(entry, outcome)
            self.controller.end(trial)
            return
        step = self._roster.resume_step(entry.state)
        self._recorder.note("stopped", trial=entry.number, step=step, **vars(outcome))
        if outcome.why == "disk_full":
            self._halt.because("disk_full")
        self.controller.park(trial)
        entry.paused = outcome.why in ("paused", "cloned")
        self._wait(run, back=True)

    def _end(self, entry: Entry, end: End) -> None:
        self._roster.end(entry, end)
        more = self._roster.live or not self._roster.all_drawn
        if more and not self._failed_before and self._first_all_failed():
            self._halt.because("failing")

    def _first_all_failed(self) -> bool:
        first = [self._recorder.state.trials.get(number) for number in range(FIRST_FAILURES)]
        return all(trial and trial.status in FAILURES for trial in first)

    def _release(self, run: Run) -> None:
        if run.binding:
            self._queue.release(run.entry.number)
            self._bound.remove(run)
            run.binding = None

    def _adopt_clones(self, reporter: Run) -> None:
        for run in dict.fromkeys([reporter, *self._paused, *self._bound]):
            trial = run.entry.tune
            if trial.config is not run.config:
                run.config = trial.config
                donor, step = pointer_of(trial)
                if step is not None:
                    if run.attempt:
                        run.attempt.send_checkpoints()  # or they would arrive on top of the clone
                    self._roster.clone(run.entry, donor, step, trial.config)
                    run.request = self._jobs.request(
                        run.entry.state.overrides, run.entry.state.code
                    )
                    trial.config[SCALING] = self.scaling_for(run.request)
                if run.attempt:
                    run.stop(Again("cloned"))

    def _lacks_checkpoint(self, run: Run, decision: str, report: Report) -> bool:
        judged = self._recorder.state.objective_of(report.metrics) is not None
        needed = self._roster.judge.scheduling.pauses and run.entry.state.repeat_of is None
        return not report.can_save and ((needed and judged) or decision == TrialScheduler.PAUSE)

    def _needs_save(self, step: int) -> str:
        scheduler = self._settings.scheduler
        return (
            f"scheduler {scheduler.target or scheduler.name} pauses trials, but report {step} had "
            "no checkpoint to offer: pass save= to hetero.report, and load get_context().checkpoint"
        )

    def _wind_down(self) -> None:
        reason = str(self._halt.reason)
        if not self._halting:
            self._halting = True
            saving = [run for run in self._bound if run.attempt and run.can_save]
            self._recorder.note("halting", why=reason, saving=len(saving), seconds=HALT_SECONDS)
        for run in list(self._runs.values()):
            if run.attempt is None and not isinstance(run.verdict, End):
                self._release(run)
                del self._runs[run.entry.tune]
                self.controller.end(run.entry.tune)
            elif run.attempt:
                run.halt(reason, self._halt.urgent)
