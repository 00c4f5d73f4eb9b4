"""Cancels a launch's jobs once its driver has gone, however that came about.

It is a process of its own, which waits for its input to close.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from hetero.cluster.local.embedded import python_path
from hetero.cluster.providers.slurm import commands
from hetero.record.held_folder import HeldFolder

# While the controller doesn't answer.
_PAUSES = (1, 5, 15, 30, 60)
_SUFFIX = ".jobs"


def start(folder: Path, name: str) -> tuple["subprocess.Popen[bytes]", Path]:
    """Starts a janitor. Gives it, and the file for the jobs' ids, which begins with their owner."""
    ids = folder / f"{name}{_SUFFIX}"
    ids.write_text(_owner(folder))
    environment = {**commands.job_environment(os.environ), "PYTHONPATH": python_path()}
    with (folder / "janitor.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(ids)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    return process, ids


def clear(ids: Path) -> None:
    """Cancels the jobs in the file. It is there for as long as any of them may be."""
    commands.cancel(ids.name.removesuffix(_SUFFIX), commands.submitted(ids))
    ids.unlink(missing_ok=True)


def clear_earlier(folder: Path) -> None:
    """Cancels the jobs that earlier launches have left.

    It doesn't in a copy of the sweep's folder, whose original may still be running.
    """
    for ids in folder.glob(f"*{_SUFFIX}"):
        if ids.read_text().startswith(_owner(folder)):
            clear(ids)


def _owner(folder: Path) -> str:
    return json.dumps(str(folder.resolve())) + "\n"


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    ids = Path(sys.argv[1])
    folder = HeldFolder(ids.parent)
    sys.stdin.read()
    for pause in _PAUSES:
        try:
            return clear(folder.follow(ids))
        except commands.CommandError as error:
            print(f"scancel: {error}", flush=True)
            time.sleep(pause)


if __name__ == "__main__":
    main()
