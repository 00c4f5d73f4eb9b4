"""`engine=tuner`: hands the `param_space` to a stock `tune.Tuner`, and journals what that does."""

from dataclasses import replace
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from hetero.cluster.connection import environment
from hetero.cluster.reservations import bundles_of
from hetero.cluster.trainable import MESSAGE, OBJECTIVE, STEP, TRIAL_SPEC, HydraTask, TrialSpec
from hetero.config.methods import Method
from hetero.config.space.param_space import SCALING
from hetero.config.space.study import Study
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import End, Requeue, conclude, ended_by, pruned
from hetero.engine.shutdown import Shutdown
from hetero.engine.trial import Trial
from hetero.engine.trials import Trials
from hetero.errors import UsageError
from hetero.launch.jobs import SweepJobs
from hetero.launch.tuner_limits import check_on_cluster
from hetero.launch.whole_nodes import claim_whole_nodes
from hetero.node.pool import NodePool
from hetero.placement.capacity.groups import check_request
from hetero.placement.capacity.ledger import Placement
from hetero.placement.capacity.nodes import NODE_LABEL
from hetero.record.events import Warned
from hetero.record.recorder import Recorder
from hetero.record.statuses import Outcome, Status, StopReason
from hetero.search.interface import NewTrial, QueueState
from hetero.search.schedulers import build_scheduling
from hetero.search.tune_search import TuneSearch
from hetero.worker.messages import Fact, Result

