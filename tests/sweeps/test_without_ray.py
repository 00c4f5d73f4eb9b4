"""Commands that must never get as far as Ray. Importing it fails in these projects."""

import os
import shutil

import pytest

from tests.harness import NEXT_HYDRA, ROOT, Project


@pytest.fixture(params=["pinned", "next"])
def study(request, tmp_path):
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    shutil.copy(ROOT / "train.py", tmp_path / "app.py")
    project = Project(tmp_path)
    project.write("ray.py", "raise SystemExit('Ray was imported')")
    return project.on_path(NEXT_HYDRA) if request.param == "next" else project


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["optimizer.lrr=0.1,0.2"], "Did you mean 'optimizer.lr'?"),
        (["optimizer.lrr=0.1"], "Did you mean 'optimizer.lr'?"),
        (["hydra.sweeper.n_trails=3"], "Did you mean 'hydra.sweeper.n_trials'?"),
        (["+hydra.sweeper.n_trails=3"], "Did you mean 'n_trials'?"),
        (["hydra.sweeper.n_trials=many"], "n_trials is 'many'"),
        (["model=mlp,cnnn"], "model/cnnn"),
        (["model=mpl"], "model/mpl"),
        (["optimizer=sgd,adam", "optimizer.momentum=0.5"], "optimizer.momentum"),
        (["optimizer.lr=choice(1,"], "input 'choice(1,'"),
        (["cluster=local,emulated"], "cluster"),
        (["cluster=emulated", "resources.workers=1,9"], "A holds 4 workers"),
        (["cluster=emulated", "resources.groups=[D]"], "B, A, cpu"),
        (["hydra.sweep.subdir=${hetero:group}"], "before a trial is placed"),
        (["hydra.sweeper.n_jobs=${seed}"], "before a trial is placed"),
        (["hydra.sweeper.n_jobs=${nothing}"], "nothing"),
        ([os.fsdecode("+name='Zoë'".encode("latin-1"))], "is not text in this locale"),
    ],
)
def test_bad_input_is_refused_with_one_message_and_leaves_nothing(study, arguments, cause):
    assert cause in study.run(*arguments).refusal()
    assert not study.sweep.exists()


def test_a_plain_run_has_a_context_and_may_report(study):
    config = {"cpus": "${hetero:cpus}", "device": "${hetero:device}", "seed": "${hetero:seed}"}
    study.app(
        """
def task(cfg):
    hetero.report({"loss": 1.0}, save=lambda folder: note("saved"))
    context = hetero.get_context()
    note("seen", **cfg, folder=context.folder, checkpoint=context.checkpoint, step=context.step)
""",
        config,
    )
    study.env["CUDA_VISIBLE_DEVICES"] = ""
    done = study.command(study.python, "app.py", "hydra.run.dir=run", "hydra.sweeper.seed=3")
    [seen] = study.notes("seen")
    assert (done.status, done.stderr) == (0, "")
    assert (seen["device"], seen["seed"], seen["step"], seen["checkpoint"]) == ("cpu", 3, 0, None)
    assert seen["cpus"] >= 1 and seen["folder"] == str(study.path / "run")
    assert not study.notes("saved")


def test_other_hydra_apps_import_neither_ray_nor_torch_nor_hetero_and_fail_as_before(study):
    app = (ROOT / "examples/unchanged_app/app.py").read_text()
    loaded = "\nimport sys; print('loaded', [m for m in ('torch', 'hetero') if m in sys.modules])"
    study.write("app.py", app + loaded)
    study.write("conf/config.yaml", "{x: 0, y: 0}")
    assert "loaded []" in study.run("x=1,2").expect(0).stdout
    assert "hetero" not in study.run("z=1").expect(1).stderr
