"""The driver waits for nobody. tests/engine/test_loop.py has the decisions."""

import signal
import time

import psutil
import pytest

pytestmark = pytest.mark.slow


def test_a_hung_save_under_pbt_costs_only_its_own_trial(project):
    body = """
    def task(cfg):
        context = hetero.get_context()
        def save(folder):
            if context.trial == 0:
                note("hung")
                time.sleep(600)
        for step in range(context.step + 1, 9):
            if (context.trial, step) in ((0, 2), (1, 4)):
                wait_until(lambda: notes("hung" if context.trial else "ahead"))
            hetero.report({"loss": context.trial}, save=save)
            if (context.trial, step) == (1, 2):
                note("ahead")
    """
    pbt = {"name": "pbt", "max_t": 8, "perturbation_interval": 2}
    keys = {"metric": "loss", "scheduler": pbt, "keep_checkpoints": 0, "trial_timeout": 15}
    done = project.app(body, slots=2, n_trials=2, **keys).run("x=interval(0,1)").expect(1)
    assert [(e["trial"], e["status"]) for e in done.events("ended")] == [
        (1, "completed"),
        (0, "timed_out"),
    ]


STEPPING = """
def task(cfg):
    for step in range(hetero.get_context().step + 1, 4):
        note("steps")
        wait_until(lambda: step < 2 or (HERE / "go").exists())
        hetero.report({"loss": 1 / step}, save=lambda folder: None)
"""


def test_a_suspended_driver_times_no_trial_out(project):
    sweep = project.app(STEPPING, metric="loss", trial_timeout=10).start()
    sweep.until(lambda: len(project.notes("steps")) == 2)
    sweep.process.send_signal(signal.SIGSTOP)
    project.write("go", "")
    time.sleep(12)
    sweep.process.send_signal(signal.SIGCONT)
    [row] = sweep.wait().expect(0).rows
    assert row["status"] == "completed" and float(row["seconds"]) < 10


@pytest.mark.ray
def test_ctrl_c_is_answered_although_the_agent_is_frozen(project):
    sweep = project.app(STEPPING, metric="loss").start()
    sweep.until(lambda: len(project.notes("steps")) == 2)
    agent = psutil.Process(project.notes("steps")[0]["pid"]).parents()[2]
    agent.suspend()
    try:
        sweep.process.send_signal(signal.SIGINT)
        assert sweep.wait().expect(130).column("status") == ["interrupted"]
    finally:
        if agent.is_running():
            agent.kill()
