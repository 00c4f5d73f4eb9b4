"""Composes trials' configs.

A whole composition costs more than all the rest of a trial's start. So the config is composed once
for each combination of config groups, and a trial's values are applied to a copy, as Hydra would.
"""

import os
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError
from yaml.reader import ReaderError

from hetero.config.space.headers import IgnoredHeader, ignored_header
from hetero.errors import UsageError, suggestion
from hetero.internals.hydra import (
    apply_overrides,
    file_being_read,
    file_of,
    frozen_sources,
    name_after_overrides,
    new_loader,
    watching_merges,
)
from hetero.record.code.snapshot import Snapshot
from hetero.record.masking import learn_config, learn_overrides
from hetero.record.overrides import parse
from hetero.secrets import MASK, active_secrets
from hetero.worker.pickling import dump
from hetero.worker.resolver import before_placement

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError, UnicodeError, ValueError)
_MAX_BASES = 256
# The value of a key that a config doesn't have.
ABSENT = object()


@dataclass(frozen=True)
class Layer:
    """One of the configs that Hydra merges, or the overrides that it applies to them."""

    name: str
    # By their dotted keys, and unresolved.
    values: dict[str, Any]
    file: str = ""
    package: str = ""
    # Whether a defaults list gives it that package with @, which wins over a header.
    is_placed: bool = False
    is_primary: bool = False


