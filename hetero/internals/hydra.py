"""Every private part of Hydra that hetero uses, but for the plugin's own `refusals`."""

import importlib.resources
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra._internal import config_loader_impl
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig

from hetero.record.code.snapshot import Snapshot

# Called with each file that Hydra has loaded, and with the package that it took from its header.
OnLoad = Callable[[str, str | None], None]


def new_loader(search_path: Any) -> Any:
    return config_loader_impl.ConfigLoaderImpl(search_path)


@contextmanager
def watching_merges(loader: Any, on_merge: Callable[[Any, ConfigResult], None]) -> Iterator[None]:
    """Calls `on_merge` with each entry of the defaults list, and its config in its package."""
    load = loader._load_single_config

    def watched(default: Any, repo: Any) -> Any:
        result = load(default=default, repo=repo)
        on_merge(default, result)
        return result

    loader._load_single_config = watched
    try:
        yield
    finally:
        del loader._load_single_config


def file_of(default: Any, result: ConfigResult) -> str:
    """The file that an entry of the defaults list was read from, if its source is a folder."""
    name = ConfigSource._normalize_file_name(default.config_path)
    return os.path.join(result.path.removeprefix("file://"), name)


def apply_overrides(overrides: list[Any], config: DictConfig) -> None:
    config_loader_impl.ConfigLoaderImpl._apply_overrides_to_config(overrides, config)


def name_after_overrides(overrides: Sequence[Any], config: DictConfig) -> None:
    """Sets `override_dirname`. Hydra 1.4 derives it by itself, when it is asked for."""
    dirname = getattr(config_loader_impl, "get_overrides_dirname", None)
    if dirname:
        rules = config.hydra.job.config.override_dirname
        name = dirname(overrides, rules.exclude_keys, rules.item_sep, rules.kv_sep)
        config.hydra.job.override_dirname = name


def callbacks_of(config: DictConfig | None) -> Any:
    return Callbacks(config)


def returned_by(job: Any) -> Any:
    """What the job has returned or raised. `return_value` would raise the exception."""
    return job._return_value


def intercept_main(
    wanted: Callable[[Any, str | None], bool], instead: Callable[[Any, Any], None]
) -> None:
    """Has `@hydra.main` call `instead` with the `wanted` task and its loader, and skip others."""

    def run_instead(hydra: Hydra, *, task_function: Any, config_name: str | None, **_: Any) -> None:
        if wanted(task_function, config_name):
            for name, method in originals.items():
                setattr(Hydra, name, method)
            instead(task_function, hydra.config_loader)

    patches = {
        "run": run_instead,
        "multirun": run_instead,
        # It would compose the config, from the files as they are now.
        "get_mode": lambda *_, **__: RunMode.MULTIRUN,
    }
    originals = {name: getattr(Hydra, name) for name in patches}
    for name, method in patches.items():
        setattr(Hydra, name, method)


def file_being_read(error: BaseException | None) -> str | None:
    """The config file that Hydra was reading when the error came, which few errors name."""
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "load_config" and "full_path" in frame.f_locals:
                return str(frame.f_locals["full_path"])
        error = error.__cause__ or error.__context__
    return None


def source_folder(scheme: str, path: str) -> str | None:
    """The folder behind an entry of Hydra's search path, if it is one."""
    folder = _location(scheme, path)
    return folder if folder and os.path.isdir(folder) else None


def _location(scheme: str, path: str) -> str | None:
    """Where the entry's folder is, or was before it was deleted."""
    path = path.removeprefix(f"{scheme}://")
    if scheme == "pkg":
        try:
            path = str(importlib.resources.files(path.replace("/", ".").rstrip(".")))
        except (ImportError, TypeError, ValueError):
            return None
    return os.path.abspath(path) if scheme in ("file", "pkg") else None


@contextmanager
def frozen_sources(
    snapshot: Snapshot, live: tuple[str, ...] = (), on_load: OnLoad = lambda *_: None
) -> Iterator[None]:
    """Config loaders made inside read the snapshot, except for the config groups in `live`."""
    Plugins.instance()  # registers the sources that are replaced here
    types: dict[str, Any] = SourcesRegistry.instance().types
    originals = {scheme: types[scheme] for scheme in ("file", "pkg")}
    for scheme, original in originals.items():
        types[scheme] = _FrozenSourceFactory(scheme, original, snapshot, live, on_load)
    try:
        yield
    finally:
        types.update(originals)


class _FrozenSourceFactory:
    """Stands in Hydra's registry for a class of config sources, and makes frozen ones."""

    def __init__(
        self,
        scheme: str,
        original: Callable[[str, str], ConfigSource],
        snapshot: Snapshot,
        live: tuple[str, ...],
        on_load: OnLoad,
    ) -> None:
        self._scheme = scheme
        self._snapshot = snapshot
        self._live = live
        self._on_load = on_load
        self._original: Any = getattr(original, "_original", original)
        self.__name__ = self._original.__name__

    def __call__(self, provider: str, path: str) -> Any:
        on_disk = self._original(provider, path)
        folder = on_disk.path if self._scheme == "file" else _location(self._scheme, path)
        copy = folder and self._snapshot.copy_of(folder)
        if not copy or not os.path.isdir(copy):
            return on_disk
        return _FrozenSource(on_disk, FileConfigSource(provider, copy), self._live, self._on_load)


class _FrozenSource:
    """Has the original source's name and path, and the copy's files."""

    def __init__(
        self, on_disk: ConfigSource, copy: ConfigSource, live: tuple[str, ...], on_load: OnLoad
    ) -> None:
        self.provider = on_disk.provider
        self.path = on_disk.path
        self._on_disk = on_disk
        self._copy = copy
        self._live = live
        self._on_load = on_load

    def __deepcopy__(self, memo: Any) -> "_FrozenSource":
        return self

    def __repr__(self) -> str:
        return repr(self._on_disk)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._on_disk, name)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return self._source(config_path).is_group(config_path)

    def is_config(self, config_path: str) -> bool:
        return self._source(config_path).is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        source = self._source(config_path)
        result = source.load_config(config_path)
        name = ConfigSource._normalize_file_name(config_path)
        self._on_load(os.path.join(source.path, name), result.header.get("package"))
        return result

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return self._source(config_path).list(config_path, results_filter)

    def _source(self, config_path: str) -> ConfigSource:
        return self._on_disk if config_path.split("/")[0] in self._live else self._copy
