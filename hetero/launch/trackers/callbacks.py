"""Turns the journal's events into calls of Tune's logger callbacks, and waits for them at the end.

Each has a `Feed` of its own, so one that is slow or fails costs only its own log.
"""

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.tune import Callback

from hetero.config.methods import Method, build
from hetero.engine.shutdown import Shutdown
from hetero.errors import UsageError
from hetero.launch.trackers.feed import Feed, Report, TrackedTrial
from hetero.record.events import Cloned, Closed, Ended, Event, Launched, Reported, Started, Warned
from hetero.record.journal import read_events
from hetero.record.ranking import counts, cut_short
from hetero.record.recorder import Recorder
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, TrialState
from hetero.secrets import active_secrets
from hetero.text import say

_TARGETS = {
    "tensorboard": "ray.tune.logger.TBXLoggerCallback",
    "mlflow": "hetero.launch.trackers.mlflow.MLflowTracker",
    "wandb": "hetero.launch.trackers.wandb.WandbTracker",
}
_IN_PLACE_OF_TUNES = {
    "ray.air.integrations.mlflow.MLflowLoggerCallback": _TARGETS["mlflow"],
    "ray.air.integrations.wandb.WandbLoggerCallback": _TARGETS["wandb"],
}
# A wait that is shorter goes unmentioned, and no signal breaks it off.
_QUIET_SECONDS = 2


@dataclass
class _Logged:
    """How far the trackers have a trial, also from attempts that don't count."""

    highest_step: int = 0
    # From earlier launches. W&B has a row for each report, also of a step that is made again.
    last_row: int = 0


