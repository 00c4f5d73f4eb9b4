"""What a launch says about itself, in the manifest and in its `launched` event."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.config.schema import Settings
from hetero.config.space.searches import SearchPlan
from hetero.config.space.study import Study
from hetero.launch import commands
from hetero.record.code.provenance import git_state, packages
from hetero.record.code.snapshot import Snapshot
from hetero.record.events import Fields
from hetero.worker.script.program import Command, Entry


def describe_command(entry: Entry, snapshot: Snapshot) -> dict[str, Any] | None:
    command = entry.command
    if command is None:
        return None
    return {
        "script": command.script,
        "module": command.module,
        "argv": command.argv,
        "cwd": command.cwd,
        "sweeps_before": entry.sweeps_before,
        "all_before": len(entry.earlier),
        "sys_path": [path for path in sys.path if snapshot.copy_of(path)],
    }


def software(command: Command | None, folder: Path, patch: str | None) -> dict[str, Any]:
    """Uncommitted changes are written to the file `patch` in `folder`. None leaves git out."""
    project = Path(command.script).parent if command else Path.cwd()
    git = {"git": git_state(project, folder, patch)} if patch else {}
    return {**git, "packages": packages()}


def describe_searches(searches: Sequence[SearchPlan], settings: Settings) -> tuple[Fields, ...]:
    listed = searches if settings.for_each else ()
    return tuple({"for": search.given, "n_trials": search.n_trials(settings)} for search in listed)


def describe_launch(study: Study, command: Command | None, config: DictConfig) -> dict[str, Any]:
    settings = study.settings
    return {
        "engine": settings.engine,
        "n_trials": study.n_trials,
        "sampler": settings.sampler.target or settings.sampler.name,
        "scheduler": settings.scheduler.target or settings.scheduler.name,
        "max_t": None if settings.budget_key else settings.max_t,
        "budget_key": settings.budget_key,
        "repeats": settings.repeats,
        "repeat_top": settings.repeat_top,
        "metrics": settings.objective.metrics,
        "directions": settings.objective.directions,
        "score": settings.objective.score,
        "keys": study.space.keys,
        "searches": describe_searches(study.searches, settings),
        "study_name": settings.study_name,
        "arguments": command and command.argv[1:],
        "rerun": commands.rerun_prefix(command, config, settings.seed),
    }
