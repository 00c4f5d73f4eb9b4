"""A project that the release's `hetero init` wrote keeps its files, and gets the same bits."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.harness import ROOT
from tests.release import RELEASE, check_out

pytestmark = pytest.mark.slow

# Runs the project's train.py once for each command, so that torch is imported only once.
SCRIPT = """
import hashlib, json, runpy, sys, tempfile
from pathlib import Path
import hetero, torch

runs = []

def report(metrics, *, save, total):
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        state = torch.load(Path(folder, "state.pt"), weights_only=True)
    weights = {k: hashlib.sha256(v.numpy().tobytes()).hexdigest() for k, v in state["model"].items()}
    runs[-1].append({"metrics": metrics, "weights": weights, "saved": list(state)})

hetero.report = report
for command in json.loads(sys.argv[1]):
    runs.append([])
    sys.argv = ["train.py", "trainer.epochs=2", *command.split()]
    runpy.run_path(str(Path("train.py").resolve()), run_name="__main__")
Path("runs.json").write_text(json.dumps({"package": hetero.__file__, "runs": runs}))
"""
COMMANDS = [
    "",
    "experiment=paper model=cnn optimizer=sgd model.dropout=0.2 seed=3",
    "experiment=demo trainer.clip_per_sample=1 model.hidden=8 data.split_seed=2",
    "data=npz data.path=../split.npz data.validation_fraction=0.3 model=cnn",
    "data=npz data.path=../whole.npz",
]


def train(project, files, package):
    """The steps of each command, with train.py and conf/ from `files`."""
    shutil.copytree(files / "conf", project / "conf")
    shutil.copy(files / "train.py", project)
    path = os.pathsep.join([str(package), str(package / "plugins")])
    subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(COMMANDS)],
        cwd=project,
        env={**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )
    done = json.loads((project / "runs.json").read_text())
    assert done["package"] == str(package / "hetero" / "__init__.py")
    return done["runs"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    if not check_out(folder / "release"):
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    x, y = np.random.default_rng(0).normal(size=(40, 6, 6, 3)), np.arange(40) % 3
    np.savez(folder / "split.npz", x=x, y=np.array(["a", "b", "c"])[y])
    # The release counted a class that only y_val has, and ignored x_test.
    np.savez(folder / "whole.npz", x=x, y=y, x_val=x[:9], y_val=y[:9] - 1, x_test=x)
    runs = train(folder / "before", folder / "release", folder / "release")
    assert [len(steps) for steps in runs] == [2] * len(COMMANDS)
    return folder / "release", runs


def test_files_of_the_release_give_its_bits_with_todays_package(release):
    source, runs = release
    assert train(source.with_name("upgraded"), source, ROOT) == runs


def test_project_of_the_release_sweeps_with_its_own_files(release, project):
    source, _ = release
    init = "import sys; from hetero.cli import main; sys.argv[1:] = ['init', sys.argv[1]]; main()"
    environment = {**os.environ, "PYTHONPATH": str(source)}
    command = [sys.executable, "-c", init, project.path]
    subprocess.run(command, cwd=source, env=environment, check=True)
    assert not (project.path / "conf/experiment/compare.yaml").exists()
    done = (
        project.warm()
        .run(
            *(f"cluster.address='{project.address}'", "cluster.groups={cpu:{labels:{room:attic}}}"),
            *(
                "experiment=paper",
                "trainer.epochs=4",
                "optimizer.lr=0.01",
                "optimizer.weight_decay=0",
            ),
            *("hydra.sweeper.repeats=2", "hydra.sweeper.repeat_top=1"),
            script=("train.py",),
        )
        .expect(0)
    )
    assert done.column("status")[2:] == ["completed"] * 2
    assert done.best["best_value"] > 0.9
    assert not [name for name in done.rows[0] if name.startswith("test_")]


def test_commands_of_the_release_give_its_bits_with_todays_files(release):
    source, runs = release
    assert train(source.with_name("new"), ROOT, ROOT) == runs
