"""Ray Train under `resources.runner=ray_train`: a callback that reports to the sweep."""

import _thread
import contextlib
import os
import secrets
import threading
import traceback
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from ray.train import Checkpoint
from ray.train.v2.api.callback import UserCallback

import hetero

__all__ = ["Report"]


class Report(UserCallback):
    """Passes rank 0's `ray.train.report` calls on to `hetero.report`, checkpoints included.

    Make it in the task and give it to `RunConfig(callbacks=[...])`. `total` is the number of
    reports that the training function expects to make.
    """

    def __init__(self, total: int | None = None) -> None:
        # Ray Train calls this in its controller, another process on the task's node.
        self._key = secrets.token_bytes(32)
        listener = Listener(("127.0.0.1", 0), authkey=self._key)
        self._address = listener.address
        self._stopped = False
        threading.Thread(target=_serve, args=(listener, total), daemon=True).start()

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Checkpoint | None
    ) -> None:
        if not self._stopped:
            with Client(self._address, authkey=self._key) as task:
                task.send((metrics[0], checkpoint))
                # Ray Train may delete the checkpoint once this returns.
                self._stopped = task.recv()


def _serve(listener: Listener, total: int | None) -> None:
    """Report what the controller sends, and tell it whether the trial is to stop."""
    while True:
        with contextlib.suppress(OSError, EOFError), listener.accept() as controller:
            metrics, checkpoint = controller.recv()
            stopped = _report(metrics, checkpoint, total)
            controller.send(stopped)
            if stopped:
                # `fit` answers an interrupt by ending its workers and freeing their devices.
                _thread.interrupt_main()


def _report(metrics: dict[str, Any], checkpoint: Checkpoint | None, total: int | None) -> bool:
    """Pass one report on, and return whether the sweep has stopped the trial."""

    def save(folder: Path) -> None:
        assert checkpoint
        checkpoint.to_directory(str(folder))

    try:
        hetero.report(metrics, save=save if checkpoint else None, total=total)
    except hetero.Stopped:
        return True
    except Exception:
        # No other thread can be made to raise it, and going on would lose reports in silence.
        traceback.print_exc()
        os._exit(1)
    return False
