"""The built-in loop's test metrics, in real sweeps."""

import re
import shutil
import signal

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.slow

# Holds the run in its 11th epoch, long after its best one.
BRAKE = """
import pathlib, time, hetero
report = hetero.report
def slowly(metrics, **keywords):
    slowly.calls += 1
    if slowly.calls > 10 and hetero.get_context().step == 0:
        pathlib.Path(__file__).with_name(f"held{hetero.get_context().trial}").touch()
        time.sleep(1)
    report(metrics, **keywords)
slowly.calls = 0
hetero.report = slowly
"""


@pytest.fixture
def cluster(project):
    project.warm()
    shutil.copytree(ROOT / "conf", project.path / "conf")
    shutil.copy(ROOT / "train.py", project.path / "app.py")
    group = "{cpu:{slots:4,labels:{room:attic}}}"
    return f"cluster.address='{project.address}'", f"cluster.groups={group}"


def logged_test_loss(project, *overrides):
    """Of a plain run on one thread, as a trial has."""
    project.env["OMP_NUM_THREADS"] = "1"
    done = project.command(project.python, "app.py", *overrides).expect(0)
    return pytest.approx(float(re.search(r"test_loss (\S+)", done.stdout)[1]), rel=0.01, abs=1e-4)


@pytest.mark.parametrize("score", ["last", "best"])
def test_interrupted_trials_on_one_and_two_workers_test_the_step_that_scores(
    project, cluster, score
):
    # SGD, since Adam amplifies the rounding that differs between one worker and two.
    overrides = "data=breast_cancer", "optimizer=sgd", "optimizer.lr=0.05", "trainer.epochs=40"
    sweep_keys = f"hydra.sweeper.score={score}", "resources.workers=1,2", "scheduler=asha"
    plain = (project.path / "app.py").read_text()
    project.write("app.py", BRAKE + plain)
    sweep = project.start(*cluster, *overrides, *sweep_keys, "scheduler.grace_period=40")
    sweep.until(lambda: len(list(project.path.glob("held*"))) == 2)
    sweep.process.send_signal(signal.SIGINT)
    assert sweep.wait().expect(130).column("status") == ["interrupted"] * 2
    done = project.hetero("resume", project.sweep).expect(0)
    project.write("app.py", plain)

    losses = [event["metrics"]["val_loss"] for event in done.events("reported", trial=0)]
    best = losses.index(min(losses)) + 1
    assert best < 10
    step = best if score == "best" else 40
    expected = logged_test_loss(project, *overrides, f"trainer.epochs={step}")
    assert list(map(float, done.column("test_loss"))) == [expected] * 2
    assert logged_test_loss(project, *overrides, f"hydra.sweeper.score={score}") == expected


def test_compare_tests_the_repeats_of_each_methods_winner(project, cluster):
    smaller = "hydra.sweeper.n_trials=2", "hydra.sweeper.repeats=2", "trainer.epochs=4"
    done = project.run(*cluster, "experiment=compare", *smaller).expect(0)
    assert len(done.best["searches"]) == 9
    done = project.hetero("resume", done.folder, "--extend", "model=linear,mlp,cnn,resnet")
    assert len(done.expect(0).best["searches"]) == 12
    repeats = [row for row in done.rows if row["repeat_of"]]
    assert len(repeats) == 24
    assert all(float(row["test_accuracy"]) > 0.3 for row in repeats)
