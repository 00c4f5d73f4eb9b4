"""A wall clock that jumps changes no duration."""

import time

import pytest

from hetero.record.state import read_state

# The driver and the rank each run the script, and so have a wall clock that the file `jump` sets.
JUMPING = """
real = time.time
time.time = lambda: real() + (float((HERE / "jump").read_text()) if (HERE / "jump").exists() else 0)

def task(cfg):
    for step in range(3):
        if step == 1:
            (HERE / "next").write_text(str(cfg.jump))
            (HERE / "next").rename(HERE / "jump")
        time.sleep(0.05)
        hetero.report({"loss": cfg.x})
"""


@pytest.mark.parametrize("jump", [86400, -86400])
def test_a_jump_times_no_trial_out_and_the_journal_stays_in_order(project, jump):
    project.app(JUMPING, {"x": 0, "jump": jump}, metric="loss", trial_timeout=600, n_trials=1)
    project.run("x=interval(0,1)").expect(0)
    assert read_state(project.sweep).now() == pytest.approx(time.time() - jump, abs=600)
    done = project.hetero("resume", project.sweep, "hydra.sweeper.n_trials=2").expect(0)
    assert done.column("status") == ["completed"] * 2
    assert all(0.14 < float(seconds) < 600 for seconds in done.column("seconds"))
    kinds = ("launched", "started", "ended", "finished")
    times = [event["time"] for event in done.events() if event["event"] in kinds]
    assert times == sorted(times)
