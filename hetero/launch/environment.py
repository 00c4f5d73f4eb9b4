"""The environment variables that a project reads. A resume from another shell may have others."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from hetero.record.code.secrets import is_secret_variable
from hetero.record.code.snapshot import CONFIGS, Snapshot
from hetero.text import some_of
from hetero.worker.script.program import project_files

_READ = re.compile(r"""(?:oc\.env:\s*|(?:environ\[|environ\.get\(|getenv\()\s*["'])(\w+)""")
# These describe a login or a job, and are expected to change.
_PASSING = re.compile(r"SLURM|SSH_|RAY_|XDG_|CUDA_|MASTER_|(OLD)?PWD$|HOSTNAME$|TMPDIR$|TERM|PATH$")


def read_by_project(config: DictConfig, snapshot: Snapshot) -> dict[str, str]:
    """A digest of each one that a config or an imported file names. Secrets are left out."""
    copies = (file for _, copy in snapshot.roots for file in Path(copy).rglob("*"))
    files = [file for file in copies if file.suffix in CONFIGS]
    files += [Path(snapshot.frozen(file)) for file in project_files() if snapshot.copy_of(file)]
    texts = [file.read_text(errors="replace") for file in files if file.is_file()]
    names = set(_READ.findall("\n".join([str(OmegaConf.to_container(config)), *texts])))
    kept = (name for name in names if not _PASSING.match(name) and not is_secret_variable(name))
    return {name: _digest(name) for name in sorted(kept)}


def changes_since(launch: Mapping[str, str]) -> list[str]:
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
