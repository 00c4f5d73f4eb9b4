"""Tune's W&B callback with its options, and with one process of the driver's for all runs.

Tune's own starts two Ray actors for each trial. They lack the shell's variables, and nobody hears
of their errors.
"""

import os
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from packaging.version import Version
from ray.air.integrations.wandb import WandbLoggerCallback
from ray.tune.utils import flatten_dict

from hetero.cluster.local.embedded import python_path
from hetero.search.interface import STEP_KEY

# The first that keeps several runs open in one process.
_OLDEST = "0.19.10"


class WandbError(Exception):
    """What W&B has raised in its process."""


class WandbTracker(WandbLoggerCallback):
    """Sends each trial's rows to the process of `wandb_runs.py`."""

    on_progress: Callable[[float], None] = staticmethod(lambda seconds: None)

    def __init__(self, *arguments: Any, upload_timeout: float = 0, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._upload_seconds = upload_timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        # The trials whose run couldn't be opened, and the rows that wait for a second try.
        self._errors: dict[Any, Exception] = {}
        self._unsent = defaultdict[Any, deque[tuple[int, dict[str, Any], dict[str, Any]]]](deque)

    def setup(self, *arguments: Any, **options: Any) -> None:
        import wandb

        if Version(wandb.__version__) < Version(_OLDEST):
            raise ValueError(f"it needs wandb {_OLDEST} or later, but this is {wandb.__version__}.")
        super().setup(*arguments, **options)

    def log_trial_start(self, trial: Any) -> None:
        try:
            self._open(trial)
        except Exception as error:
            self._errors[trial] = error
            raise

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        config = self._without_excluded(result["config"])
        flat = flatten_dict({**result, "config": config if self.log_config else {}}, delimiter="/")
        row = {name: value for name, value in flat.items() if isinstance(value, int | float)}
        row = {**self._without_excluded(row), STEP_KEY: result[STEP_KEY]}
        self._unsent[trial].append((max(trial.last_row + 1, result[STEP_KEY]), row, config))
        if trial in self._errors:  # to try at each report could take a minute each
            raise self._errors[trial].with_traceback(None)
        self._send(trial)

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        try:
            if self._errors.pop(trial, None):
                self._open(trial)
            self._send(trial)
            self._ask("finish", trial.trial_id, failed)
        finally:
            self._unsent.pop(trial, None)

    def on_experiment_end(self, trials: list[Any], **info: Any) -> None:
        if self._process is None:
            return
        try:
            self.on_progress(self._upload_seconds)
            while self._ask("wait_for_an_upload"):
                self.on_progress(self._upload_seconds)
            self._ask("close")
        finally:
            self.abandon()

    def abandon(self) -> None:
        """W&B's service ends with the process that has started it."""
        process = self._process
        if process and process.stdin:
            process.kill()
            process.wait()
            process.stdin.close()

    def _open(self, trial: Any) -> None:
        trial.init_local_path()
        options = {
            "id": trial.trial_id,
            "name": str(trial),
            "group": self.group or trial.experiment_dir_name,
            "project": self.project,
            "config": self._without_excluded(trial.config),
            "resume": "allow",
            "allow_val_change": True,
            **self.kwargs,
        }
        given = options.get("dir") or os.environ.get("WANDB_DIR", "")
        options["dir"] = str(Path(trial.local_path, given).absolute())
        self._ask("open", trial.trial_id, options, STEP_KEY, trial.local_path)

    def _send(self, trial: Any) -> None:
        unsent = self._unsent[trial]
        while unsent:
            self._ask("log", trial.trial_id, *unsent.popleft())

    def _without_excluded(self, values: dict[str, Any]) -> dict[str, Any]:
        starts = tuple(f"{name}/" for name in self.excludes)
        return {name: value for name, value in values.items() if not f"{name}/".startswith(starts)}

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._connection = self._connection or self._start_process()
        try:
            self._connection.send((method, arguments))
            answer, error = self._connection.recv()
        except (EOFError, OSError):
            raise WandbError("its process has ended") from None
        if error:
            raise WandbError(error)
        return answer

    def _start_process(self) -> Connection:
        environment = {**os.environ, "PYTHONPATH": python_path()}
        environment.pop("WANDB_SERVICE", None)  # that of a run which the script has opened itself
        ours, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.wandb_runs", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env=environment,
                start_new_session=True,  # so that a Ctrl-C leaves it the time to upload
            )
        return ours
