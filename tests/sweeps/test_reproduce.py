import shutil

import pytest

from tests.harness import ROOT

# Slows the built-in loop down while it has one worker, so that growing pays.
BRAKE = """
import os, time, hetero
report = hetero.report
def slowly(*arguments, **keywords):
    time.sleep(hetero.get_context().world_size == 1 and "HURRY" not in os.environ)
    report(*arguments, **keywords)
hetero.report = slowly
"""


@pytest.mark.slow
def test_a_trial_of_the_built_in_loop_that_grew_reproduces_bit_for_bit(desktop):
    shutil.copytree(ROOT / "conf", desktop.path / "conf")
    desktop.write("app.py", BRAKE + (ROOT / "train.py").read_text())
    done = desktop.warm().run(
        "cluster.emulate=[{cpu:2}]", "resources.max_workers=2", "trainer.epochs=40"
    )
    starts = [(event["step"], len(event["workers"])) for event in done.expect(0).events("started")]
    assert [workers for _, workers in starts] == [1, 2]
    desktop.env["HURRY"] = "1"
    again = desktop.hetero("reproduce", done.folder).expect(0)
    assert "reproduced bit for bit: 120 values" in again.stdout
    again.folder = desktop.path / "sweep-trial0"
    assert [(event["step"], len(event["workers"])) for event in again.events("started")] == starts
