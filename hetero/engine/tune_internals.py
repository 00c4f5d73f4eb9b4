"""Every use of a private part of Tune's controller. tests/engine names each assumption."""

import json
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial

from hetero.engine.trainable import POINTER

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
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class Controller:
    """Tune's controller, as hetero drives it."""

    def __init__(self, wrapper: Any, relay_resources: Any) -> None:
        self.for_schedulers = wrapper
        self._tune = tune = wrapper._tune_controller
        # Tune keeps an idle actor only while a trial is pending, and a new one takes seconds.
        tune._actor_cache.increase_max(relay_resources, 1 << 30)
        # With no trial of its own running, Tune would poll for the next one once a second.
        next_trial = tune._update_trial_queue
        tune._update_trial_queue = lambda blocking=False: next_trial(blocking=False)
        # The journal replaces Tune's snapshots. `tune.run` ends by checking that there is one.
        tune.checkpoint = lambda **_: None
        Path(tune.experiment_path, tune.experiment_state_file_name).touch()
        # Its idle actors are killed with the job, rather than asked to stop one by one.
        tune._cleanup_trials = tune._actor_manager.cleanup

    def wake_on(self, future: Any) -> None:
        """Tune waits 0.1 s for its own actors between steps; let `future` end that wait too."""
        events = self._tune._actor_manager._actor_task_events
        events.track_future(future, on_result=lambda _: None, on_error=lambda _: None)

    def schedule(self, trial: Trial) -> None:
        """Have Tune give a parked trial an actor."""
        self._tune._set_trial_status(trial, Trial.PENDING)

    def forgive(self, trial: Trial) -> None:
        """If a reused actor dies while it is reset, Tune would wait for that reset for ever."""
        self._tune._resetting_trials.discard(trial)

    def park(self, trial: Trial) -> None:
        self._tune.pause_trial(trial, should_checkpoint=False)

    def end(self, trial: Trial) -> None:
        self._tune.stop_trial(trial)


def enrol(trial: Trial, storage: Any, relay_resources: Any) -> None:
    """Finish a trial that was made as a stub, before there was an experiment."""
    trial.stub, trial.storage, trial.status = False, storage, Trial.PAUSED
    trial._default_placement_group_factory = relay_resources


def actor_of(trial: Trial) -> Any:
    return trial.temporary_state.ray_actor


def pointer_of(trial: Trial) -> tuple[int, int | None]:
    """The trial and the step of the checkpoint that Tune would restore this trial from."""
    assert trial.checkpoint is not None
    pointer = json.loads(Path(trial.checkpoint.path, POINTER).read_text())
    return pointer["trial"], pointer["step"]
