"""The environment variables that a sweep reads, and whether a later launch has the same."""

import hashlib
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from hetero.config.settings import read_setting
from hetero.config.space.composing import Composer, configured, leaves, read
from hetero.errors import UsageError
from hetero.launch.identity import changeable_keys, is_under
from hetero.record.code.snapshot import CONFIGS, Snapshot
from hetero.record.manifest import read_manifest
from hetero.record.overrides import pasteable
from hetero.record.state import SweepState, read_state
from hetero.secrets import MASK, active_secrets
from hetero.text import some_of
from hetero.worker.script.program import project_files

ACCEPT = "hydra.sweeper.accept_changes"

_IN_SOURCE = re.compile(
    r"""(?:oc\.env:\s*["']?|(?:environ\[|environ\.get\(|getenv\()\s*["'])(\w+)"""
)
_IN_VALUE = re.compile(r"""oc\.env:\s*["']?((?:\w|\$\{[\w.]+\})+)""")
# These describe a machine, a login or a job, and are expected to change. An array job's index is
# none of them, since it chooses the work.
_OF_THE_PLACE = re.compile(
    r"(?!SLURM_ARRAY_TASK_ID|PBS_ARRAY|LSB_JOBINDEX|SGE_TASK_ID)"
    r"(SLURMD?|SBATCH|SRUN|PBS|LSB|SGE|OMPI|PMIX?|KUBERNETES|SSH|XDG|RAY|CUDA|NVIDIA|NCCL|CONDA)_\w+"
    r"|\w+_(VISIBLE_DEVICES|NUM_THREADS)|MASTER_(ADDR|PORT)|((LOCAL|NODE)_)?(RANK|WORLD_SIZE)"
    r"|JOB_?ID|HOST(NAME)?|USER(NAME)?|LOGNAME|HOME|SHELL|TERM|DISPLAY|(OLD)?PWD|PROJECT_ROOT"
    r"|TMP(DIR)?|TEMPDIR|(LOCAL_)?SCRATCH|(PYTHON|LD_LIBRARY_)?PATH|VIRTUAL_ENV"
)
# Of Hydra's own keys, these reach the results. A resume compares the space and the rest by value.
_HYDRAS_INPUTS = ("hydra.job.env_set", "hydra.sweeper.direction", "hydra.sweeper.score")


class Environment:
    """Today's variables, against the digests that a sweep has recorded of them."""

    def __init__(
        self, master: DictConfig, composer: Composer, examples: Iterable[Sequence[str]]
    ) -> None:
        """`examples` are the overrides of trials that together have all of the sweep's configs."""
        self._master = master
        self._composer = composer
        self._examples = list(examples)
        self._changeable = changeable_keys(master)
        # The new digests of the variables whose change was accepted.
        self.accepted: dict[str, str] = {}
        # The variables whose change may tell new results from old ones.
        self.changed: tuple[str, ...] = ()
        self.warnings: list[str] = []

    def digests(self, snapshot: Snapshot) -> dict[str, str]:
        """A digest of each variable that a config or an imported file names, but for secrets."""
        copies = (file for _, copy in snapshot.roots for file in Path(copy).rglob("*"))
        files = [file for file in copies if file.suffix in CONFIGS]
        files += [Path(snapshot.frozen(file)) for file in project_files() if snapshot.copy_of(file)]
        texts = [file.read_text(errors="replace") for file in files if file.is_file()]
        source = "\n".join([*texts, str(self._examples)])
        # Composing takes time, and this comes before the first trial.
        examples = self._examples if "oc.env" in source else self._examples[:1]
        names = {*_IN_SOURCE.findall(source), *(name for name, _ in self._in_values(examples))}
        return {name: _digest(name) for name in sorted(names) if not _may_differ(name)}

    def check(self, recorded: Mapping[str, str], accepts_all: bool = False) -> None:
        """Refuses a change of a variable that the trials' configs read, unless it is accepted.

        That the code reads one, and to what end, is only a guess from its text. That is a warning.
        """
        changed = [name for name in recorded if _digest(name) != recorded[name]]
        changed = [name for name in changed if not _may_differ(name)]
        if not changed:
            return
        reads = [*self._in_values(self._examples), *self._in_defaults_lists()]
        inputs = {name: key for name, key in reads if name in changed and self._is_input(key)}
        meant = inputs.keys() if accepts_all else _accepted_changes(self._master)
        if not set(inputs) <= set(meant):
            raise _refusal(inputs, recorded)
        self.accepted = {name: _digest(name) for name in changed if name in meant}
        if inputs and not accepts_all:
            self.warnings.append(
                f"The config reads {some_of(list(inputs))} from the environment, whose change was "
                "accepted. Results from before and after it were made with different values."
            )
        in_configs = {name for name, _ in reads}
        others = [name for name in changed if name not in in_configs and name not in meant]
        self.changed = () if accepts_all else (*inputs, *others)
        if others:
            self.warnings.append(
                f"The project reads {some_of(others)} from the environment, which has changed "
                "there since the launch. Trials get today's values. If results depend on them, "
                "stop the sweep, and resume it with those of the launch."
            )

    def _is_input(self, key: str) -> bool:
        if is_under(key, ("hydra",)):
            return is_under(key, _HYDRAS_INPUTS)
        return not is_under(key, self._changeable)

    def _in_values(self, examples: Iterable[Sequence[str]]) -> Iterator[tuple[str, str]]:
        """Each variable that a trial's config reads, with the key that does."""
        for overrides in examples:
            config = self._composer.compose(overrides)
            for name in config.hydra.job.env_copy:
                yield name, f"hydra.job.env_set.{name}"
            for key, value in leaves(config, with_hydras=True).items():
                for name in _IN_VALUE.findall(str(value)):
                    yield _resolved(name, config), key

    def _in_defaults_lists(self) -> Iterator[tuple[str, str]]:
        """Each variable that chooses an option in a defaults list, with that config group."""
        layers = (layer for one in self._examples for layer in self._composer.layers(one))
        for file in {layer.file for layer in layers if os.path.isfile(layer.file)}:
            content = yaml.safe_load(Path(file).read_bytes())
            for entry in content.get("defaults", ()) if isinstance(content, dict) else ():
                group = next(iter(entry)) if isinstance(entry, dict) else entry
                for name in _IN_VALUE.findall(str(entry)):
                    yield name, group.split()[-1].lstrip("/")


