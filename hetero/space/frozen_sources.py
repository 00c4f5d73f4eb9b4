"""Makes Hydra read config files from the snapshot. Uses Hydra's private source registry."""

import importlib.resources
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource

from hetero.errors import Refusal
from hetero.record.snapshot import Snapshot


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
def frozen_sources(snapshot: Snapshot, live: tuple[str, ...] = ()) -> Iterator[None]:
    """Config loaders made inside read the snapshot, except for the config groups in `live`."""
    Plugins.instance()  # registers the sources that are replaced here
    types: dict[str, Any] = SourcesRegistry.instance().types
    originals = {scheme: types[scheme] for scheme in ("file", "pkg")}
    types.update({s: _Factory(s, kind, snapshot, live) for s, kind in originals.items()})
    try:
        yield
    finally:
        types.update(originals)


def _hides_header(file: str) -> bool:
    """Hydra would put such a file's keys in the wrong package, and say nothing."""
    try:
        with open(file, encoding="utf-8") as handle:
            start = handle.read(512)
    except OSError:
        return False
    return re.match(r"\ufeff\s*#\s*@package\s", start) is not None


class _Factory:
    def __init__(
        self,
        scheme: str,
        original: Callable[[str, str], ConfigSource],
        snapshot: Snapshot,
        live: tuple[str, ...],
    ) -> None:
        self._scheme, self._snapshot, self._live = scheme, snapshot, live
        self._original: Any = getattr(original, "_original", original)
        self.__name__ = self._original.__name__

    def __call__(self, provider: str, path: str) -> Any:
        on_disk = self._original(provider, path)
        folder = on_disk.path if self._scheme == "file" else _location(self._scheme, path)
        copy = folder and self._snapshot.copy_of(folder)
        if not copy or not os.path.isdir(copy):
            return on_disk
        return _FrozenSource(on_disk, FileConfigSource(provider, copy), self._live)


class _FrozenSource:
    """Has the original source's name and path, and the copy's files."""

    def __init__(self, on_disk: ConfigSource, copy: ConfigSource, live: tuple[str, ...]) -> None:
        self.provider, self.path = on_disk.provider, on_disk.path
        self._on_disk, self._copy, self._live = on_disk, copy, live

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
        if not result.header.get("package") and _hides_header(os.path.join(source.path, name)):
            raise Refusal(
                f"{self.path}/{name} starts with a byte-order mark, which hides its '# @package' "
                "line from Hydra. Save the file as UTF-8 without a byte-order mark (BOM)."
            )
        return result

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return self._source(config_path).list(config_path, results_filter)

    def _source(self, config_path: str) -> ConfigSource:
        return self._on_disk if config_path.split("/")[0] in self._live else self._copy
