"""The process that holds a launch's W&B runs. It ends when its input closes.

In the driver, W&B would hook the output and the exit, and an upload couldn't be broken off.
"""

import os
import signal
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any

import wandb

_UPLOADS_AT_ONCE = 16


class Runs:
    """The open runs, by their trials' ids. `WandbTracker` calls the methods."""

    def __init__(self) -> None:
        self._runs: dict[str, Any] = {}
        self._configs: dict[str, dict[str, Any]] = {}
        self._next_rows: dict[str, int] = {}
        self._uploads: dict[str, Future[None]] = {}
        self._uploader = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
        self._upload_error: BaseException | None = None

    def open(self, trial: str, options: dict[str, Any], step_key: str, folder: str) -> None:
        if trial in self._uploads:  # a trial that was pruned, and is now to be finished
            self._end_upload(trial)
        # The output, the load and the command of this process are no trial's.
        wandb.setup(wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True))
        run = wandb.init(**{**options, "reinit": "create_new"})
        run.config.update({"trial_log_path": folder}, allow_val_change=True)
        run.define_metric("*", step_metric=step_key)
        self._runs[trial] = run
        self._next_rows[trial] = max(run.step, self._next_rows.get(trial, 0))

    def log(self, trial: str, least: int, row: dict[str, Any], config: dict[str, Any]) -> None:
        """W&B drops a row whose number doesn't rise, so a step that is made again gets the next."""
        run = self._runs[trial]
        if self._configs.get(trial) != config:
            run.config.update(config, allow_val_change=True)
            self._configs[trial] = config
        number = max(least, self._next_rows[trial])
        run.log(row, step=number, commit=True)
        self._next_rows[trial] = number + 1

    def finish(self, trial: str, failed: bool) -> None:
        self._configs.pop(trial, None)
        self._uploads[trial] = self._uploader.submit(self._runs.pop(trial).finish, int(failed))

    def wait_for_an_upload(self) -> bool:
        """False if none was left."""
        if not self._uploads:
            return False
        done, _ = wait(self._uploads.values(), return_when=FIRST_COMPLETED)
        for trial in [trial for trial, upload in self._uploads.items() if upload in done]:
            self._end_upload(trial)
        return True

    def close(self) -> None:
        wandb.teardown()
        if self._upload_error:
            raise self._upload_error

    def _end_upload(self, trial: str) -> None:
        self._upload_error = self._uploads.pop(trial).exception() or self._upload_error


def _end_with_the_driver() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to all, and the driver goes on
    threading.Thread(target=_end_with_the_driver, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    runs = Runs()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send((getattr(runs, method)(*arguments), None))
        except Exception as error:
            connection.send((None, str(error) or type(error).__name__))


if __name__ == "__main__":
    main()