class Composer:
    """Gives the config for a trial's overrides, from the config files as they were at launch."""

    def __init__(
        self,
        master: DictConfig,
        loader: ConfigLoader,
        snapshot: Snapshot,
        live: tuple[str, ...] = (),
    ) -> None:
        self._master = master
        self._snapshot = snapshot
        self._live = live
        # By each file that was loaded with no package: the line that seems to name one.
        self._headers: dict[str, IgnoredHeader | None] = {}
        with self._frozen():
            self.loader = new_loader(loader.get_search_path())
        self._bases: dict[tuple[str, ...], bytes] = {}
        # By the overrides of config groups: the files that they bring. And those of the last load.
        self._files: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._loaded: dict[str, None] = {}
        self._groups: dict[str, bool] = {}
        # Keys of hydra.sweeper, each with its value at the launch and its value now.
        self._edits: dict[str, tuple[Any, Any]] = {}

    @property
    def ignored_headers(self) -> dict[str, IgnoredHeader]:
        """By file, of those that were composed so far."""
        return {file: header for file, header in self._headers.items() if header}

    def follow_edits_of_the_sweeper(self) -> None:
        """Gives trials today's `hydra.sweeper` on a resume. All else stays as at the launch."""
        hydra = self._master.hydra
        overrides = _unresolved(hydra.overrides.hydra) + _unresolved(hydra.overrides.task)
        with suppress(*CONFIG_ERRORS), self._frozen():
            launch = self.loader.load_configuration(
                hydra.job.config_name, overrides, RunMode.MULTIRUN
            )
            then: Any = OmegaConf.to_container(launch.hydra.sweeper)
            now: Any = OmegaConf.to_container(hydra.sweeper)
            self._edits = {k: (then.get(k), now[k]) for k in now if then.get(k) != now[k]}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """What `load_sweep_config` gives for these overrides, from the configs of the launch."""
        try:
            with self._frozen():
                return self._compose(overrides)
        except UsageError:
            raise
        except Exception as error:  # Hydra also lets errors of other kinds through
            raise UsageError(
                f"These overrides don't compose: {' '.join(overrides)}\n"
                + self._with_original_paths(explain(error, self._master))
            ) from None

    def files(self, overrides: Sequence[str]) -> tuple[str, ...]:
        """The project's files that overrides which do compose are composed from."""
        groups = tuple(line for line in overrides if self.is_group(parse(line).key_or_group))
        groups = tuple(line for line in groups if not isinstance(parse(line).value(), dict))
        if groups not in self._files:
            with self._frozen():
                self._base(groups)
        return self._files[groups]

    def layers(self, overrides: Sequence[str]) -> list[Layer]:
        """What the config for these overrides is merged from, in order. The last is the command."""
        found = []

        def add(default: Any, result: Any) -> None:
            file = file_of(default, result)
            name = self._snapshot.original(file) if os.path.isfile(file) else default.config_path
            is_placed = "@" in (default.override_key or "")
            values = dict(_walk(OmegaConf.to_container(result.config), ""))
            found.append(Layer(name, values, file, default.package, is_placed, default.primary))

        with self._frozen(), watching_merges(self.loader, add):
            self._load(overrides)
        typed = map(parse, [*_unresolved(self._master.hydra.overrides.hydra), *overrides])
        values = {override.key_or_group: override.value() for override in typed}
        return [*found, Layer("the command", dict(_walk(values, "")))]

    def is_group(self, key: str) -> bool:
        if key not in self._groups:
            hydra = self._master.hydra
            with self._frozen():
                options = self.loader.get_group_options(
                    key, None, hydra.job.config_name, _unresolved(hydra.overrides.hydra)
                )
            self._groups[key] = bool(options)
        return self._groups[key]

    def _with_original_paths(self, message: str) -> str:
        for original, copy in self._snapshot.roots:
            message = message.replace(os.path.realpath(copy), original)
        return message

    def _frozen(self) -> AbstractContextManager[None]:
        return frozen_sources(self._snapshot, self._live, self._on_load)

    def _on_load(self, file: str, package: str | None) -> None:
        original = self._snapshot.original(file)
        if original != file:  # or it is of a group that may change, such as the cluster
            self._loaded[original] = None
        if not package and file not in self._headers:
            self._headers[file] = ignored_header(file, original)

    def _compose(self, overrides: Sequence[str]) -> DictConfig:
        learn_overrides(active_secrets(), overrides)
        parsed = [parse(line) for line in overrides]
        groups = [override for override in parsed if self.is_group(override.key_or_group)]
        if (
            any(override.is_hydra_override() for override in parsed)
            or any(isinstance(override.value(), dict) for override in groups)
            or OmegaConf.select(self._master, "hydra.aliases")
        ):
            return self._load(overrides)
        config = self._base(tuple(str(override.input_line) for override in groups))
        apply_overrides([o for o in parsed if o not in groups], config)
        config.hydra.overrides.task = list(overrides)
        name_after_overrides(parsed, config)
        return config

    def _load(self, overrides: Sequence[str]) -> DictConfig:
        """`load_sweep_config`, without Hydra 1.4's ban on `resources` that differ by trial."""
        hydra = self._master.hydra
        config = self.loader.load_configuration(
            hydra.job.config_name, [*_unresolved(hydra.overrides.hydra), *overrides], RunMode.RUN
        )
        OmegaConf.copy_cache(from_config=self._master, to_config=config)
        plain: Any = OmegaConf.to_container(config)
        learn_config(active_secrets(), plain)  # a config group's option may bring its own
        sweeper = plain["hydra"]["sweeper"]
        with open_dict(config):
            for key, (then, now) in self._edits.items():
                if sweeper.get(key) == then:
                    config.hydra.sweeper[key] = now
        return config

    def _base(self, groups: tuple[str, ...]) -> DictConfig:
        if groups not in self._bases:
            if len(self._bases) >= _MAX_BASES:
                del self._bases[next(iter(self._bases))]
            self._loaded = {}
            self._bases[groups] = dump(self._load(groups))
            self._files[groups] = tuple(self._loaded)
        config: DictConfig = pickle.loads(self._bases[groups])
        OmegaConf.copy_cache(from_config=self._master, to_config=config)
        return config


def number_job(config: DictConfig, number: int, folder: Path | None = None) -> Path:
    """Give a config its job number, and fix its folder: `folder`, or the one that it names."""
    hydra = config.hydra
    job = hydra.job
    sweep = hydra.sweep
    with open_dict(job):
        job.id = str(number)
        job.num = number
    spelled: Any = OmegaConf.to_container(sweep)
    # Resolving an interpolation costs milliseconds, and setting a HydraConfig more.
    usual = spelled["subdir"] == "${hydra.job.num}"
    needs_hydra_config = not usual or "${hydra:" in str(spelled["dir"])
    with _as_job(config) if needs_hydra_config else nullcontext():
        base = os.path.abspath(str(read(config, "hydra.sweep.dir")))
        if folder is None:
            subdir = number if usual else _without_secrets(read(config, "hydra.sweep.subdir"))
            folder = Path(os.path.abspath(f"{base}/{subdir}"))
    sweep.dir = base.replace("${", "\\${")
    sweep.subdir = os.path.relpath(folder, base).replace("${", "\\${")
    return folder


