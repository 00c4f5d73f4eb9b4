"""What a launch says about itself, in the manifest and in its `launched` event."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from hetero.config.settings import Settings
from hetero.config.space.searches import SearchPlan
from hetero.config.space.study import Study
from hetero.launch.environment import ACCEPT
from hetero.launch.script import rerun_prefix
from hetero.record.code.git import record_git_state
from hetero.record.code.provenance import packages
from hetero.record.code.snapshot import Snapshot
from hetero.record.events import Fields
from hetero.record.manifest import FORMAT
from hetero.record.overrides import key_of
from hetero.worker.script.program import Command, Entry


def describe_command(entry: Entry, snapshot: Snapshot) -> dict[str, Any] | None:
    """The manifest's `command`, from which `run_script` can run the script again."""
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


def record_software(command: Command | None, folder: Path, patch: str | None) -> dict[str, Any]:
    """Writes uncommitted changes to `folder / patch`, and gives the commit and the packages.

    With no `patch`, git is left out.
    """
    if not patch:
        return {"packages": packages()}
    project = Path(command.script).parent if command else Path.cwd()
    return {"git": record_git_state(project, folder, patch), "packages": packages()}


def describe_searches(searches: Sequence[SearchPlan], settings: Settings) -> tuple[Fields, ...]:
    if not settings.for_each:
        return ()
    return tuple(
        {"for": search.given, "n_trials": search.n_trials(settings)} for search in searches
    )


def describe_launch(study: Study, command: Command | None, config: DictConfig) -> dict[str, Any]:
    """The fields of the `launched` event that follow from the study and the command."""
    settings = study.settings
    return {
        "format": FORMAT,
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
        "arguments": _for_later_launches(command.argv[1:]) if command else None,
        "rerun": rerun_prefix(command, config, settings.seed),
    }


def _for_later_launches(arguments: Sequence[str]) -> list[str]:
    """A later resume repeats these. It must not accept the next change unasked."""
    return [line for line in arguments if key_of(line) != ACCEPT]
