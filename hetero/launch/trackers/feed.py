"""One tracker's thread and queue, so that a slow server holds up no trial and no other tracker."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from traceback import format_exc
from typing import Any

from ray.tune import Callback
from ray.tune.utils import flatten_dict

from hetero.errors import UsageError
from hetero.launch.trackers import names
from hetero.search.interface import STEP_KEY
from hetero.secrets import active_secrets

# So long a launch waits for a tracker's setup, and at its end for one that gets nothing done.
PATIENCE_SECONDS = 30.0
_SETUP_PAUSE_SECONDS = 10.0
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
    # No row that an earlier launch has given W&B has a higher number.
    last_row: int = 0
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
class Report:
    """Metrics to log at a step. Closing ones have those of the steps `beside` them."""

    step: int
    metrics: dict[str, Any]
    beside: dict[str, Any] = field(default_factory=dict)
    # Most trackers list a run by its highest step, which may be one that a restart has undone.
    highest_step: int = 0


class Feed:
    """Calls one callback's hooks, in order. Its methods only queue the calls.

    A callback with an attribute `on_progress` calls that within a long hook, with the seconds that
    its next part may take. One with a method `abandon` is told when it is given up on.
    """

    def __init__(self, callback: Callback, warn: Callable[[str], None]) -> None:
        self.name = type(callback).__name__
        # A user's own callback may, as Tune's for W&B does.
        self.may_need_ray = not type(callback).__module__.startswith(("ray.", "hetero."))
        self._callback = callback
        self._warn = warn
        self._trials: dict[int, TrackedTrial] = {}
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._iterations = itertools.count()
        self._has_failed = False
        self._setup_error: Exception | None = None
        self._has_tried_setup = threading.Event()
        self._is_set_up_late = False
        self._abandoned = threading.Event()
        # Once it is closed, the time in calls that succeed puts this off, and no other time does.
        self._give_up_at = math.inf
        self._counted_until = 0.0
        self._busy_until = 0.0
        if hasattr(callback, "on_progress"):
            callback.on_progress = self._on_progress
        self._thread = threading.Thread(target=self._work, name="hetero-tracker", daemon=True)
        self._thread.start()

    def check_setup(self) -> None:
        """Refuses a tracker that can't be set up. One that only doesn't answer may catch up."""
        if not self._has_tried_setup.wait(PATIENCE_SECONDS):
            self._is_set_up_late = True
            self._warn(f"The tracker {self.name} doesn't answer. Its results wait until it does.")
        elif self._setup_error:
            raise UsageError(f"tracker {self.name} can't be set up: {self._setup_error}")

    def mark_void(self, run_ids: list[str]) -> None:
        if hasattr(self._callback, "mark_void"):
            self._calls.put(partial(self._callback.mark_void, run_ids=run_ids))

    def start(self, number: int, trial: TrackedTrial) -> None:
        """No two feeds may share `trial`, since each changes it at its own pace."""

        def call() -> None:
            self._trials[number] = trial
            self._tell("on_trial_start", self._trials[number])

        self._calls.put(call)

    def log(self, number: int, report: Report) -> None:
        def call() -> None:
            trial = self._trials[number]
            result = _result_for(self._callback, report, trial)
            trial.last_result = {**trial.last_result, **report.metrics, STEP_KEY: result[STEP_KEY]}
            self._tell("on_trial_result", trial, result=result)

        self._calls.put(call)

    def reconfigure(self, number: int, config: dict[str, Any]) -> None:
        self._calls.put(lambda: setattr(self._trials[number], "config", config))

    def end(self, number: int, cut_short: str | None, counts: bool, failed: bool) -> None:
        def call() -> None:
            trial = self._trials.pop(number)
            trial.cut_short = cut_short
            trial.counts = counts
            self._tell("on_trial_error" if failed else "on_trial_complete", trial)

        self._calls.put(call)

    def close(self) -> None:
        """Queues the last call. From now on it `is_stuck` once its patience is used up."""
        self._counted_until = time.monotonic()
        self._give_up_at = self._counted_until + PATIENCE_SECONDS
        self._calls.put(partial(self._callback.on_experiment_end, trials=[]))
        self._calls.put(None)

    @property
    def is_working(self) -> bool:
        return self._thread.is_alive() and not self._abandoned.is_set()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() >= max(self._give_up_at, self._busy_until)

    def abandon(self) -> None:
        """Drops the calls that are left. One that is under way can't be broken off."""
        self._abandoned.set()
        self._calls.put(None)
        if hasattr(self._callback, "abandon"):
            self._callback.abandon()

    def _work(self) -> None:
        self._set_up()
        while (call := self._calls.get()) and not self._abandoned.is_set():
            self._counted_until = time.monotonic()
            try:
                call()
                self._on_progress(0)
            except Exception as error:
                self._busy_until = 0
                self._name_once(error)

    def _set_up(self) -> None:
        while not self._abandoned.is_set():
            try:
                self._callback.setup()
                return
            except Exception as error:
                self._setup_error = error
                if self._is_set_up_late:
                    self._name_once(error)
            finally:
                self._has_tried_setup.set()
            self._abandoned.wait(_SETUP_PAUSE_SECONDS)

    def _on_progress(self, seconds_to_come: float) -> None:
        now = time.monotonic()
        if self._give_up_at < math.inf:
            self._give_up_at += now - self._counted_until
        self._counted_until = now
        self._busy_until = now + seconds_to_come

    def _tell(self, hook: str, trial: TrackedTrial, **more: Any) -> None:
        iteration = next(self._iterations)
        getattr(self._callback, hook)(iteration=iteration, trials=[trial], trial=trial, **more)

    def _name_once(self, error: Exception) -> None:
        if self._has_failed or self._abandoned.is_set():
            return
        self._has_failed = True
        if self._give_up_at == math.inf:  # later, Ray's log is closed, and it would be printed
            logging.getLogger("ray.tune").error(active_secrets().mask(format_exc()))
        self._warn(
            f"The tracker {self.name} failed, and may lack results: {type(error).__name__}: {error}"
        )


def _result_for(callback: Callback, report: Report, trial: TrackedTrial) -> dict[str, Any]:
    """The report as this callback takes it."""
    kinds = (_RULES.get(kind.__name__) for kind in type(callback).__mro__)
    rules = next(filter(None, kinds), names.NameRules())
    metrics = report.metrics
    if rules is names.TENSORBOARD:  # whose table of hyperparameters has only the last result
        metrics = {**report.beside, **metrics}
    result = {rules.fit(name): _fit_value(value) for name, value in metrics.items()}
    if rules is names.WANDB:  # which lists a run by its last row. A clone changes the config.
        return {**result, "config": trial.config, STEP_KEY: report.step}
    return {**result, STEP_KEY: max(report.step, report.highest_step)}


def _fit_value(value: Any) -> Any:
    """NumPy and W&B take no whole number beyond 64 bits."""
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value
