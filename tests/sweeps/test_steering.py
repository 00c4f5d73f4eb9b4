"""`hetero stop` and `hetero reproduce --here` on real sweeps, beyond what their guide shows."""

import pytest

from tests.harness import alive

STUCK = """
def task(cfg):
    note("ran")
    hetero.report({"loss": cfg.x})
    wait_until(lambda: cfg.x > 0)
"""
NOISY = """
import random, subprocess
random.random()  # a draw in the top doesn't move the task's stream

def task(cfg):
    context = hetero.get_context()
    note("ran", ray="ray" in sys.modules, seed=context.seed)
    if cfg.x == 2:
        raise ValueError("x is 2")
    for step in range(3):
        loss = random.random()
        hetero.report({"loss": loss}, save=lambda to: (to / "loss").write_text(str(loss)))
    subprocess.run([sys.executable, "-c", "import hetero; hetero.report({'child': 1})"], check=True)
    return {"best": float((context.best_checkpoint / "loss").read_text())}
"""


def test_a_stuck_trial_is_cancelled_without_failing_the_sweep_and_is_never_run_again(project):
    sweep = project.app(STUCK, metric="loss", storage="sqlite:///study.db").start("x=0,1")
    sweep.until(lambda: project.notes("ran"))
    project.hetero("stop", project.sweep, "--trial", 0).expect(0)
    done = sweep.wait().expect(0)
    assert done.column("status") == ["cancelled", "completed"] and done.best["best_trial"] == 1
    assert not alive(project.notes("ran")[0]["pid"])
    again = project.hetero("resume", project.sweep, "--retry-failed", "--detach").expect(0)
    assert "nothing to run" in again.stdout and "background" not in again.stdout


@pytest.mark.slow
@pytest.mark.ray
def test_the_tuner_engine_stops_on_request(project):
    sweep = project.app(STUCK, metric="loss", engine="tuner").start("x=0,1")
    sweep.until(lambda: project.notes("ran"))
    project.hetero("stop", project.sweep).expect(0)
    assert sweep.wait().expect(130).events("halting")[0]["by"]


def test_a_trial_gives_the_same_numbers_here_on_the_recorded_code_and_without_ray(project):
    project.app(NOISY, metric="loss", seed=7).run("x=2,1").expect(1)
    app = project.cold().path / "app.py"
    app.write_text(app.read_text().replace("cfg.x == 2", "False").replace("range(3)", "range(2)"))

    def here(*words):
        return project.hetero("reproduce", project.sweep, *words, "--here")

    assert "reproduced bit for bit: 5 values" in here().expect(0).stdout
    assert (project.notes("ran")[-1]["ray"], project.notes("ran")[-1]["seed"]) == (False, 7)
    assert "failed, as it did in the sweep: ValueError: x is 2" in here(0).expect(1).stdout
    assert "didn't fail this time" in here(0, "--code", "today").expect(0).stdout


def test_a_trial_that_makes_more_steps_here_is_not_called_reproduced(project):
    body = "def task(cfg):\n    for step in range(cfg.steps): hetero.report({'loss': -step})"
    project.app(body, {"steps": 2}, metric="loss").run().expect(0)
    done = project.hetero("reproduce", project.sweep, "--here", "steps=3").expect(1)
    assert "NOT reproduced:\n  the rerun made 3 steps, and the trial 2" in done.stdout


def test_an_error_here_reaches_the_debugger_with_the_tasks_frame(project):
    project.app("def task(cfg): divisor = cfg.x - 7; return 1 / divisor").run("x=7").expect(1)
    debugger = ["-m", "pdb", "-c", "continue", "-c", "p 'divisor', divisor", "-c", "quit"]
    command = [*debugger, "-m", "hetero", "reproduce", project.sweep, "0", "--here"]
    done = project.command("sh", "-c", 'exec "$@" </dev/null', "sh", project.python, *command)
    assert "('divisor', 0)" in done.stdout


def test_a_traceback_here_begins_in_the_task(project):
    project.app("def task(cfg): raise ValueError('no')").run().expect(1)
    shown = project.hetero("reproduce", project.sweep, "0", "--here").expect(1).stderr
    [frame] = [line for line in shown.splitlines() if line.startswith("  File ")]
    assert "app.py" in frame and frame.endswith("in task")
