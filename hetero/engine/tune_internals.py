"""Every use of a private part of Tune. tests/engine/test_tune_internals.py names each assumption.

Tune expects an actor for each running trial. One takes two seconds and 150 MB to start, and would
only pass on what the node's agent says. So Tune gets a `Relay` in the driver that calls the agent.
"""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.air.execution.resources.request import AcquiredResources
from ray.air.execution.resources.resource_manager import ResourceManager
from ray.train._internal.session import _TrainingResult
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback

ENVIRONMENT = {
    # Tune's default loggers import torch in the driver, and the journal has all that they write.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # With any search algorithm but its own, Tune would start one trial at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    # The new output prints a banner even at verbosity 0.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class HydraTask(tune.Trainable):
    """The trainable that the experiment is registered under. A `Relay` answers in its place."""


class Silence(TrialProgressCallback):
    """Takes the place of Tune's own, which prints some trials' ends even at verbosity 0."""

    def _nothing(self, *_: Any, **__: Any) -> None:
        pass

    on_trial_result = on_trial_error = on_trial_complete = _nothing


class Relay:
    """Looks to Tune like the handle of a trial's actor."""

    def __init__(self) -> None:
        done = _method(lambda *_: ray.put(None))
        self.__ray_ready__ = self.stop = self.restore = self.train = self.save = done
        self.get_auto_filled_metrics = _method(lambda **_: {})

    def attach(self, train: Callable[[], Any], save: Callable[[], Any]) -> None:
        """Both return an object ref: of the next result, and of a pointer to a checkpoint."""
        self.train, self.save = _method(train), _method(save)


def _method(call: Callable[..., Any]) -> Any:
    return SimpleNamespace(remote=call)


class _Relays(ResourceManager, AcquiredResources):
    """Grants at once whatever Tune asks for: the queue has made the trial's placement group."""

    def __init__(self) -> None:
        pass

    def has_resources_ready(self, resource_request: Any) -> bool:
        return True

    def acquire_resources(self, resource_request: Any) -> "_Relays":
        return self

    def annotate_remote_entities(self, entities: Any) -> list[Any]:
        return [_method(lambda **_: Relay())]

    def _nothing(self, *_: Any, **__: Any) -> None:
        pass

    request_resources = cancel_resource_request = free_resources = clear = _nothing


class Controller:
    """Tune's controller, as hetero drives it."""

    def __init__(self, wrapper: Any) -> None:
        self.for_schedulers = wrapper
        self._tune = tune = wrapper._tune_controller
        tune._actor_manager._resource_manager = _Relays()
        tune._cleanup_trials = lambda: None
        tune._insufficient_resources_manager.on_no_available_trials = lambda trials: None
        # With no trial of its own running, Tune would poll for the next one once a second.
        next_trial = tune._update_trial_queue
        tune._update_trial_queue = lambda blocking=False: next_trial(blocking=False)
        # The journal replaces Tune's snapshots. `tune.run` ends by checking that there is one.
        tune.checkpoint = lambda **_: None
        Path(tune.experiment_path, tune.experiment_state_file_name).touch()

    def wake_on(self, future: Any) -> None:
        """Tune waits 0.1 s for its own actors between steps; let `future` end that wait too."""
        events = self._tune._actor_manager._actor_task_events
        events.track_future(future, on_result=lambda _: None, on_error=lambda _: None)

    def schedule(self, trial: Trial) -> None:
        """Have Tune start a parked trial."""
        self._tune._set_trial_status(trial, Trial.PENDING)

    def park(self, trial: Trial) -> None:
        self._tune.pause_trial(trial, should_checkpoint=False)

    def end(self, trial: Trial) -> None:
        self._tune.stop_trial(trial)


class Replay:
    """Stands in for Tune's controller while no trial runs. It only keeps statuses right."""

    search_alg = None

    def __init__(self, trials: Callable[[], list[Trial]], stop: Callable[[Trial], None]) -> None:
        self.get_trials = self.get_live_trials = trials
        self.stop_trial = stop

    def pause_trial(self, trial: Trial, should_checkpoint: bool = True) -> None:
        trial.status = Trial.PAUSED

    def _schedule_trial_save(self, trial: Trial, result: Any = None) -> None:
        """With no checkpoint to hand on, PBT clones nothing. The journal has its clones."""


def enrol(trial: Trial, storage: Any) -> None:
    """Finish a trial that was made as a stub, before there was an experiment."""
    trial.stub, trial.storage, trial.status = False, storage, Trial.PAUSED


def is_filling_a_bracket(scheduler: Any) -> bool:
    """Whether HyperBand's newest bracket has more than the one trial that opened it.

    HyperBand counts a bracket as full by its live trials. So the bracket has to be filled, and the
    next one opened, before any of them ends.
    """
    bracket = scheduler._state["bracket"]
    return bracket is not None and len(bracket._all_trials) > 1


def relay_of(trial: Trial) -> Relay:
    relay: Any = trial.temporary_state.ray_actor
    assert isinstance(relay, Relay)
    return relay


def pointer(trial: int, step: int | None) -> _TrainingResult:
    """What Tune gets for a checkpoint, and PBT may hand on. The files stay in the job's folder."""
    return _TrainingResult(tune.Checkpoint(f"/hetero/{trial}/{step}"), metrics={})


def pointer_of(trial: Trial) -> tuple[int, int | None]:
    """The trial and the step of the checkpoint that Tune would restore this trial from."""
    assert trial.checkpoint is not None
    owner, step = trial.checkpoint.path.split("/")[-2:]
    return int(owner), int(step) if step.isdigit() else None