def recorded_digests(
    manifest: Mapping[str, Any], state: SweepState, until: float = math.inf
) -> dict[str, str]:
    """The digests of the first launch, with the changes that later ones made up to that time."""
    digests = dict(manifest.get("environment", {}))
    for launch in state.all_launches:
        if launch.time <= until:
            digests.update(launch.environment or {})
    return digests


def check_as_for_trial(
    folder: Path, number: int, master: DictConfig, composer: Composer, overrides: Sequence[str]
) -> list[str]:
    """For a trial that runs again elsewhere: compares with its own launch, and gives warnings."""
    state = read_state(folder)
    environment = Environment(master, composer, [overrides])
    environment.check(recorded_digests(read_manifest(folder), state, state.trials[number].made_at))
    return environment.warnings


def _accepted_changes(config: DictConfig) -> Collection[str]:
    names: tuple[str, ...] = read_setting("accept_changes", read(config, ACCEPT))
    return names


def _refusal(inputs: Mapping[str, str], recorded: Mapping[str, str]) -> UsageError:
    lines = []
    for name, key in inputs.items():
        how = "has another value"
        if recorded[name] == "unset":
            how = "was unset, and is set"
        elif name not in os.environ:
            how = "was set, and is unset"
        lines.append(f"  {name} {how} now. It is read for {key}.\n")
    return UsageError(
        f"The config reads the environment, which has changed since the launch:\n{''.join(lines)}"
        "New results couldn't be compared with the old. Restore the launch's values. If the change "
        f"is meant, add\n  {pasteable(ACCEPT, list(inputs))}"
    )


def _resolved(name: str, config: DictConfig) -> str:
    """A variable's name, which may itself interpolate keys."""
    try:
        return re.sub(r"\$\{([\w.]+)\}", lambda key: str(configured(config, key[1])), name)
    except UsageError:
        return name


def _may_differ(name: str) -> bool:
    return bool(_OF_THE_PLACE.fullmatch(name)) or bool(MASK.fullmatch(_shown(name)))


def _shown(name: str) -> str:
    shown: str = active_secrets().mask_all(os.environ.get(name, ""))
    return shown


def _digest(name: str) -> str:
    """A URL's password may change, and its host may not."""
    if name not in os.environ:
        return "unset"
    return hashlib.sha256(os.fsencode(MASK.sub("", _shown(name)))).hexdigest()[:8]
