"""The user's script: its call of the sweeper, its command line, and running it again."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hetero.errors import UsageError
from hetero.internals.hydra import frozen_sources
from hetero.launch.folder import CodeCopy, sweep_folder
from hetero.launch.project import Relocation, read_located
from hetero.own_code import holds_the_plugin
from hetero.record.code.snapshot import Snapshot
from hetero.record.manifest import read_manifest
from hetero.record.overrides import key_of
from hetero.record.state import read_state
from hetero.text import say
from hetero.worker.script import imports, top
from hetero.worker.script.program import Command, Entry

_CONFIG_FLAGS = ("--config-path", "-cp", "--config-name", "-cn", "--config-dir", "-cd")
# These would point the rerun at the sweep's folder, or make it a sweep again.
_NOT_FOR_RERUN = ("hydra.sweep.", "hydra.mode", "hydra.sweeper.", "hydra.launcher.")


def _python_command(command: Command) -> list[str]:
    if command.module:
        return ["python", "-m", command.module.removesuffix(".__main__")]
    return ["python", command.argv[0] if os.path.exists(command.argv[0]) else command.script]


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits a command line into the flags with their values, and the overrides."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_override = "=" in argument or argument.startswith("~")
        is_flag = argument.startswith("-") or previous in _CONFIG_FLAGS
        if is_override and not is_flag:
            overrides.append(argument)
        else:
            flags.append(argument)
    return flags, overrides


def merged(arguments: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """The arguments, with each override in the place of an earlier one for the same key."""
    flags, earlier = split_arguments(arguments)
    by_key = {key_of(line): line for line in [*earlier, *overrides]}
    return [*flags, *by_key.values()]


def rerun_prefix(command: Command | None, config: DictConfig, seed: int) -> list[str]:
    """The command that, with a trial's overrides appended, runs that trial without a sweep.

    It is empty if no script started the sweep.
    """
    if command is None:
        return []
    given, overrides = split_arguments(command.argv[1:])
    flags = [flag for flag in given if flag not in ("-m", "--multirun")]
    typed = [line for line in overrides if line.lstrip("+~").startswith(("hydra.", "hydra/"))]
    hydra = [line for line in typed if not line.lstrip("+~").startswith(_NOT_FOR_RERUN)]
    if seed:
        hydra.append(f"hydra.sweeper.seed={seed}")
    else:
        hydra = [line for line in hydra if not line.startswith(("hydra/sweeper", "hydra/launcher"))]
    if "hydra.mode=MULTIRUN" not in (OmegaConf.to_container(config.hydra.overrides.hydra) or []):
        hydra.append("hydra.mode=RUN")  # the config itself asks for a sweep
    return [*_python_command(command), *flags, *hydra]


@dataclass(frozen=True)
class SweepCall:
    """The script's call of `@hydra.main`, as the sweeper gets it."""

    config: DictConfig
    context: HydraContext
    entry: Entry
    arguments: list[str]


class SweepResult(NamedTuple):
    """How a sweep has ended, for the script that launched it."""

    exit_status: int
    # Only for a caller that `Entry.wants_jobs`.
    jobs: Sequence[JobReturn] = ()


@dataclass
class _Takeover:
    """Picks the sweep that a command means from those that the script launches, and handles it."""

    handle: Callable[[SweepCall], SweepResult]
    # The sweeps that come before it.
    skip: int
    # With this folder, no later sweep runs. One that the script itself sends there is the one that
    # is meant, whatever the count.
    only: Path | None = None
    reached: bool = False

    def answer(self, call: SweepCall) -> SweepResult:
        """Any other sweep ends at once, and the script goes on."""
        if self.reached and self.only:
            return SweepResult(0)
        if not self.reached and self.skip and sweep_folder(call.config) != self.only:
            self.skip -= 1
            return SweepResult(0)
        self.reached = True
        return self.handle(call)


# The user's script stands between `run_script` and the sweeper, so no argument can carry this.
_takeover: ContextVar[_Takeover | None] = ContextVar("takeover", default=None)


def answer_call(call: SweepCall, launch: Callable[[SweepCall], SweepResult]) -> SweepResult:
    """Gives the call to `launch`, unless a command runs the script for a purpose of its own."""
    takeover = _takeover.get()
    return takeover.answer(call) if takeover else launch(call)


def run_script(
    folder: Path,
    into: Path,
    overrides: Sequence[str],
    code: int | None,
    handle: Callable[[SweepCall], SweepResult],
) -> None:
    """Runs the sweep's last command in this process, on the copy `code`, or else on today's code.

    Where the script launches the sweep, `handle` is called instead. The command gets `overrides`,
    and `into` as its hydra.sweep.dir. It runs in the project where that is now.
    """
    manifest = read_located(folder, todays_code=code is None)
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
        snapshot = CodeCopy.from_entry(folder, manifest["code"][code]).snapshot
    if not os.path.isfile(snapshot.frozen(script)):
        raise UsageError(
            f"{script} is gone, and no copy of its project is here. Run this command in the folder "
            f"that holds {Path(script).name} now, on {folder}, or put the project or a link to it "
            "at the old path."
        )
    before = read_manifest(folder)["command"]["script"]
    if script != before:
        say(f"hetero: using the project of {script}. The sweep last ran that of {before}.")
    elif code is None:
        say(f"hetero: using the project of {script}.")
    if os.path.isdir(command["cwd"]):
        os.chdir(command["cwd"])
    else:
        say(f"hetero: {command['cwd']} is gone, so relative paths start from {os.getcwd()}.")
    last = _follow_flags(
        launch.arguments or command["argv"][1:], Relocation.between(before, script)
    )
    here = f"hydra.sweep.dir={QuotedString(str(into), Quote.single).with_quotes()}"
    sys.argv = [command["argv"][0], *merged(last, [*overrides, here])]
    sys.orig_argv = [sys.executable, *sys.argv]
    entries = (entry for entry in command["sys_path"] if not _has_only_the_plugin(entry))
    sys.path[:1] = [entry for entry in entries if entry not in sys.path[1:]]
    imports.use_snapshot(snapshot)
    top.begin(top.first_launch(folder), seed=None)
    live = tuple(manifest["changeable"])
    token = _takeover.set(takeover)
    try:
        with nullcontext() if code is None else frozen_sources(snapshot, live):
            imports.run_main(script, module)
    finally:
        _takeover.reset(token)
    if not takeover.reached:
        raise UsageError(f"{script} has ended without launching the sweep in {folder}.")


def _follow_flags(arguments: Sequence[str], move: Relocation) -> list[str]:
    """The arguments, with a --config-dir or the like pointed at where the project is now."""
    flags, overrides = split_arguments(arguments)
    parts = (flag.rpartition("=") for flag in flags)
    return [*(name + equals + move.path(value) for name, equals, value in parts), *overrides]


def _has_only_the_plugin(folder: str) -> bool:
    """True of a clone's plugins/. The plugin of the running hetero is on the path already."""
    return holds_the_plugin(folder) and os.listdir(folder) == ["hydra_plugins"]
