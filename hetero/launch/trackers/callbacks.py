"""Feeds Tune's logger callbacks from the journal's events, under the user's own names.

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
from typing import Any

from ray.tune import Callback

from hetero.config.methods import Method, build
from hetero.errors import UsageError
from hetero.record.events import Closed, Ended, Event, Reported, Started, TrialEvent, Warned
from hetero.record.ranking import counts, cut_short
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, TrialState
from hetero.search.interface import STEP_KEY

_TARGETS = {
    "tensorboard": "ray.tune.logger.TBXLoggerCallback",
    "mlflow": "hetero.launch.trackers.mlflow.MLflowTracker",
    "wandb": "ray.air.integrations.wandb.WandbLoggerCallback",
}
_TUNES_MLFLOW = "ray.air.integrations.mlflow.MLflowLoggerCallback"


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
        return self.config

    @property
    def path(self) -> str:
        return self.local_path

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)

    def __str__(self) -> str:
        return self.name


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
        number = event.trial if isinstance(event, TrialEvent) else -1
        if isinstance(event, Started) and number not in self._trials:
            self._trials[number] = self._tracked(self._state.trials[number])
            self._tell("on_trial_start", self._trials[number])
        elif isinstance(event, Reported) and number in self._trials:
            result = {**event.metrics, STEP_KEY: event.step}
            self._trials[number].last_result = result
            self._tell("on_trial_result", self._trials[number], result=result)
        elif isinstance(event, Closed) and number in self._trials:
            trial = self._state.trials[number]
            tracked = self._trials[number]
            result = {**trial.closing, STEP_KEY: max(1, trial.steps)}
            tracked.last_result = {**tracked.last_result, **result}
            self._tell("on_trial_result", tracked, result=result)
        elif isinstance(event, Ended) and number in self._trials:
            self._end(self._trials.pop(number), self._state.trials[number])

    def _tracked(self, trial: TrialState) -> TrackedTrial:
        config = {key.lstrip("+~"): value for key, value in trial.params.items()}
        if trial.repeat_of is not None:
            config.setdefault("seed", trial.seed)
        return TrackedTrial(
            name=f"trial {trial.number}",
            # Not the whole `run_id`, under which the task may write a W&B run of its own.
            trial_id=f"{trial.run_id[:12]}_{trial.number}",
            config=config,
            local_path=str(self._folder / trial.folder),
            experiment_dir_name=self._state.launch.study_name or self._folder.name,
            run_id=trial.run_id,
            has_run_before=trial.attempts > 1,
        )

    def _end(self, tracked: TrackedTrial, trial: TrialState) -> None:
        if trial.values and not self._state.objective.metrics:
            returned = {f"value_{index}": value for index, value in enumerate(trial.values)}
            if len(returned) == 1:
                returned = {"value": trial.values[0]}
            result = {**tracked.last_result, **returned, STEP_KEY: max(1, trial.steps)}
            self._tell("on_trial_result", tracked, result=result)
        tracked.cut_short = cut_short(trial, self._state)
        tracked.counts = counts(trial)
        self._tell("on_trial_error" if trial.status in FAILURES else "on_trial_complete", tracked)

    def _tell(self, hook: str, trial: TrackedTrial, **more: Any) -> None:
        arguments = {"iteration": next(self._iterations), "trials": [trial], "trial": trial}
        self._thread.submit(self._call, hook, **arguments, **more)

    def _call(self, hook: str, **arguments: Any) -> None:
        for callback in self._callbacks:
            try:
                getattr(callback, hook)(**arguments)
            except Exception as error:
                if callback not in self._failed:
                    self._failed.add(callback)
                    logging.getLogger("ray.tune").exception("A tracker failed.")
                    self._warnings.append(
                        f"The tracker {type(callback).__name__} failed, and may lack results: "
                        f"{type(error).__name__}: {error}"
                    )