_ENVIRONMENT = {
    # The default loggers import torch in the driver, and the journal has all that they write.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The new output prints a banner even at verbosity 0.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class TunerRun:
    """An engine in which Tune's controller places and stops the trials, in place of the loop."""

    def __init__(
        self,
        study: Study,
        jobs: SweepJobs,
        pool: NodePool,
        recorder: Recorder,
        shutdown: Shutdown,
        options: LoopOptions,
    ) -> None:
        """Refuses what Tune can't do on this cluster."""
        self._study = study
        self._jobs = jobs
        self._pool = pool
        self._recorder = recorder
        self._shutdown = shutdown
        settings = study.settings
        self._scheduling = build_scheduling(settings, jobs.space, STEP, OBJECTIVE)
        self._handles = {node: pool.handle(node) for node in pool.nodes}
        self._groups = check_on_cluster(study, self._scheduling, pool.ledger, self._handles)
        unjudged = replace(settings, scheduler=Method("fifo"))
        self._search = TuneSearch.of(unjudged, study.searches[0])
        self._options = options
        self.trials = Trials([self._search], recorder, self._options)
        self._by_id: dict[str, Trial] = {}
        self._halting = False

    def run(self) -> None:
        for text in self._pool.warnings:
            self._recorder.append(Warned(text=text))
        claim_whole_nodes(self._pool, self._recorder, self._shutdown)
        at_once = self._most_at_once()
        nodes = f"in({','.join(self._handles)})"

        def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
            """The trainable itself takes nothing, and nodes without an agent are left out."""
            asked = bundles_of(config[SCALING])
            own = asked["bundle_label_selector"] or [{}] * len(asked["bundles"])
            selectors = [{**selector, NODE_LABEL: nodes} for selector in own]
            return tune.PlacementGroupFactory(
                [{}, *asked["bundles"]], asked["strategy"], bundle_label_selector=selectors
            )

        self._shutdown.patient = True
        with environment({**_ENVIRONMENT, "TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}):
            tune.Tuner(
                tune.with_resources(HydraTask, resources),
                param_space=self._jobs.space.for_tune(),
                tune_config=tune.TuneConfig(
                    search_alg=_Points(self),
                    scheduler=self._scheduling.scheduler,
                    num_samples=self._study.n_trials,
                    max_concurrent_trials=at_once,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=str(self._recorder.folder),
                    callbacks=[_Journal(self)],
                    stop=_Halt(self),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
        for trial_id in self._by_id:
            self.closed(trial_id, "Tune ended without it")

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        while not self._shutdown.reason:
            new = self._search.suggest(self.trials.next_number, QueueState())  # Tune knows when
            if not isinstance(new, NewTrial):
                return Searcher.FINISHED if self._search.all_drawn else None
            folder = self._jobs.folder(new.number, new.choice.overrides)
            self._by_id[trial_id] = trial = self.trials.create(0, new, folder)
            try:
                return {
                    **self._jobs.space.config(new.choice.point),
                    TRIAL_SPEC: self._trial_spec(trial),
                }
            except UsageError as error:
                self._end(trial, End(Status.FAILED, error=str(error)))
        return None

    def on_message(self, trial_id: str, message: object) -> None:
        trial = self._by_id[trial_id]
        if trial.number not in self.trials.live:
            return
        if isinstance(message, Placement):
            self.trials.record_start(trial, 0, message, self._pool.nodes, "Tune placed it")
        elif isinstance(message, Fact):
            verdict = self.trials.record_message(trial, message)
            if verdict:
                self._end(trial, ended_by(verdict, trial.state, self._options.settings.objective))
        elif isinstance(message, Result) and self._recorder.held and self._recorder.has_moved:
            self._shutdown.refuse(self._recorder.held.describe_move())
        elif isinstance(message, Result):
            self._options.on_result(trial.number, message)
            schedule = self._search.schedule(trial.state)
            end = conclude(trial.state, message, None, self._options, schedule)
            if isinstance(end, End):
                self._end(trial, end)
            elif end.refusal:
                self._shutdown.refuse(end.refusal)
            else:
                error = end.error or f"it was {end.why}, and engine=tuner can't run it again"
                self._end(trial, End(Status.FAILED, error=error))
        self._recorder.refresh_results()

    def closed(self, trial_id: str, error: str | None = None) -> None:
        """Tune has stopped the trial, or lost it."""
        trial = self._by_id[trial_id]
        if trial.number not in self.trials.live:
            return
        if self._shutdown.reason:
            if trial.state.running_since is not None:
                self.trials.record_stop(trial, Requeue(StopReason(self._shutdown.reason)))
        else:
            self._end(trial, ended_by(pruned(error), trial.state, self._options.settings.objective))

    def check_halt(self) -> bool:
        """Journals a halt when it is first seen, and says whether Tune is to stop."""
        reason = self._shutdown.reason
        if reason and not self._halting:
            self._halting = True
            self._recorder.append(self._shutdown.event())
        return reason is not None

    def _trial_spec(self, trial: Trial) -> TrialSpec:
        ledger = self._pool.ledger
        job = self._jobs.job(trial.state)
        if job.request not in self._groups:
            check_request(ledger, job.request)
            other = replace(self._study, requests=(job.request,))
            self._groups |= check_on_cluster(other, self._scheduling, ledger, self._handles)
        context, rules = self.trials.prepare(trial)
        judged = trial.state.repeat_of is None
        rules = replace(rules, rungs=self._scheduling.rungs if judged else ())
        group = self._groups[job.request]
        objective = self._options.settings.objective
        return TrialSpec(job, context, rules, group, self._handles, objective, judged)

    def _most_at_once(self) -> int:
        ledger = self._pool.ledger
        fit = [
            ledger.capacity(group, asked) // asked.workers for asked, group in self._groups.items()
        ]
        capped = any(group.slots for group in self._groups.values())
        most = min(fit) if capped else max(fit)
        return max(1, min(most, self._study.settings.n_jobs or most))

    def _end(self, trial: Trial, end: End) -> None:
        self.trials.end(trial, end)
        if self.trials.are_hopeless:
            self._shutdown.because(Outcome.FAILING)


class _Link:
    """A part of Tune that calls back into the `TunerRun`.

    Tune pickles such parts for a resume. The journal serves that, so they are pickled empty.
    """

    def __init__(self, run: TunerRun) -> None:
        super().__init__()
        self.run = run

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> "_Link":
        return self


class _Points(_Link, Searcher):
    def set_search_properties(self, *_: Any, **__: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        return self.run.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The sampler hears of it from the journal."""


class _Journal(_Link, tune.Callback):
    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self.run.on_message(trial.trial_id, result.get(MESSAGE))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.run.closed(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.run.closed(trial.trial_id, f"Tune lost it: {trial.get_error()}"[:2000])


class _Halt(_Link, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.run.check_halt()