def build_trackers(methods: Sequence[Method]) -> list[Callback]:
    callbacks = []
    for method in methods:
        target = method.target or _TARGETS[method.name]
        target = _IN_PLACE_OF_TUNES.get(target, target)
        # MLflow's callback refuses to start without an experiment.
        named = {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"} & set(os.environ)
        defaults = (
            {"experiment_name": "hetero"} if target == _TARGETS["mlflow"] and not named else {}
        )
        callbacks.append(build("tracker", target, method.options, **defaults))
        if not isinstance(callbacks[-1], Callback):
            raise UsageError(f"tracker {target} is not a Tune Callback.")
    return callbacks


class Trackers:
    """Passes a launch's events on to the logger callbacks that `trackers` names."""

    def __init__(
        self, methods: Sequence[Method], folder: Path, state: SweepState, shutdown: Shutdown
    ) -> None:
        self._folder = folder
        self._state = state
        self._shutdown = shutdown
        # How many had come when the trials were over.
        self._signals = 0
        self._open: set[int] = set()
        # A launch with `--rerun` replaces some of these.
        self._run_ids = {trial.run_id for trial in state.trials.values()} if methods else set()
        self._logged = _logged_earlier(folder) if self._run_ids else defaultdict(_Logged)
        # For the driver's thread to put into the journal.
        self._warnings: deque[str] = deque()
        self._feeds: list[Feed] = []
        try:
            for callback in build_trackers(methods):
                self._feeds.append(Feed(callback, self._warnings.append))
                self._feeds[-1].check_setup()
        except BaseException:
            for feed in self._feeds:
                feed.abandon()
            raise

    @contextmanager
    def attached(self, recorder: Recorder) -> Iterator[None]:
        """Observes the recorder meanwhile. Its end waits only for trackers that may need Ray."""

        def pass_on_warnings(event: Event) -> None:
            if self._warnings and isinstance(event, Started | Ended):
                recorder.append(Warned(text=self._warnings.popleft()))

        if self._feeds:
            recorder.observers += [self._observe, pass_on_warnings]
            for number in self._state.launch.rerunning:
                self._logged.pop(number, None)
        void = self._run_ids - {trial.run_id for trial in self._state.trials.values()}
        for feed in self._feeds:
            feed.mark_void(sorted(void))
        try:
            yield
        finally:
            for feed in self._feeds:
                # An unfinished trial's run is opened again when it resumes.
                for number in self._open:
                    feed.end(number, Status.INTERRUPTED.value, counts=False, failed=False)
                feed.close()
            self._signals = len(self._shutdown.signals)
            self._wait_for([feed for feed in self._feeds if feed.may_need_ray])

    def finish(self, recorder: Recorder) -> None:
        """After `attached`, once the cluster is given back: waits until all has been logged."""
        self._wait_for(self._feeds)
        while self._warnings:
            recorder.append(Warned(text=self._warnings.popleft()))

    def _wait_for(self, feeds: Sequence[Feed]) -> None:
        """Gives up on one that is stuck, and on all at a signal."""
        quiet_until = time.monotonic() + _QUIET_SECONDS
        is_quiet = True
        while working := [feed for feed in feeds if feed.is_working]:
            if is_quiet and time.monotonic() > quiet_until:
                is_quiet = False
                say(f"Waiting for the tracker {working[0].name}. Ctrl-C gives up on it.")
            is_signalled = self._shutdown.urgent or len(self._shutdown.signals) > self._signals
            for feed in working:
                if feed.is_stuck:
                    self._give_up_on(feed, "it doesn't answer")
                elif is_signalled and not is_quiet:
                    self._give_up_on(feed, "the wait for it was interrupted")
            time.sleep(0.02)

    def _give_up_on(self, feed: Feed, why: str) -> None:
        feed.abandon()
        self._warnings.append(
            f"The tracker {feed.name} lacks results, since {why}. The sweep's folder has them all."
        )

    def _observe(self, event: Event) -> None:
        if not isinstance(event, Started | Reported | Closed | Cloned | Ended):
            return
        trial = self._state.trials[event.trial]
        if not trial.attempts:
            return
        # A trial of an earlier launch may end, or have its last results taken in, with no start.
        if trial.number not in self._open:
            self._open.add(trial.number)
            has_run_before = trial.attempts > 1 or not isinstance(event, Started)
            for feed in self._feeds:
                feed.start(trial.number, self._tracked(trial, has_run_before))
        if isinstance(event, Reported):
            logged = self._logged[trial.number]
            logged.highest_step = max(event.step, logged.highest_step)
            self._log(trial, Report(event.step, event.metrics))
        elif isinstance(event, Closed):
            self._log(trial, Report(max(1, trial.steps), dict(trial.closing), dict(trial.metrics)))
        elif isinstance(event, Cloned):
            for feed in self._feeds:
                feed.reconfigure(trial.number, _config(trial))
        elif isinstance(event, Ended):
            self._end(trial)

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
            last_row=self._logged[trial.number].last_row,
        )

    def _end(self, trial: TrialState) -> None:
        last = {**trial.metrics, **trial.closing}
        returned = {}
        if trial.values and not self._state.objective.metrics:
            for index, value in enumerate(trial.values):
                name = f"value_{index}" if len(trial.values) > 1 else "value"
                while name in last:
                    name = f"final/{name}"
                returned[name] = value
        highest = self._logged.pop(trial.number, _Logged()).highest_step
        if returned or highest > trial.steps:
            metrics = {**last, **returned}
            self._log(trial, Report(max(1, trial.steps), metrics, highest_step=highest))
        self._open.remove(trial.number)
        failed = trial.status in FAILURES
        for feed in self._feeds:
            feed.end(trial.number, cut_short(trial, self._state), counts(trial), failed)

    def _log(self, trial: TrialState, report: Report) -> None:
        for feed in self._feeds:
            feed.log(trial.number, report)


def _config(trial: TrialState) -> dict[str, Any]:
    config = {key.lstrip("+~"): value for key, value in trial.params.items()}
    if trial.repeat_of is not None:
        config.setdefault("seed", trial.seed)
    return {key: active_secrets().mask_all(value) for key, value in config.items()}


def _logged_earlier(folder: Path) -> defaultdict[int, _Logged]:
    trials = defaultdict[int, _Logged](_Logged)
    for event in read_events(folder):
        if isinstance(event, Reported):
            logged = trials[event.trial]
            logged.highest_step = max(event.step, logged.highest_step)
            logged.last_row = max(event.step, logged.last_row + 1)
        elif isinstance(event, Closed | Ended):
            trials[event.trial].last_row += 1
        elif isinstance(event, Launched):
            for number in event.rerunning:
                trials.pop(number, None)
    return trials
