"""What a release ran and wrote keeps working. write_folders.py made the archives of its sweeps."""

import importlib
import inspect
import json
import shutil
import signal
from pathlib import Path

import pytest

import hetero
from hetero.cli import main
from hetero.config.settings import read_settings
from hetero.config.space.grammar import read_space
from hetero.config.space.param_space import ParamSpace
from hetero.record.manifest import FORMAT, read_manifest
from hetero.search.samplers import Sampler
from tests.formats.write_folders import SCHEDULERS, STEPS, TRIALS
from tests.harness import ROOT
from tests.release import FIRST_RELEASE, RELEASE, check_out, extract

HERE = Path(__file__).parent
POINTS = json.loads((HERE / "1-points.json").read_text())
slow = pytest.mark.slow
FOLDERS = [
    *(f"{name}-{how}" for name in SCHEDULERS for how in ("finished", "interrupted")),
    "4e7dbc6/pbt-interrupted",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    extract(HERE / "1-schedulers.tar.xz", folder)
    extract(HERE / "1-4e7dbc6.tar.xz", folder / "4e7dbc6")
    return folder


@pytest.mark.parametrize("name", POINTS)
def test_a_seed_gives_the_points_that_it_gave_in_the_release(name):
    settings = read_settings({"sampler": POINTS[name]["sampler"], "seed": 7})
    sampler = Sampler(settings, ParamSpace(read_space(POINTS[name]["params"], [])))
    for number, point in enumerate(POINTS[name]["points"]):
        assert sampler.ask(number) == pytest.approx(point)
        sampler.tell(number, "completed", 1, (point["n"] * point["f"],))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_opens_with_the_results_that_the_release_gave(written, name, capsys):
    folder = written / name
    results = hetero.load(folder).results.to_csv(index=False).splitlines()
    assert results == (folder / "results.csv").read_text().splitlines()
    for command in (["status"], ["report"]):
        main([*command, str(folder)])
    assert ("is finished" in capsys.readouterr().out) == name.endswith("finished")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if "pbt-interrupted" in name else slow) for name in FOLDERS],
)
def test_a_folder_resumes_and_no_step_is_lost_or_made_twice(written, name, project):
    shutil.copytree(written / name, project.sweep)
    [code] = project.sweep.glob("code/*-study")
    shutil.copytree(code, project.path, dirs_exist_ok=True)
    before = hetero.load(project.sweep).results.query("status != 'interrupted'")
    group = "{cpu:{slots:2,labels:{room:attic}}}"
    cluster = f"hydra.sweeper.cluster={{emulate:null,address:'{project.address}',groups:{group}}}"
    done = project.run(cluster, f"hydra.sweeper.n_trials={TRIALS + 1}").expect(0)
    assert len(done.rows) == TRIALS + 1 and set(done.column("status")) <= {"completed", "pruned"}
    assert read_manifest(done.folder)["format"] == FORMAT
    after = hetero.load(done.folder).results.loc[before.index]
    assert after[["status", "value", "seconds"]].equals(before[["status", "value", "seconds"]])
    xs = {}
    for event in done.events():
        if event["event"] in ("created", "cloned"):
            earlier = xs.get(event.get("donor"), [])[: event.get("step")]
            xs[event["trial"]] = earlier + [event["params"]["x"]] * STEPS
    sums = [sum(xs[int(row["trial"])][: int(row["steps"])]) for row in done.rows]
    assert list(map(float, done.column("value"))) == pytest.approx(sums)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("hetero:report", "metrics save total collective"),
        ("hetero:get_context", ""),
        ("hetero:load", "folder"),
        (
            "hetero:Context",
            "trial seed folder group device accelerator cpus rank local_rank world_size "
            "local_world_size nodes backend checkpoint step",
        ),
        ("hetero.integrations.lightning:Report", ""),
        ("hetero.integrations.ray_train:Report", ""),
        ("hetero.integrations.gradients:per_sample_gradients", "model"),
    ],
)
def test_a_public_name_of_the_release_takes_its_arguments(name, parameters):
    module, _, name = name.partition(":")
    found = list(inspect.signature(getattr(importlib.import_module(module), name)).parameters)
    assert found[: len(parameters.split())] == parameters.split()


BRAKE = """
import os, time, hetero
report = hetero.report
def slowly(*arguments, **keywords):
    report(*arguments, **keywords)
    time.sleep(os.path.exists("hold") and hetero.get_context().trial == 1)
hetero.report = slowly
"""


@slow
@pytest.mark.parametrize("commit", [FIRST_RELEASE, RELEASE])
def test_a_sweep_of_a_clone_of_a_release_goes_on_with_todays_hetero_only(
    alone, commit, tmp_path_factory
):
    """The clone's own conf/ and train.py run too. The first release's snapshot holds its source."""
    if not check_out(alone.path, commit):
        pytest.skip(f"this checkout lacks the commit {commit}")
    installed_elsewhere = alone.env
    in_the_clone = {**alone.env, "PYTHONPATH": f"{alone.path}:{alone.path}/plugins"}
    alone.env = in_the_clone
    alone.write("train.py", BRAKE + (alone.path / "train.py").read_text())
    alone.write("hold", "")
    arguments = ("optimizer.lr=0.01,0.02", "trainer.epochs=30", "cluster.emulate=[{cpu:1}]")
    sweep = alone.start(*arguments, script=("train.py",))
    sweep.until(lambda: list(alone.sweep.glob("1/checkpoints/*")))
    sweep.process.send_signal(signal.SIGINT)
    assert sweep.wait().expect(130).column("status") == ["completed", "interrupted"]
    if commit == FIRST_RELEASE:
        assert list(alone.sweep.glob("code/*/hetero/engine/conductor.py"))
    (alone.path / "hold").unlink()
    interrupted = tmp_path_factory.mktemp("interrupted") / "sweep"
    shutil.copytree(alone.sweep, interrupted, symlinks=True)

    alone.env = installed_elsewhere
    assert_it_goes_on(alone)

    shutil.rmtree(alone.sweep)
    shutil.copytree(interrupted, alone.sweep, symlinks=True)
    for name in ("hetero", "plugins"):  # an upgrade in place
        shutil.rmtree(alone.path / name)
        shutil.copytree(ROOT / name, alone.path / name)
    alone.env = in_the_clone
    assert_it_goes_on(alone)


def assert_it_goes_on(project):
    assert read_manifest(project.sweep)["format"] == 1
    done = project.hetero("resume", project.sweep).expect(0)
    assert done.column("steps") == ["30", "30"] and "changed since" not in done.stdout
    assert read_manifest(project.sweep)["format"] == FORMAT
    assert "bit for bit" in project.hetero("reproduce", project.sweep, "1").expect(0).stdout
