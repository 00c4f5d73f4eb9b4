"""Where the plugin shells enter hetero."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from hydra import __version__ as hydra_version
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.errors import UsageError, exit_on_usage_error
from hetero.worker.descendant_client import ancestor


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Refuses a process in which no sweep can run, and exits at any `UsageError` inside."""
    with exit_on_usage_error():
        if sys.platform == "win32":
            raise UsageError(
                "Sweeps need fork(), which Windows lacks. Run the command under WSL 2."
            )
        _check_encoding()
        _check_not_a_rank()
        yield


def _check_encoding() -> None:
    """Ray takes the command and the working directory as UTF-8, and crashes on other bytes."""
    for text in (*sys.orig_argv, os.getcwd()):
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"{os.fsencode(text)!r} is not text in this locale's encoding "
                f"({sys.getfilesystemencoding()}). Write it in UTF-8, and set LC_ALL=C.UTF-8."
            ) from None


def _check_not_a_rank() -> None:
    """Lightning starts its other ranks by running the command again, with its -m."""
    rank = ancestor()
    if rank and rank.has_own_rank:
        text = (
            "A trial has started its other ranks by running the sweep's own command again, as "
            "Lightning's strategy=ddp does. Set resources.runner=ranks, and hetero starts them."
        )
        rank.fail(text)
        raise UsageError(text)


def sweep(
    config: DictConfig, context: HydraContext, task: Any, arguments: list[str]
) -> list[list[JobReturn]]:
    """Runs a sweep. Like the basic sweeper, it gives one batch of jobs or raises a job's error."""
    try:
        with refusing():
            from hetero.launch.privacy import find_secrets
            from hetero.launch.script import SweepCall, answer_call
            from hetero.launch.sweep import launch_sweep
            from hetero.worker.script.program import Entry

            find_secrets(config)
            call = SweepCall(config, context, Entry(task, config, context), arguments)
            status, jobs = answer_call(call, launch_sweep)
        if status == 1:
            for job in jobs:
                _ = job.return_value  # raises the error of one that failed
        if status == 128 + signal.SIGINT and "ipykernel" in sys.modules:
            raise KeyboardInterrupt
        if status:
            raise SystemExit(status)
        return [list(jobs)]
    except SystemExit:
        # Hydra 1.3 tells its callbacks only of a sweep that returns.
        if hydra_version.startswith("1.3."):
            name = config.hydra.job.config_name
            context.callbacks.on_multirun_end(config=config, config_name=name)
        raise
