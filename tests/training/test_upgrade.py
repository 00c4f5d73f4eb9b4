"""A release's project and its checkpoints still work with today's package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.release import FIRST_RELEASE, RELEASE, check_out

pytestmark = pytest.mark.slow

# Trains each config in its argument, and leaves each step's checkpoint and metrics in a folder.
TRAIN = """
import json, sys
from pathlib import Path
import hetero, hetero.training, omegaconf

assert Path(hetero.__file__).is_relative_to(Path.cwd())

def report(metrics, *, save, total):
    step = folder / str(len(list(folder.glob("*"))) + 1)
    step.mkdir(parents=True)
    save(step)
    (step / "metrics.json").write_text(json.dumps(metrics))

hetero.report = report
hetero.get_context = hetero.Context
for name, cfg in json.loads(sys.argv[1]).items():
    folder = Path(name)
    hetero.training.train(omegaconf.OmegaConf.create(cfg))
"""


@pytest.fixture(scope="module", params=[FIRST_RELEASE, RELEASE])
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases") / request.param
    if not check_out(folder, request.param):
        pytest.skip(f"this checkout lacks the commit {request.param}")
    return folder


def test_checkpoints_of_the_release_go_on_as_they_would_have(release, config, run, tmp_path):
    def released(group, name):
        return OmegaConf.load(release / "conf" / group / f"{name}.yaml")

    configs = {
        str(tmp_path / model): config(
            model=released("model", model),
            data=released("data", "digits"),
            optimizer=released("optimizer", optimizer),
        )
        for model, optimizer in (("mlp", "adam"), ("cnn", "sgd"))
    }
    plain = {folder: OmegaConf.to_container(cfg) for folder, cfg in configs.items()}
    environment = {**os.environ, "PYTHONPATH": str(release), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", TRAIN, json.dumps(plain)]
    subprocess.run(command, cwd=release, env=environment, check=True)
    for folder, cfg in configs.items():
        resumed = run(cfg, checkpoint=Path(folder, "1"), step=1)
        expected = json.loads(Path(folder, "2", "metrics.json").read_text())
        assert resumed.reports == [pytest.approx(expected)]


def test_project_of_the_release_sweeps_with_its_own_files(release, project):
    init = "import sys; from hetero.cli import main; sys.argv[1:] = ['init', sys.argv[1]]; main()"
    environment = {**os.environ, "PYTHONPATH": str(release)}
    command = [sys.executable, "-c", init, project.path]
    subprocess.run(command, cwd=release, env=environment, check=True)
    assert (project.path / "conf/experiment/compare.yaml").exists() == (release.name == RELEASE)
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
