"""What a launch says about itself, in the manifest and in its `launched` event."""

import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.driver import commands
from hetero.record.provenance import git_state, packages
from hetero.record.snapshot import Snapshot
from hetero.space.study import Study
from hetero.worker.program import Command


def describe_command(command: Command | None, snapshot: Snapshot) -> dict[str, Any] | None:
    if command is None:
        return None
    return {
        "script": command.script,
        "module": command.module,
        "argv": command.argv,
        "cwd": str(Path.cwd()),
        "sys_path": [path for path in sys.path if snapshot.copy_of(path)],
    }


def software(command: Command | None, folder: Path, patch: str | None) -> dict[str, Any]:
    """Uncommitted changes are written to the file `patch` in `folder`. None leaves git out."""
    project = Path(command.script).parent if command else Path.cwd()
    git = {"git": git_state(project, folder, patch)} if patch else {}
    return {**git, "packages": packages()}


def describe_launch(study: Study, command: Command | None, config: DictConfig) -> dict[str, Any]:
    settings = study.settings
    return {
        "engine": settings.engine,
        "n_trials": study.n_trials,
        "sampler": settings.sampler.target or settings.sampler.name,
        "scheduler": settings.scheduler.target or settings.scheduler.name,
        "max_t": settings.max_t,
        "repeats": settings.repeats,
        "repeat_top": settings.repeat_top,
        "metrics": settings.objective.metrics,
        "directions": settings.objective.directions,
        "score": settings.objective.score,
        "keys": [entry.key for entry in study.space.entries if not isinstance(entry, str)],
        "study_name": settings.study_name,
        "arguments": command and command.argv[1:],
        "rerun": commands.rerun_prefix(command, config, settings.seed),
    }


def warnings_about(study: Study) -> list[str]:
    settings = study.settings
    if settings.repeats == 1 or settings.repeat_top or settings.scheduler.name == "fifo":
        return []
    return [
        "The scheduler prunes nothing here, because every trial is a repeat. To prune a search "
        "and then repeat its best points, set repeat_top."
    ]