def _without_secrets(subdir: object) -> str:
    """A name that is made of the overrides, with `secret-api_key` in the place of a secret."""
    shown = active_secrets().mask(str(subdir))
    return MASK.sub(lambda mask: mask[0].strip("<>").replace(":", "-"), shown)


def read(config: DictConfig, key: str) -> Any:
    """A key under `hydra.`, resolved, in plain Python values."""
    try:
        with before_placement():
            value = OmegaConf.select(config, key, throw_on_missing=True)
            if not OmegaConf.is_config(value):
                return value
            return OmegaConf.to_container(
                value, resolve=True, enum_to_str=True, throw_on_missing=True
            )
    except CONFIG_ERRORS as error:
        raise UsageError(f"{key} can't be read.\n{explain(error, config)}") from None


def is_interpolated(config: DictConfig, key: str) -> bool:
    """Whether an interpolation gives the key's value, a part of it, or a mapping that holds it."""
    node: Any = OmegaConf.to_container(config)
    for name in key.split("."):
        if isinstance(node, dict):
            node = node.get(name)
    return "${" in str(node)


def configured(config: DictConfig, key: str) -> Any:
    """A config group's option, or else the key's value, or `ABSENT`."""
    choices: Any = OmegaConf.to_container(config.hydra.runtime.choices)
    for group in (key, key.replace(".", "/")):
        if group in choices:
            return choices[group]
    try:
        value = OmegaConf.select(config, key, default=ABSENT)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except CONFIG_ERRORS as error:
        raise UsageError(f"{key} can't be read.\n{explain(error, config)}") from None


def explain(error: BaseException, config: DictConfig | None = None) -> str:
    """Hydra's and OmegaConf's messages for the error, without their debugging lines."""
    lines: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(lines) < 30:
        message = str(cause).partition("\nConfig search path:")[0]
        message = re.sub(r"^\w+ raised while resolving interpolation: ", "", message)
        noise = re.compile(r"\s*(object_type|reference_type)=|\s*$|Key '.*' is not in struct")
        lines += [line for line in message.splitlines() if not noise.match(line)]
        cause = cause.__cause__
    unknown = re.match(r"Could not override '([^']+)'", lines[0]) if lines else None
    # The config may be of other options of its groups, which have that key.
    if unknown and config is not None and unknown[1] not in keys_of(config):
        lines[0] += suggestion(unknown[1], keys_of(config))
    text = "\n".join(dict.fromkeys(lines)) or type(error).__name__
    file = file_being_read(error)
    if file and isinstance(error, UnicodeDecodeError):
        readable = Path(file).read_bytes().decode(errors="replace").partition("\ufffd")[0]
        line = readable.count("\n") + 1
        return f"{file}, line {line}: this is not UTF-8. Save the file in that encoding."
    if file and isinstance(error, ReaderError):
        line = Path(file).read_text("utf-8", "replace")[: error.position].count("\n") + 1
        return f"{file}, line {line}: {text}"
    return f"{file}: {text}" if file and file not in text else text


def keys_of(config: DictConfig) -> list[str]:
    return [key for key, _ in _walk(OmegaConf.to_container(config), "")]


def leaves(config: DictConfig, with_hydras: bool = False) -> dict[str, Any]:
    """The values of the task's config, by their dotted keys. Nothing is resolved."""
    own = [str(key) for key in config if with_hydras or key != "hydra"]
    found = _walk(OmegaConf.to_container(OmegaConf.masked_copy(config, own)), "")
    return {key: node for key, node in found if not (node and isinstance(node, dict | list))}


def missing_keys(config: DictConfig) -> list[str]:
    return [key for key, value in leaves(config).items() if value == "???"]


def _walk(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return
    for name, child in node.items():
        yield f"{prefix}{name}", child
        yield from _walk(child, f"{prefix}{name}.")


def _unresolved(overrides: Any) -> list[str]:
    return [str(line) for line in OmegaConf.to_container(overrides, resolve=False) or []]


@contextmanager
def _as_job(config: DictConfig) -> Iterator[None]:
    """Makes this the running job's config for a while, which `${hydra:...}` needs."""
    outer = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer
        OmegaConf.set_readonly(config.hydra, False)
