"""The weights that have scored a run, kept in another sweep for trials that only test them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.record.checkpoints import Checkpoints
from hetero.record.files import weight_files_record, write_whole
from hetero.record.trial import AtStep, TrialState

# In a sweep's folder, with a folder for each run.
ORIGIN = "origin"
_REPORT = "report.json"
_OWN_FILES = "files"
_OWN_FILES_RECORD = "files.json"


@dataclass(frozen=True)
class Weights:
    """One run's scored checkpoint, under the number of the run's last step.

    The files such as `best.pt`, in which its task has kept weights by itself, come along.
    """

    folder: Path

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder, 0)

    @property
    def report(self) -> AtStep:
        """The run's last step, with the metrics of the step that has scored it."""
        return AtStep(*json.loads((self.folder / _REPORT).read_bytes()))

    def keep(self, sweep: Path, run: TrialState, step: int, metrics: dict[str, Any]) -> None:
        """Links or copies them from the run's own sweep. `step` is the one that has scored it."""
        theirs = Checkpoints(sweep / run.folder, run.number)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(theirs.job_folder.stat().st_mode | 0o700)  # it may hold a secret
        self.checkpoints.adopt(theirs, step, as_step=run.steps)
        write_whole(self.folder / _REPORT, json.dumps([run.steps, metrics]))
        if run.scored_at_best:
            self._keep_own_files(theirs.job_folder, run)

    def _keep_own_files(self, job_folder: Path, run: TrialState) -> None:
        """Those outside its job folder may be another trial's by now, so they are only noted."""
        record = weight_files_record(job_folder, run.number)
        files = json.loads(record.read_bytes()) if record.is_file() else {}
        outside = {}
        for path, (is_written_first, score) in files.items():
            # What is written only once, at the start, may as well be a cache of the old data.
            has_weights = run.bests[-1].step > 1 or "best" in Path(path).name.lower()
            if not has_weights or score not in (run.values or ()):
                continue
            _, is_inside, name = path.rpartition(f"/{run.folder}/")
            if is_inside and (job_folder / name).is_file():
                (self.folder / _OWN_FILES / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(job_folder / name, self.folder / _OWN_FILES / name)
            else:
                outside[path] = (is_written_first, score)
        if outside:
            write_whole(self.folder / _OWN_FILES_RECORD, json.dumps(outside))

    def give_to(self, trial: Checkpoints, check: bool) -> AtStep:
        """Gives a trial the checkpoint and the files, and returns their `report`.

        A rank checks its checkpoint itself, so `check` is for a trial that has lost it once.
        """
        report = self.report
        damage = self.checkpoints.damage(report.step) if check else None
        if damage:
            raise OSError(damage)
        trial.adopt(self.checkpoints, report.step)
        if (self.folder / _OWN_FILES).is_dir():  # copied, since a task may write to them
            shutil.copytree(self.folder / _OWN_FILES, trial.job_folder, dirs_exist_ok=True)
        if (self.folder / _OWN_FILES_RECORD).is_file():
            record = weight_files_record(trial.job_folder, trial.trial)
            shutil.copyfile(self.folder / _OWN_FILES_RECORD, record)
        return report
