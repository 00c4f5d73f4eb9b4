"""Feeds Tune's logger callbacks from the journal's events, under the names that each one takes.

They run on a thread of their own, so a slow tracking server holds up no trial, and one that fails
costs only its own log.
"""

import itertools
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from traceback import format_exc
from typing import Any

from ray.tune import Callback
from ray.tune.utils import flatten_dict

from hetero.config.methods import Method, build
from hetero.errors import UsageError
from hetero.launch.trackers import names
from hetero.record.events import Cloned, Closed, Ended, Event, Launched, Reported, Started, Warned
from hetero.record.journal import read_events
from hetero.record.ranking import counts, cut_short
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, TrialState
from hetero.search.interface import STEP_KEY
from hetero.secrets import active_secrets

_TARGETS = {
    "tensorboard": "ray.tune.logger.TBXLoggerCallback",
    "mlflow": "hetero.launch.trackers.mlflow.MLflowTracker",
    "wandb": "ray.air.integrations.wandb.WandbLoggerCallback",
}
_TUNES_MLFLOW = "ray.air.integrations.mlflow.MLflowLoggerCallback"
# By the name of a callback's class, or of one that it derives from.
_RULES = {
    "TBXLoggerCallback": names.TENSORBOARD,
    "MLflowTracker": names.MLFLOW,
    "WandbLoggerCallback": names.WANDB,
}


@dataclass(eq=False)
class TrackedTrial:
    """What the callbacks read of a Tune trial."""

    name: str
    trial_id: str
    config: dict[str, Any]
    local_path: str
    experiment_dir_name: str
    run_id: str
    has_run_before: bool
    last_result: dict[str, Any] = field(default_factory=dict)
    # Once it has left: how far it got if it is no whole run, and whether its numbers count.
    cut_short: str | None = None
    counts: bool = True
    checkpoint = None

    @property
    def evaluated_params(self) -> dict[str, Any]:
        """TensorBoard shows only a number or a text."""
        kept = (bool, int, float, str)
        flat = flatten_dict(self.config).items()
        return {key: value if isinstance(value, kept) else str(value) for key, value in flat}

    @property
    def path(self) -> str:
        return self.local_path

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Report:
    """Metrics to log at a step. Closing ones have those of the steps `beside` them."""

    step: int
    metrics: dict[str, Any]
    beside: dict[str, Any] = field(default_factory=dict)


