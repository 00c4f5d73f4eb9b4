"""What a launch says about itself, in the manifest and in its `launched` event."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from hetero.config.settings import Settings
from hetero.config.space.searches import SearchPlan
from hetero.config.space.study import Study
from hetero.launch.script import rerun_prefix
from hetero.record.code.git import record_git_state
from hetero.record.code.provenance import packages
from hetero.record.code.secrets import is_secret_variable
from hetero.record.code.snapshot import CONFIGS, Snapshot
from hetero.record.events import Fields
from hetero.text import some_of
from hetero.worker.script.program import Command, Entry, project_files

_VARIABLE_READ = re.compile(
    r"""(?:oc\.env:\s*|(?:environ\[|environ\.get\(|getenv\()\s*["'])(\w+)"""
)
# These describe a login or a job, and are expected to change.
_TRANSIENT = re.compile(
    r"SLURM|SSH_|RAY_|XDG_|CUDA_|MASTER_|(OLD)?PWD$|HOSTNAME$|TMPDIR$|TERM|PATH$"
)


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
        "arguments": command.argv[1:] if command else None,
        "rerun": rerun_prefix(command, config, settings.seed),
    }


def describe_environment(config: DictConfig, snapshot: Snapshot) -> dict[str, str]:
    """A digest of each environment variable that a config or an imported file names.

    A resume from another shell may have other values. Secrets are left out.
    """
    copies = (file for _, copy in snapshot.roots for file in Path(copy).rglob("*"))
    files = [file for file in copies if file.suffix in CONFIGS]
    files += [Path(snapshot.frozen(file)) for file in project_files() if snapshot.copy_of(file)]
    texts = [file.read_text(errors="replace") for file in files if file.is_file()]
    names = set(_VARIABLE_READ.findall("\n".join([str(OmegaConf.to_container(config)), *texts])))
    kept = (name for name in names if not _TRANSIENT.match(name) and not is_secret_variable(name))
    return {name: _digest(name) for name in sorted(kept)}


def environment_warnings(launch: Mapping[str, str]) -> list[str]:
    """Names the variables whose digests differ from those of the first launch."""
    changed = [name for name, digest in launch.items() if _digest(name) != digest]
    if not changed:
        return []
    return [
        f"The project reads {some_of(changed)} from the environment, which has changed there since "
        "the launch. Trials get today's values. If results depend on them, stop the sweep, and "
        "resume it with those of the launch."
    ]


def _digest(name: str) -> str:
    value = os.environ.get(name)
    return "unset" if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()[:8]
