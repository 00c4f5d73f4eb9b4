"""`hetero resume`: the sweep's own command again, on the code of its launch."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from hetero.driver import sweep
from hetero.driver.commands import merged
from hetero.driver.copies import Copy
from hetero.driver.preparation import Changes
from hetero.errors import Refusal
from hetero.internals.hydra import frozen_sources
from hetero.own_code import holds_the_plugin
from hetero.record.code.snapshot import Snapshot
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.views.terminal.console import say
from hetero.worker.script import imports


def resume(folder: Path, overrides: Sequence[str], changes: Changes) -> None:
    sweep.options.changes = changes
    read_manifest(folder.absolute())
    extension = read_state(folder).extension
    code = extension.code if extension else 0
    run_script(folder.absolute(), folder.absolute(), overrides, None if changes else code)


def run_script(folder: Path, into: Path, overrides: Sequence[str], code: int | None) -> None:
    """Runs the sweep's last command in this process, on that copy of the code, or on today's."""
    manifest = read_manifest(folder)
    command, launch = manifest["command"], read_state(folder).launch
    if not command:
        raise Refusal(
            f"The sweep in {folder} wasn't started from a script, so there is no command to run "
            "again. To resume it, start it the same way, with the same hydra.sweep.dir."
        )
    script, module = command["script"], command["module"]
    # A resume leaves the earlier sweeps that name their own folders to find those finished.
    sweep.options.skip = command.get("sweeps_before" if into == folder else "all_before", 0)
    sweep.options.folder = None if into == folder else folder
    snapshot = Snapshot()
    if code is not None:
        snapshot = Copy.from_entry(folder, manifest["code"][code]).snapshot
    if not os.path.isfile(snapshot.frozen(script)):
        raise Refusal(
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
    with nullcontext() if code is None else frozen_sources(snapshot, live):
        imports.run_main(script, module)
    if not sweep.options.reached:
        raise Refusal(f"{script} has ended without launching the sweep in {folder}.")


def _has_only_the_plugin(folder: str) -> bool:
    """As a clone's plugins/ has. The plugin of the running hetero is on the path already."""
    return holds_the_plugin(folder) and os.listdir(folder) == ["hydra_plugins"]
