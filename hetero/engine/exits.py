"""Weighs how an attempt has ended against what the sweep had decided for it."""

from dataclasses import replace

from hetero.engine.backend import Backend
from hetero.engine.options import LoopOptions
from hetero.engine.outcomes import End, Requeue, conclude
from hetero.engine.shutdown import Shutdown
from hetero.engine.trial import Attempt, Phase, Trial
from hetero.engine.trials import Trials
from hetero.record.files import free_bytes
from hetero.record.recorder import Recorder
from hetero.worker.messages import Result


class Settling:
    def __init__(
        self,
        trials: Trials,
        backend: Backend,
        recorder: Recorder,
        shutdown: Shutdown,
        options: LoopOptions,
    ) -> None:
        self._trials = trials
        self._backend = backend
        self._recorder = recorder
        self._shutdown = shutdown
        self._options = options

    def outcome(self, trial: Trial, attempt: Attempt, result: Result) -> End | Requeue:
        verdict = attempt.verdict
        if trial.phase is Phase.SAVING and result.how == "crashed" and not attempt.killed:
            result = replace(result, in_save=True)
        if verdict is None and self._shutdown.reason:
            verdict = Requeue(self._shutdown.reason)
        if result.disk_full and self._fills_the_disk(trial):
            error = "its files don't fit on the disk, also after a resume"
            result = replace(result, how="raised", detail=error, disk_full=False, in_save=True)
        watch = trial.search.schedule(trial.state)
        return conclude(trial.state, result, verdict, self._options, watch)

    def _fills_the_disk(self, trial: Trial) -> bool:
        """It has stopped the sweep before, from the same checkpoint, and others would have room."""
        free, total = free_bytes(self._recorder.folder)
        step = self._trials.resume_step(trial)
        return trial.state.full_disk_at == step and free > min(0.01 * total, 1 << 30)

    def waited(self, trial: Trial, attempt: Attempt, result: Result) -> float:
        """Since the attempt's last report.

        A rank that is stopped or lost may never tell of its wait, so that stretch counts for no
        more than it took on the backend's clock.
        """
        since = trial.state.running_since
        if since is None or not (attempt.verdict or result.how in ("lost", "crashed")):
            return result.waited
        suspended = (self._recorder.clock() - since) - (self._backend.now() - attempt.heard_at)
        return max(result.waited, suspended)