def build_trackers(methods: Sequence[Method]) -> list[Callback]:
    callbacks = []
    for method in methods:
        target = method.target or _TARGETS[method.name]
        if target == _TUNES_MLFLOW:
            target = _TARGETS["mlflow"]
        # MLflow's callback refuses to start without an experiment.
        named = {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & set(os.environ)
        defaults = (
            {"experiment_name": "hetero"} if target == _TARGETS["mlflow"] and not named else {}
        )
        resumes = {"resume": "allow"} if target == _TARGETS["wandb"] else {}
        callbacks.append(build("tracker", target, {**resumes, **method.options}, **defaults))
        if not isinstance(callbacks[-1], Callback):
            raise UsageError(f"tracker {target} is not a Tune Callback.")
    return callbacks


class Trackers:
    """Passes a launch's events on to the logger callbacks that `trackers` names."""

    def __init__(self, methods: Sequence[Method], folder: Path, state: SweepState) -> None:
        self._callbacks = build_trackers(methods)
        self._folder = folder
        self._state = state
        self._trials: dict[int, TrackedTrial] = {}
        # A launch with `--rerun` replaces some of these.
        self._run_ids = {trial.run_id for trial in state.trials.values()} if methods else set()
        # By trial: the latest step that the trackers have, also from attempts that don't count.
        self._furthest = _furthest_steps(folder) if self._run_ids else {}
        self._iterations = itertools.count()
        self._failed: set[Callback] = set()
        # For the driver's thread to put into the journal.
        self._warnings: deque[str] = deque()
        self._thread = ThreadPoolExecutor(1)
        for callback in self._callbacks:
            try:
                callback.setup()
            except Exception as error:
                name = type(callback).__name__
                raise UsageError(f"tracker {name} can't be set up: {error}") from None

    @contextmanager
    def attached(self, recorder: Recorder) -> Iterator[None]:
        """Observes the recorder meanwhile. Its end waits until all has been logged."""

        def pass_on_warnings(event: Event) -> None:
            if self._warnings and isinstance(event, Started | Ended):
                recorder.append(Warned(text=self._warnings.popleft()))

        if self._callbacks:
            recorder.observers += [self._observe, pass_on_warnings]
            for number in self._state.launch.rerunning:
                self._furthest.pop(number, None)
            void = self._run_ids - {trial.run_id for trial in self._state.trials.values()}
            self._thread.submit(self._call, "mark_void", run_ids=sorted(void))
        try:
            yield
        finally:
            # An unfinished trial's run is opened again when it resumes.
            while self._trials:
                tracked = self._trials.popitem()[1]
                tracked.cut_short = Status.INTERRUPTED.value
                tracked.counts = False
                self._tell("on_trial_complete", tracked)
            self._thread.submit(self._call, "on_experiment_end", trials=[])
            self._thread.shutdown()
        while self._warnings:
            recorder.append(Warned(text=self._warnings.popleft()))

    def _observe(self, event: Event) -> None:
        if not isinstance(event, Started | Reported | Closed | Cloned | Ended):
            return
        trial = self._state.trials[event.trial]
        if not trial.attempts:
            return
        # A trial of an earlier launch may end, or have its last results taken in, with no start.
        if trial.number not in self._trials:
            has_run_before = trial.attempts > 1 or not isinstance(event, Started)
            self._trials[trial.number] = self._tracked(trial, has_run_before)
            self._tell("on_trial_start", self._trials[trial.number])
        tracked = self._trials[trial.number]
        if isinstance(event, Reported):
            self._furthest[trial.number] = max(event.step, self._furthest.get(trial.number, 0))
            self._log(tracked, _Report(event.step, event.metrics))
        elif isinstance(event, Closed):
            self._log(tracked, _Report(max(1, trial.steps), trial.closing, dict(trial.metrics)))
        elif isinstance(event, Cloned):
            self._thread.submit(setattr, tracked, "config", _config(trial))
        elif isinstance(event, Ended):
            self._end(self._trials.pop(trial.number), trial)

    def _tracked(self, trial: TrialState, has_run_before: bool) -> TrackedTrial:
        name = self._state.launch.study_name or self._folder.name
        return TrackedTrial(
            name=f"trial {trial.number}",
            # Not the whole `run_id`, under which the task may write a W&B run of its own.
            trial_id=f"{trial.run_id[:12]}_{trial.number}",
            config=_config(trial),
            local_path=str(self._folder / trial.folder),
            experiment_dir_name=active_secrets().mask(name),
            run_id=trial.run_id,
            has_run_before=has_run_before,
        )

    def _end(self, tracked: TrackedTrial, trial: TrialState) -> None:
        last = {**trial.metrics, **trial.closing}
        returned = {}
        if trial.values and not self._state.objective.metrics:
            for index, value in enumerate(trial.values):
                name = f"value_{index}" if len(trial.values) > 1 else "value"
                while name in last:
                    name = f"final/{name}"
                returned[name] = value
        # A tracker lists a run by its highest step, which may be one that a restart has undone.
        furthest = self._furthest.pop(trial.number, 0)
        if returned or furthest > trial.steps:
            self._log(tracked, _Report(max(1, trial.steps, furthest), {**last, **returned}))
        tracked.cut_short = cut_short(trial, self._state)
        tracked.counts = counts(trial)
        self._tell("on_trial_error" if trial.status in FAILURES else "on_trial_complete", tracked)

    def _log(self, trial: TrackedTrial, report: _Report) -> None:
        trial.last_result = {**trial.last_result, **report.metrics, STEP_KEY: report.step}
        self._tell("on_trial_result", trial, report=report)

    def _tell(self, hook: str, trial: TrackedTrial, **more: Any) -> None:
        more.update(iteration=next(self._iterations), trials=[trial], trial=trial)
        self._thread.submit(self._call, hook, **more)

    def _call(self, hook: str, report: _Report | None = None, **arguments: Any) -> None:
        for callback in self._callbacks:
            try:
                if report:
                    arguments["result"] = _result_for(callback, report, arguments["trial"])
                if hasattr(callback, hook):
                    getattr(callback, hook)(**arguments)
            except Exception as error:
                if callback not in self._failed:
                    self._failed.add(callback)
                    logging.getLogger("ray.tune").error(active_secrets().mask(format_exc()))
                    self._warnings.append(
                        f"The tracker {type(callback).__name__} failed, and may lack results: "
                        f"{type(error).__name__}: {error}"
                    )


def _config(trial: TrialState) -> dict[str, Any]:
    config = {key.lstrip("+~"): value for key, value in trial.params.items()}
    if trial.repeat_of is not None:
        config.setdefault("seed", trial.seed)
    return {key: active_secrets().mask_all(value) for key, value in config.items()}


def _result_for(callback: Callback, report: _Report, trial: TrackedTrial) -> dict[str, Any]:
    """The report as this callback takes it."""
    kinds = (_RULES.get(kind.__name__) for kind in type(callback).__mro__)
    rules = next(filter(None, kinds), names.NameRules())
    metrics = report.metrics
    if rules is names.TENSORBOARD:  # whose table of hyperparameters has only the last result
        metrics = {**report.beside, **metrics}
    result = {rules.fit(name): _fit_value(value) for name, value in metrics.items()}
    if rules is names.WANDB:
        result["config"] = trial.config  # which a clone changes
    return {**result, STEP_KEY: report.step}


def _fit_value(value: Any) -> Any:
    """NumPy and W&B take no whole number beyond 64 bits."""
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _furthest_steps(folder: Path) -> dict[int, int]:
    steps: dict[int, int] = {}
    for event in read_events(folder):
        if isinstance(event, Reported):
            steps[event.trial] = max(event.step, steps.get(event.trial, 0))
        elif isinstance(event, Launched):
            for number in event.rerunning:
                steps.pop(number, None)
    return steps
