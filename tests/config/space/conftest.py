import sys

import hydra
import pytest
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.types import RunMode

from hetero.config.space.composing import Composer
from hetero.config.space.study import read_study
from hetero.internals.hydra import source_folder
from hetero.record.code.snapshot import take_snapshot

FILES = {
    "config.yaml": """\
defaults:
  - _self_
  - model: small
  - optimizer: adam
  - optimizer@second: adam
  - override hydra/sweeper: hetero
lr: 0.1
depth: 1
name: plain
spare: 1
layers: [1]
options: {a: 1}
twice: ${lr}
hydra:
  job: {name: app}
  sweeper:
    resources: {workers: "${model.workers}"}
""",
    "model/small.yaml": "width: 8\nworkers: 1\n",
    "model/large.yaml": "width: 64\nworkers: 2\n",
    "optimizer/adam.yaml": "kind: adam\n",
    "optimizer/sgd.yaml": "kind: sgd\nmomentum: 0\n",
}


class App:
    """A Hydra app's configs on disk, and a launch of it up to the point where Ray would start."""

    def __init__(self, folder):
        self.folder, self.conf = folder, folder / "my confé"
        self.write(FILES)

    def write(self, files, root=None):
        for name, text in files.items():
            path = (root or self.conf) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())

    def launch(self, *arguments, source=None):
        self.loader = ConfigLoaderImpl(create_config_search_path(source or str(self.conf)))
        self.master = self.loader.load_configuration("config", list(arguments), RunMode.MULTIRUN)
        sources = self.master.hydra.runtime.config_sources
        folders = [source_folder(s.schema, s.path) for s in sources if s.provider != "hydra"]
        snapshot = take_snapshot(self.folder / "code", [], [], list(filter(None, folders))).snapshot
        return Composer(self.master, self.loader, snapshot)

    def study(self, *arguments):
        composer = self.launch(*arguments)
        return read_study(self.master, list(self.master.hydra.overrides.task), composer)


@pytest.fixture
def app(tmp_path, monkeypatch):
    if hydra.__version__.startswith("1.3."):
        base = version.VersionBase.instance()
        monkeypatch.setattr(base, "version_base", base.version_base)
        version.setbase("1.3")
    setup_globals()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield App(tmp_path)
    sys.modules.pop("packaged_conf", None)
