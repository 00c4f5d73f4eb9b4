"""`hetero continue`: trains a sweep's winner on, in a new folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import OmegaConf

from hetero.errors import UsageError
from hetero.launch.choosing import chosen_trial, new_folder
from hetero.launch.folder import sweep_folder
from hetero.launch.growth.continuation import Origin
from hetero.launch.preparation import Call
from hetero.launch.resume import run_script
from hetero.launch.sweep import Outcome, launch_sweep
from hetero.record.manifest import read_manifest
from hetero.record.state import read_state
from hetero.views.terminal.console import say


def continue_trial(
    folder: Path, name: str | None, overrides: Sequence[str], to: Path | None
) -> None:
    folder = folder.absolute()
    read_manifest(folder)
    state = read_state(folder)
    trial, overrides = chosen_trial(state, name, overrides)
    origin = Origin.of(folder, state, trial)
    into = new_folder(to, f"{folder.resolve()}-trial{trial.number}-continued")

    def launch(call: Call) -> Outcome:
        if sweep_folder(call.config).resolve() != into.resolve():
            raise UsageError(
                "The script sets hydra.sweep.dir itself, so it can't be given a new one."
            )
        of = f" of its {trial.steps}" * (origin.steps[-1] < trial.steps)
        say(f"hetero: trial {trial.number} goes on from step {origin.steps[-1]}{of}.")
        typed = OmegaConf.to_container(call.config.hydra.overrides.task) or ()
        call = replace(call, arguments=[str(line) for line in typed])
        return Outcome(launch_sweep(call, origin=origin, code=trial.code).status)

    run_script(folder, into, overrides, trial.code, launch)
