"""Runs a sweep's own command again, for `resume`, `continue` and `reproduce`."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import HydraContext
from omegaconf import DictConfig

from hetero.errors import UsageError
from hetero.internals.hydra import frozen_sources
from hetero.launch.commands import merged
from hetero.launch.copies import Copy
from hetero.launch.folder import sweep_folder
from hetero.launch.preparation import Call, Changes
from hetero.launch.sweep import Outcome, launch_sweep
from hetero.own_code import holds_the_plugin
from hetero.record.code.snapshot import Snapshot
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.views.terminal.console import say
from hetero.worker.script import imports
from hetero.worker.script.program import Entry


@dataclass
class _Takeover:
    """Picks the sweep that a command means from those that the script launches, and handles it."""

    handle: Callable[[Call], Outcome]
    # The sweeps that come before it.
    skip: int
    # With this folder, no later sweep runs. One that the script itself sends there is the one that
    # is meant, whatever the count.
    only: Path | None = None
    reached: bool = False

    def answer(self, call: Call) -> Outcome:
        if self.reached and self.only:
            return Outcome(0)
        if not self.reached and self.skip and sweep_folder(call.config) != self.only:
            self.skip -= 1
            return Outcome(0)
        self.reached = True
        return self.handle(call)


# The user's script stands between `run_script` and the sweeper, so no argument can carry this.
_takeover: ContextVar[_Takeover | None] = ContextVar("takeover", default=None)


def answer_call(
    config: DictConfig, context: HydraContext, task: Any, arguments: list[str]
) -> Outcome:
    """Launches the sweep, unless a command runs the script for a purpose of its own."""
    call = Call(config, context, Entry(task, config, context), arguments)
    takeover = _takeover.get()
    return takeover.answer(call) if takeover else launch_sweep(call)


def resume(
    folder: Path, overrides: Sequence[str], changes: Changes, on_launched: Callable[[], None]
) -> None:
    folder = folder.absolute()
    read_manifest(folder)
    extension = read_state(folder).extension
    code = extension.code if extension else 0
    handle = partial(launch_sweep, changes=changes, on_launched=on_launched)
    run_script(folder, folder, overrides, None if changes else code, handle)


def run_script(
    folder: Path,
    into: Path,
    overrides: Sequence[str],
    code: int | None,
    handle: Callable[[Call], Outcome],
) -> None:
    """Runs the sweep's last command in this process, on that copy of the code, or on today's.

    Where the script launches the sweep, `handle` is called instead.
    """
    manifest = read_manifest(folder)
    command = manifest["command"]
    launch = read_state(folder).launch
    if not command:
        raise UsageError(
            f"The sweep in {folder} wasn't started from a script, so there is no command to run "
            "again. To resume it, start it the same way, with the same hydra.sweep.dir."
        )
    script = command["script"]
    module = command["module"]
    if into == folder:
        # A resume leaves the earlier sweeps that name their own folders to find those finished.
        takeover = _Takeover(handle, skip=command.get("sweeps_before", 0))
    else:
        takeover = _Takeover(handle, skip=command.get("all_before", 0), only=folder)
    snapshot = Snapshot()
    if code is not None:
        snapshot = Copy.from_entry(folder, manifest["code"][code]).snapshot
    if not os.path.isfile(snapshot.frozen(script)):
        raise UsageError(
            f"{script} is gone. Run the sweep's command from where the project is now, with "
            f"hydra.sweep.dir={folder}."
        )
    if os.path.isdir(command["cwd"]):
        os.chdir(command["cwd"])
    else:
        say(f"hetero: {command['cwd']} is gone, so relative paths start from {os.getcwd()}.")
    last = launch.arguments or command["argv"][1:]
    here = f"hydra.sweep.dir={QuotedString(str(into), Quote.single).with_quotes()}"
    sys.argv = [command["argv"][0], *merged(last, [*overrides, here])]
    sys.orig_argv = [sys.executable, *sys.argv]
    entries = (entry for entry in command["sys_path"] if not _has_only_the_plugin(entry))
    sys.path[:1] = [entry for entry in entries if entry not in sys.path[1:]]
    imports.use_snapshot(snapshot)
    live = tuple(manifest["changeable"])
    token = _takeover.set(takeover)
    try:
        with nullcontext() if code is None else frozen_sources(snapshot, live):
            imports.run_main(script, module)
    finally:
        _takeover.reset(token)
    if not takeover.reached:
        raise UsageError(f"{script} has ended without launching the sweep in {folder}.")


def _has_only_the_plugin(folder: str) -> bool:
    """As a clone's plugins/ has. The plugin of the running hetero is on the path already."""
    return holds_the_plugin(folder) and os.listdir(folder) == ["hydra_plugins"]
