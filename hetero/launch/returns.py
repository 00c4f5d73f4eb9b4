"""The jobs that a sweep returns to its caller in Python, such as `hydra_zen.launch`."""

import contextlib
import os
import pickle
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf

from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.state import SweepState
from hetero.record.statuses import Status
from hetero.record.trial import FAILURES, TrialState
from hetero.text import say
from hetero.worker.messages import Result


class JobReturns:
    """Keeps each trial's `JobReturn` in its job folder.

    So a resumed sweep returns those of its earlier launches too.
    """

    def __init__(self, folder: os.PathLike[str], state: SweepState, study: Study) -> None:
        self._folder = folder
        self._state = state
        self._study = study

    def keep(self, number: int, result: Result) -> None:
        file = self._file(self._state.trials[number])
        with contextlib.suppress(OSError):
            file.unlink(missing_ok=True)
            if result.job_return:
                file.write_bytes(result.job_return)

    def jobs(self) -> list[JobReturn]:
        """The jobs of the trials that have ended, in the order of their numbers."""
        trials = (trial for _, trial in sorted(self._state.trials.items()) if trial.status)
        return list(map(self._job, trials))

    def _job(self, trial: TrialState) -> JobReturn:
        try:
            job: JobReturn = pickle.loads(self._file(trial).read_bytes())
        except Exception as error:  # its process was killed, or its classes are gone
            job = self._from_the_record(trial, error)
        if trial.status in FAILURES and job.status != JobStatus.FAILED:
            job.status = JobStatus.FAILED
            job.return_value = RuntimeError(trial.error)
        if trial.status == Status.PRUNED:
            # Under `budget_key` it has returned, but from a shorter run.
            job.return_value = None
        if trial.status == Status.CANCELLED:
            job.status = JobStatus.COMPLETED
            job.return_value = None
        job.working_dir = job.working_dir or str(Path(self._folder, trial.folder))
        return job

    def _from_the_record(self, trial: TrialState, error: Exception) -> JobReturn:
        """Stands in for a pickle that doesn't load. A lost return value mustn't pass for None."""
        job = JobReturn(overrides=list(trial.overrides), status=JobStatus.COMPLETED)
        if trial.values and not self._state.objective.metrics:
            job.return_value = trial.values if len(trial.values) > 1 else trial.values[0]
        elif trial.status == Status.COMPLETED:
            text = (
                f"Trial {trial.number} completed, but what it returned can't be loaded from "
                f"{self._file(trial)}: {type(error).__name__}: {error}. Restore what is missing "
                "and launch the sweep again, or choose another hydra.sweep.dir."
            )
            say(f"hetero: {text}", error=True)
            job.status = JobStatus.FAILED
            job.return_value = RuntimeError(text)
        with contextlib.suppress(UsageError):
            config = self._study.composer.compose(trial.overrides)
            job.cfg = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            job.hydra_cfg = OmegaConf.masked_copy(config, "hydra")
        return job

    def _file(self, trial: TrialState) -> Path:
        return Path(self._folder, trial.folder, f".trial{trial.number}-job.pickle")
