"""The sweep as one Tune experiment: the wrappers that put the queue between Tune and its trials."""

import copy
import tempfile
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import SearchAlgorithm

from hetero.cluster.agent import BATCH
from hetero.cluster.connection import environment
from hetero.engine import tune_internals
from hetero.engine.conductor import Conductor
from hetero.space.dimensions import Space
from hetero.space.param_space import SCALING, param_space


def run_experiment(conductor: Conductor, space: Space) -> None:
    with tempfile.TemporaryDirectory() as storage, environment(tune_internals.ENVIRONMENT):
        try:
            tune.run(
                tune_internals.HydraTask,
                name="hetero",
                config=param_space(space, lambda config: conductor.scaling_of_next()),
                search_alg=_Search(conductor),
                scheduler=_Scheduler(conductor),
                callbacks=[_Steps(conductor), tune_internals.Silence()],
                storage_path=storage,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except _NothingToRun:
            pass
        finally:
            conductor.abandon()


class _NothingToRun(Exception):
    pass


class _Search(SearchAlgorithm):
    """Holds new trials back until they are due."""

    def __init__(self, conductor: Conductor) -> None:
        self._conductor = conductor
        self._spec: dict[str, Any] = {}
        self._started = False

    def add_configurations(self, experiments: Any) -> None:
        self._spec = experiments[0].spec

    def next_trial(self) -> Trial | None:
        entry = self._conductor.next_trial()
        if entry is None:
            if not self._started:
                raise _NothingToRun  # Tune can't end without a trial
            return None
        self._started = True
        trial = entry.tune
        trial.config.clear()
        trial.config.update({**entry.state.point, SCALING: self._spec["config"][SCALING]})
        tune_internals.enrol(trial, copy.copy(self._spec["storage"]))
        return trial

    def is_finished(self) -> bool:
        return self._started and self._conductor.finished


class _Scheduler(TrialScheduler):
    """Lets the queue choose what runs, and the sweep's scheduler what goes on."""

    def __init__(self, conductor: Conductor) -> None:
        super().__init__()
        self._conductor = conductor
        self._in_control = False

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        if not self._in_control:
            self._in_control = True
            self._conductor.take_over(tune_internals.Controller(tune_controller))
        self._conductor.added(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        self._conductor.dispatch()

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self._conductor.judge(trial, result[BATCH])

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Any) -> None:
        self._conductor.stopped_by_scheduler(trial)

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        self._conductor.stopped_by_scheduler(trial)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._conductor.cut_off(trial)

    def debug_string(self) -> str:
        return "Using hetero's queue."


class _Steps(tune.Callback):
    def __init__(self, conductor: Conductor) -> None:
        self._conductor = conductor

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._conductor.advance()

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._conductor.start(trial)
