"""Shows a Tune scheduler each step of each trial once, live or replayed from the journal."""

import math
from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from hetero.record.state import Values
from hetero.search.samplers import STEP
from hetero.search.schedulers import Scheduling


class Judge:
    def __init__(self, scheduling: Scheduling) -> None:
        self.scheduling = scheduling
        self._scheduler = scheduling.scheduler
        self._last: dict[Trial, dict[str, Any]] = {}
        self._seen: dict[Trial, int] = {}

    def add(self, controller: Any, trial: Trial) -> None:
        if trial not in self._seen:
            self._seen[trial] = 0
            self._scheduler.on_trial_add(controller, trial)

    def rewind(self, trial: Trial, step: int) -> None:
        """The trial goes on as another trial's clone, so its steps from here on are new."""
        self._seen[trial] = step

    def judge(
        self, controller: Any, trial: Trial, report: dict[str, Any], values: Values | None
    ) -> str:
        """`report` is a `reported` event, with the trial's running time as `seconds`."""
        step = report["step"]
        if not values or not all(map(math.isfinite, values)) or step <= self._seen.get(trial, step):
            return TrialScheduler.CONTINUE
        self._seen[trial] = step
        self._last[trial] = result = {
            "time_total_s": report["seconds"],
            **report["metrics"],
            STEP: step,
            str(self._scheduler.metric): values[0],
        }
        # Nothing is saved by stopping a trial in its last report, and the code after it must run.
        if step in (self.scheduling.max_t, report.get("total")):
            return TrialScheduler.CONTINUE
        return str(self._scheduler.on_trial_result(controller, trial, result))

    def remove(self, controller: Any, trial: Trial, status: str) -> None:
        if self._seen.pop(trial, None) is None:
            return
        result = self._last.pop(trial, None)
        if result and status in ("completed", "pruned"):
            self._scheduler.on_trial_complete(controller, trial, result)
        else:
            self._scheduler.on_trial_remove(controller, trial)

    def wants_back(self, controller: Any, paused: list[Trial]) -> list[Trial]:
        """Those of the trials that it has paused which the scheduler would run again."""
        left, chosen = list(paused), []
        view: Any = _View(controller, lambda: left)
        while left and (trial := self._scheduler.choose_trial_to_run(view)) in left:
            assert trial is not None
            left.remove(trial)
            chosen.append(trial)
        return chosen


class _View:
    """The controller, without the trials that wait in hetero's queue and only look paused."""

    def __init__(self, controller: Any, trials: Callable[[], list[Trial]]) -> None:
        self._controller, self.get_trials = controller, trials

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)
